"""Find the pod template of an autoscaler's workload, if its manifest was read too."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any, Generic, TypeVar

from apportion.inputs.manifests import Document

T = TypeVar("T")


class ByName(Generic[T]):
    """A manifest often leaves its namespace to kubectl or Kustomize, and may then be in any."""

    def __init__(self) -> None:
        self._values: defaultdict[tuple[str, str], dict[str | None, T]] = defaultdict(dict)

    def add(self, namespace: str | None, kind: str, name: str, value: T) -> None:
        self._values[kind, name].setdefault(namespace, value)

    def get(self, namespace: str | None, kind: str, name: str) -> T | None:
        found = self._values.get((kind, name), {})
        if namespace is None and len(found) == 1:
            return next(iter(found.values()))
        return found.get(namespace, found.get(None))


def part(value: object, *keys: str) -> Any:
    """None where it is missing. Manifests that are only looked at are not validated, so may have any shape."""
    for key in keys:
        value = value.get(key) if isinstance(value, dict) else None
    return value


def qualified(namespace: str | None, name: str) -> str:
    return f"{namespace}/{name}" if namespace else name


def namespace_of(body: dict[str, Any], default: str | None) -> str | None:
    return str(namespace) if (namespace := part(body, "metadata", "namespace")) else default


def workloads_in(documents: Sequence[Document], default_namespace: str | None) -> ByName[dict[str, Any]]:
    """Whatever has a pod template, custom kinds included."""
    workloads: ByName[dict[str, Any]] = ByName()
    for body in (document.body for document in documents):
        if isinstance(part(body, "spec", "template"), dict):
            name = str(part(body, "metadata", "name"))
            workloads.add(namespace_of(body, default_namespace), str(body.get("kind")), name, body)
    return workloads


def plain_environment(pod_template: object, container: str | None) -> dict[str, str]:
    """The variables of this container, or of the first, whose whole values are written in the manifest."""
    containers = [
        each for each in listed(part(pod_template, "spec", "containers")) if container in (None, part(each, "name"))
    ]
    entries = listed(part(containers[0], "env")) if containers else []
    values = {str(part(entry, "name")): part(entry, "value") for entry in entries}
    return {name: value for name, value in values.items() if isinstance(value, str) and "$(" not in value}


def command_lines(pod_template: object) -> str:
    """The images, commands and arguments of all containers, as one text."""
    return " ".join(
        str(word)
        for each in listed(part(pod_template, "spec", "containers"))
        for word in (part(each, "image"), *listed(part(each, "command")), *listed(part(each, "args")))
        if isinstance(word, str)
    )


def listed(value: object) -> list[Any]:
    return value if isinstance(value, list) else []
