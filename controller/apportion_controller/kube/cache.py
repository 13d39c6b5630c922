"""The operator's copy of the cluster, fed by watches and corrected by lists."""

import logging
import threading
from collections.abc import Callable, Mapping
from functools import partial
from itertools import chain
from typing import Any, Generic, TypeVar

from apportion_controller.kube.claims import DeviceSlice, parse_claim, parse_claim_template, parse_device_class
from apportion_controller.kube.client import ApiError, Json, Kube, unreadable
from apportion_controller.kube.jobs import BatchJob
from apportion_controller.kube.nodes import Node, PriorityClass
from apportion_controller.kube.objects import Custom, own_annotations, parse_model
from apportion_controller.kube.pods import Pod
from apportion_controller.kube.quotas import ResourceQuota
from apportion_controller.kube.workloads import Autoscaler, Scalable, parse_replica_set
from apportion_models.specs import API_VERSION
from apportion_models.specs.app import ManagedAppSpec
from apportion_models.specs.curve import SLACurveSpec
from apportion_models.specs.pool import CapacityPoolSpec
from apportion_models.specs.routing import POOL_LABEL, PlacementSiteSpec, RoutingModelSpec

log = logging.getLogger(__name__)

_DRA = "resource.k8s.io/v1"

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
        record = self._read(body) if self.listeners or not deleted else None
        if not deleted:
            self.put(key, version, record)
        # In between, so that a listener hears of an object's end before anyone can find it missing.
        for listener in list(self.listeners.values()):
            if record is not None:
                listener(record, deleted)
        if deleted:
            self.put(key, version, None)

    def _read(self, body: Json) -> Record | None:
        """Anyone can make an object, so one that cannot be read must cost nothing but itself."""
        try:
            return self._parse(body)
        except Exception:
            log.exception("Leaving out %s, one of the %s", "/".join(_key_and_version(body)[0]), self.plural)
            return None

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
                    self.put(key, version, self._read(body))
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
        """False while nothing is watching, or the API server turns a watch away."""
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
        self.replica_set_owners = Table("apps/v1", "replicasets", parse_replica_set)
        self.priority_classes = Table("scheduling.k8s.io/v1", "priorityclasses", PriorityClass.parse)
        self.scaled_objects = Table("keda.sh/v1alpha1", "scaledobjects", Autoscaler.parse_scaled_object)
        self.claims = Table(_DRA, "resourceclaims", parse_claim)
        self.claim_templates = Table(_DRA, "resourceclaimtemplates", parse_claim_template)
        self.device_classes = Table(_DRA, "deviceclasses", parse_device_class)
        self.device_slices = Table(_DRA, "resourceslices", DeviceSlice.parse)
        self.add_on_tables: list[Table[Any]] = [
            self.scaled_objects,
            self.claims,
            self.claim_templates,
            self.device_classes,
            self.device_slices,
        ]
        """Many clusters do not have these kinds."""
        self._optional: dict[str, list[Table[Any]]] = {
            "ResourceQuotas are not heeded": [self.quotas],
            "No Job is routed": self.routing_tables,
            "Pods that a custom kind owns through ReplicaSets count only if its selector finds them": [
                self.replica_set_owners
            ],
            "A pod that does not exist yet is taken to preempt nothing": [self.priority_classes],
            "A paused ScaledObject is not noticed": [self.scaled_objects],
            "Devices in ResourceClaims are not counted": [self.claims, self.claim_templates, self.device_classes],
            "A pool with a nodeSelector does not share claimed GPUs": [self.device_slices],
        }
        """The tables that the operator can do without, by what is then lost."""

    def do_without(self, table: Table[Any]) -> str | None:
        """Says what is lost, or None if the operator cannot work without it."""
        loss = next((loss for loss, tables in self._optional.items() if table in tables), None)
        for dropped in self._optional.pop(loss) if loss else ():
            dropped.clear()
        return loss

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
            *chain.from_iterable(self._optional.values()),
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
            if error.status == 403 or table not in cache.add_on_tables:
                cause = unreadable(table.plural, error)
                log.warning("%s until this is mended and the operator restarted. %s", loss, cause)
