"""Our own resources in a user's manifests, checked as the API server would check them."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from pydantic import ValidationError

from apportion.inputs.manifests import Document
from apportion_controller.kube.client import Json
from apportion_models.specs import API_VERSION, GROUP
from apportion_models.specs.app import ManagedAppSpec
from apportion_models.specs.base import Spec, describe_errors
from apportion_models.specs.curve import SLACurveSpec
from apportion_models.specs.model import ScalingModelSpec
from apportion_models.specs.pool import CapacityPoolSpec
from apportion_models.specs.routing import PlacementSiteSpec, RoutingModelSpec

_NAMESPACED: tuple[type[Spec], ...] = (ManagedAppSpec, SLACurveSpec, ScalingModelSpec)
_GLOBAL: tuple[type[Spec], ...] = (CapacityPoolSpec, PlacementSiteSpec, RoutingModelSpec)
_SPECS = {spec.__name__.removesuffix("Spec"): spec for spec in _NAMESPACED + _GLOBAL}
_NAME = re.compile(r"(?=.{1,253}$)[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*")
_NAMESPACE = re.compile(r"[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?")


@dataclass(frozen=True)
class Declared:
    """One of our resources from a user's file, whose spec has passed validation."""

    where: str
    kind: str
    namespace: str
    name: str
    spec: Spec
    body: Json

    @property
    def key(self) -> str:
        return f"{self.namespace}/{self.name}".lstrip("/")


def declared(documents: Sequence[Document], default_namespace: str) -> tuple[list[Declared], list[tuple[str, str]]]:
    """The valid ones; and for each of the rest, where it is and what is wrong. Other kinds are passed over."""
    found: dict[tuple[str, str], Declared] = {}
    faults = []
    for document in documents:
        version, kind = str(document.body.get("apiVersion")), str(document.body.get("kind"))
        if not version.startswith(GROUP) and kind not in _SPECS:
            continue
        try:
            resource = _checked(document, version, kind, default_namespace)
        except ValueError as error:
            faults.append((document.where, str(error)))
            continue
        if (first := found.setdefault((kind, resource.key), resource)) is not resource:
            faults.append((document.where, f"{kind} {resource.key} is also in {first.where}. Keep one of the two."))
    return list(found.values()), faults


def _checked(document: Document, version: str, kind: str, default_namespace: str) -> Declared:
    if kind not in _SPECS:
        raise ValueError(f"There is no kind {kind}. The kinds are: {', '.join(sorted(_SPECS))}.")
    if version != API_VERSION:
        raise ValueError(f"The apiVersion of a {kind} is {API_VERSION}, not {version}.")
    if unknown := document.body.keys() - {"apiVersion", "kind", "metadata", "spec", "status"}:
        raise ValueError(f"A {kind} has no field {min(map(str, unknown))}. Does it belong under spec?")
    metadata: Any = document.body.get("metadata")
    name = metadata.get("name") if isinstance(metadata, dict) else None
    if not (isinstance(name, str) and _NAME.fullmatch(name)):
        raise ValueError(f"This {kind} needs a metadata.name of lower-case letters, digits, - and dots.")
    namespace = (metadata.get("namespace") or default_namespace) if _SPECS[kind] in _NAMESPACED else ""
    if namespace and not (isinstance(namespace, str) and _NAMESPACE.fullmatch(namespace)):
        raise ValueError(f"{kind} {name}: {namespace!r} is not the name of a namespace.")
    for field in ("labels", "annotations"):
        values = metadata.get(field) or {}
        if not (isinstance(values, dict) and all(isinstance(text, str) for pair in values.items() for text in pair)):
            raise ValueError(f"{kind} {name}: metadata.{field} must map names to strings. Put each value in quotes.")
    body = document.body | {"spec": _without_nulls(document.body.get("spec"))}
    try:
        # Strictly, since the API server does not take "5" for 5 either.
        spec = _SPECS[kind].model_validate(body["spec"], strict=True)
    except ValidationError as error:
        raise ValueError(f"{kind} {name}: {describe_errors(error)}.") from None
    return Declared(document.where, kind, namespace, name, spec, body)


def _without_nulls(value: object) -> object:
    """The API server drops them."""
    if isinstance(value, dict):
        return {key: _without_nulls(item) for key, item in value.items() if item is not None}
    return list(map(_without_nulls, value)) if isinstance(value, list) else value
