"""What the operator keeps about its own custom resources."""

import json
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from typing import ClassVar, Generic, NamedTuple, TypeVar

from pydantic import ValidationError

from apportion_controller.kube.client import Json
from apportion_models.domain.model_lifecycle import ModelRecord
from apportion_models.specs import API_VERSION, GROUP
from apportion_models.specs.base import Spec, describe_errors
from apportion_models.specs.model import DEMOTION_ANNOTATION, Moment, ScalingModelSpec
from apportion_models.specs.status import Demotion

SpecType = TypeVar("SpecType", bound=Spec)


class _AnnotatedDemotion(Demotion):
    """Its times are checked, since it is copied into status, which the API server would otherwise refuse."""

    time: Moment
    promoted_at: Moment | None = None


class Standings(NamedTuple):
    """What an app's last decision says that is worth a write of its own, once it no longer holds."""

    met_and_binds: tuple[tuple[bool, bool], ...] = ()
    """For each objective."""
    replica_learned: bool = False

    @classmethod
    def of(cls, decision: Json) -> "Standings":
        pairs = tuple((each.get("met", False), each.get("binds", False)) for each in decision.get("objectives", ()))
        return cls(pairs, "learnedReplica" in decision)


@dataclass(frozen=True, slots=True)
class Custom(Generic[SpecType]):
    """One of our own resources."""

    api_version: ClassVar[str] = API_VERSION

    kind: str
    namespace: str
    name: str
    uid: str
    generation: int
    resource_version: str
    created: str
    pool: str | None
    """The pool that it names, if any, even if its spec is otherwise unreadable."""
    spec: SpecType | None
    spec_error: str
    status: Json
    labels: Mapping[str, str]
    annotations: Mapping[str, str]
    """Only our own."""
    startup_seconds: float | None = None
    """Of an app's last decision, which `status` leaves out. So is the next."""
    standings: Standings | None = None

    @property
    def key(self) -> str:
        return f"{self.namespace}/{self.name}"

    @classmethod
    def parse(cls, spec_type: type[SpecType], body: Json) -> "Custom[SpecType]":
        metadata, raw_spec = body["metadata"], body.get("spec") or {}
        spec, error = _validated(spec_type, json.dumps(raw_spec, sort_keys=True))
        decision = (body.get("status") or {}).get("decision", {})
        return cls(
            kind=spec_type.__name__.removesuffix("Spec"),
            namespace=metadata.get("namespace", ""),
            name=metadata["name"],
            uid=metadata["uid"],
            generation=metadata["generation"],
            resource_version=metadata.get("resourceVersion", ""),
            created=metadata["creationTimestamp"],
            pool=raw_spec.get("poolRef", {}).get("name"),
            spec=spec if isinstance(spec, spec_type) else None,
            spec_error=error,
            # The evidence is for people, and would be most of what the cache holds.
            status={key: value for key, value in (body.get("status") or {}).items() if key != "decision"},
            labels=metadata.get("labels") or {},
            annotations=own_annotations(metadata),
            startup_seconds=decision.get("startupSeconds"),
            standings=Standings.of(decision) if decision else None,
        )


def own_annotations(metadata: Json) -> dict[str, str]:
    return {key: value for key, value in (metadata.get("annotations") or {}).items() if key.startswith(f"{GROUP}/")}


def parse_model(body: Json) -> Custom[ScalingModelSpec]:
    """Without its weights."""
    return Custom.parse(ScalingModelSpec, body | {"spec": (body.get("spec") or {}) | {"weights": ""}})


def model_record(resource: Custom[ScalingModelSpec]) -> ModelRecord | None:
    if resource.spec is None:
        return None
    demotion = last_demotion(resource)
    holds = demotion and demotion.get("promotedAt") == resource.spec.promoted_at
    why = demotion["message"] if demotion and holds else None
    return ModelRecord(resource.name, resource.spec, why, resource.status.get("revision"))


def last_demotion(resource: Custom[ScalingModelSpec]) -> Json | None:
    """From status or from the annotation. Either may be missing or behind, so one that still holds comes first."""
    found: list[Json] = [each for each in (resource.status.get("demotion"), annotated_demotion(resource)) if each]
    promoted_at = resource.spec.promoted_at if resource.spec else None
    return max(found, key=lambda demotion: demotion.get("promotedAt") == promoted_at, default=None)


def annotated_demotion(resource: Custom[ScalingModelSpec]) -> Json | None:
    """The API server does not check an annotation, so one that is no demotion is ignored."""
    if text := resource.annotations.get(DEMOTION_ANNOTATION):
        with suppress(ValidationError):
            return _AnnotatedDemotion.model_validate_json(text).model_dump(by_alias=True, exclude_none=True)
    return None


@lru_cache(maxsize=8192)  # Most events change only the status.
def _validated(spec_type: type[Spec], text: str) -> tuple[Spec | None, str]:
    try:
        return spec_type.model_validate(json.loads(text)), ""
    except ValidationError as error:
        return None, describe_errors(error)
