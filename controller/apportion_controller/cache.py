"""The operator's copy of the cluster, fed by watches and corrected by lists."""

import threading
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, Generic, TypeVar

from apportion_controller.kube import Json, Kube
from apportion_controller.objects import Autoscaler, Custom, Node, Pod, Scalable, parse_model
from apportion_models.specs import API_VERSION
from apportion_models.specs.app import ManagedAppSpec
from apportion_models.specs.curve import SLACurveSpec
from apportion_models.specs.pool import CapacityPoolSpec

Record = TypeVar("Record")
# Namespace ("" if there is none) and name.
Key = tuple[str, str]


def api_path(api_version: str, plural: str, namespace: str = "", name: str = "") -> str:
    parts = ["apis" if "/" in api_version else "api", api_version]
    parts += ["namespaces", namespace] if namespace else []
    return "/" + "/".join([*parts, plural, name]).rstrip("/")


def _key_and_version(body: Json) -> tuple[Key, int]:
    metadata = body["metadata"]
    return (metadata.get("namespace", ""), metadata["name"]), int(metadata["resourceVersion"])


class Table(Generic[Record]):
    """One kind's objects. Watches, lists and our own writes race, and the highest resourceVersion wins."""

    def __init__(self, api_version: str, plural: str, parse: Callable[[Json], Record | None]) -> None:
        self.api_version, self.plural = api_version, plural
        self._parse = parse
        self._lock = threading.Lock()
        self._records: dict[Key, Record] = {}
        self._versions: dict[Key, int] = {}  # Kept after a deletion, so that a late event cannot undo it.
        self._listed_version = 0

    def path(self, namespace: str = "", name: str = "") -> str:
        return api_path(self.api_version, self.plural, namespace, name)

    def snapshot(self) -> Mapping[Key, Record]:
        with self._lock:
            return dict(self._records)

    def get(self, namespace: str, name: str) -> Record | None:
        return self._records.get((namespace, name))

    def observe(self, body: Json, *, deleted: bool = False) -> None:
        self.put(*_key_and_version(body), None if deleted else self._parse(body))

    def put(self, key: Key, version: int, record: Record | None) -> None:
        with self._lock:
            if version < self._versions.get(key, self._listed_version):
                return
            self._versions[key] = version
            if record is None:
                self._records.pop(key, None)
            else:
                self._records[key] = record

    def relist(self, kube: Kube) -> None:
        """Load everything, and drop what was deleted while a watch was down, which kopf does not report."""
        for page in kube.pages(self.path()):
            version = int(page["metadata"]["resourceVersion"])
            for body in page["items"]:
                self.put(_key_and_version(body)[0], version, self._parse(body))
        with self._lock:
            self._listed_version = version
            self._versions = {key: seen for key, seen in self._versions.items() if seen >= version}
            self._records = {key: record for key, record in self._records.items() if key in self._versions}


class Cache:
    def __init__(self) -> None:
        self.pools: Table[Custom[CapacityPoolSpec]] = Table(
            API_VERSION, "capacitypools", partial(Custom.parse, CapacityPoolSpec)
        )
        self.curves: Table[Custom[SLACurveSpec]] = Table(API_VERSION, "slacurves", partial(Custom.parse, SLACurveSpec))
        self.apps: Table[Custom[ManagedAppSpec]] = Table(
            API_VERSION, "managedapps", partial(Custom.parse, ManagedAppSpec)
        )
        self.models = Table(API_VERSION, "scalingmodels", parse_model)
        self.pods = Table("v1", "pods", Pod.parse)
        self.nodes = Table("v1", "nodes", Node.parse)
        self.namespace_labels: Table[Mapping[str, str]] = Table(
            "v1", "namespaces", lambda body: body["metadata"].get("labels") or {}
        )
        self.autoscalers = Table("autoscaling/v2", "horizontalpodautoscalers", Autoscaler.parse)
        self.workloads = {
            ("apps/v1", "Deployment"): Table("apps/v1", "deployments", Scalable.parse),
            ("apps/v1", "StatefulSet"): Table("apps/v1", "statefulsets", Scalable.parse),
        }

    @property
    def tables(self) -> list[Table[Any]]:
        others: list[Table[Any]] = [self.pods, self.nodes, self.namespace_labels, self.autoscalers]
        return [self.pools, self.curves, self.apps, self.models, *others, *self.workloads.values()]

    def table_of(self, resource: Custom[Any]) -> Table[Any]:
        return next(table for table in self.tables if table.plural == f"{resource.kind.lower()}s")
