"""The operator's copy of the cluster, fed by watches and corrected by lists."""

import logging
import threading
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, Generic, TypeVar

from apportion_controller.kube.client import ApiError, Json, Kube, unreadable
from apportion_controller.kube.jobs import BatchJob
from apportion_controller.kube.nodes import Node
from apportion_controller.kube.objects import Custom, own_annotations, parse_model
from apportion_controller.kube.pods import Pod
from apportion_controller.kube.quotas import ResourceQuota
from apportion_controller.kube.workloads import Autoscaler, Scalable
from apportion_models.specs import API_VERSION
from apportion_models.specs.app import ManagedAppSpec
from apportion_models.specs.curve import SLACurveSpec
from apportion_models.specs.pool import CapacityPoolSpec
from apportion_models.specs.routing import POOL_LABEL, PlacementSiteSpec, RoutingModelSpec

log = logging.getLogger(__name__)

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

    def __init__(self, api_version: str, plural: str, parse: Callable[[Json], Record | None], label: str = "") -> None:
        """With `label`, only the objects that have it."""
        self.api_version, self.plural, self.label = api_version, plural, label
        self.listeners: dict[str, Callable[[Record, bool], None]] = {}
        """Told of each change, and whether it is a deletion."""
        self.changes = 0
        """It rises whenever a record is added, replaced by an unequal one, or removed. Read it before the records."""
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

    def clear(self) -> None:
        with self._lock:
            self._records, self.changes = {}, self.changes + len(self._records)

    def get(self, namespace: str, name: str) -> Record | None:
        return self._records.get((namespace, name))

    def observe(self, body: Json, *, deleted: bool = False) -> None:
        key, version = _key_and_version(body)
        if not deleted and version <= self._versions.get(key, -1):
            return  # A watch repeats what a list or a write of our own has shown.
        record = self._parse(body) if self.listeners or not deleted else None
        if not deleted:
            self.put(key, version, record)
        # In between, so that a listener hears of an object's end before anyone can find it missing.
        for listener in list(self.listeners.values()):
            if record is not None:
                listener(record, deleted)
        if deleted:
            self.put(key, version, None)

    def put(self, key: Key, version: int, record: Record | None) -> None:
        with self._lock:
            if version < self._versions.get(key, self._listed_version):
                return
            self._versions[key] = version
            changed = record != self._records.get(key)
            if record is None:
                self._records.pop(key, None)
            else:
                self._records[key] = record
            self.changes += changed

    def relist(self, kube: Kube) -> None:
        """Load everything, and drop what was deleted while a watch was down, which kopf does not report."""
        with self._lock:
            newest = max(self._versions.values(), default=self._listed_version)
        for page in kube.pages(self.path(), {"labelSelector": self.label} if self.label else {}):
            version = int(page["metadata"]["resourceVersion"])
            if version < newest:  # etcd was restored from a backup, and every later change would look old.
                with self._lock:
                    self._versions, self._listed_version, newest = {}, 0, 0
            for body in page["items"]:
                key, changed = _key_and_version(body)
                with self._lock:
                    if known := key in self._records and changed <= self._versions.get(key, -1):
                        self._versions[key] = max(self._versions[key], version)
                if not known:
                    self.put(key, version, self._parse(body))
        with self._lock:
            self._listed_version = version
            self._versions = {key: seen for key, seen in self._versions.items() if seen >= version}
            before = len(self._records)
            self._records = {key: record for key, record in self._records.items() if key in self._versions}
            self.changes += before - len(self._records)


class Cache:
    """Holds one table for each kind of object that the operator watches. Any thread may read it."""

    def __init__(self) -> None:
        self.current = True
        """False while nothing is watching."""
        self.pools: Table[Custom[CapacityPoolSpec]] = Table(
            API_VERSION, "capacitypools", partial(Custom.parse, CapacityPoolSpec)
        )
        self.slas: Table[Custom[SLACurveSpec]] = Table(API_VERSION, "slacurves", partial(Custom.parse, SLACurveSpec))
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
        self.sites: Table[Custom[PlacementSiteSpec]] = Table(
            API_VERSION, "placementsites", partial(Custom.parse, PlacementSiteSpec)
        )
        self.routing_models: Table[Custom[RoutingModelSpec]] = Table(
            API_VERSION, "routingmodels", partial(Custom.parse, RoutingModelSpec)
        )
        self.jobs = Table("batch/v1", "jobs", BatchJob.parse, POOL_LABEL)
        self.routing_tables: list[Table[Any]] = [self.routing_models, self.sites, self.jobs]
        self.quotas = Table("v1", "resourcequotas", ResourceQuota.parse)
        self._optional: list[Table[Any]] = [self.quotas, *self.routing_tables]

    def do_without(self, table: Table[Any]) -> str | None:
        """Says what is lost, or None if the operator cannot work without it."""
        if table not in self._optional:
            return None
        dropped = self.routing_tables if table in self.routing_tables else [table]
        for other in dropped:
            other.clear()
        self._optional = [other for other in self._optional if other not in dropped]
        return "No Job is routed" if table in self.routing_tables else "ResourceQuotas are not heeded"

    @property
    def tables(self) -> list[Table[Any]]:
        others: list[Table[Any]] = [self.pods, self.nodes, self.namespace_labels, self.autoscalers]
        return [
            self.pools,
            self.slas,
            self.apps,
            self.models,
            *others,
            *self.workloads.values(),
            *self._optional,
        ]

    def table_of(self, resource: Custom[Any]) -> Table[Any]:
        return next(table for table in self.tables if table.plural == f"{resource.kind.lower()}s")

    def is_current(self, kube: Kube, resource: Custom[Any]) -> bool:
        """Ask the API server, since a watch may have missed a deletion, a suspend or a switch to Shadow."""
        try:
            metadata = kube.get(self.table_of(resource).path(resource.namespace, resource.name))["metadata"]
        except ApiError as error:
            if error.status == 404:
                return False
            raise
        seen = metadata["uid"], metadata["generation"], metadata.get("labels") or {}, own_annotations(metadata)
        return seen == (resource.uid, resource.generation, resource.labels, resource.annotations)


def load_cache(kube: Kube, cache: Cache) -> None:
    for table in cache.tables:
        try:
            if table in cache.tables:
                table.relist(kube)
        except ApiError as error:
            # An older install lacks the CRDs or the rights for what came later, and must go on scaling.
            if error.status not in (403, 404) or not (loss := cache.do_without(table)):
                raise unreadable(table.plural, error) from error
            log.warning("%s until this is mended and the operator restarted. %s", loss, unreadable(table.plural, error))
