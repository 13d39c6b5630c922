"""The operator's own loops in virtual time, against a cluster and a Prometheus that are only dictionaries.

It is for what would take days on a real one: a week of running, and thousands of unlucky orders of events.
"""

import itertools
from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

from apportion_controller.kube.cache import api_path
from apportion_controller.kube.client import ApiError, Json
from apportion_controller.kube.pod_specs import pod_size
from apportion_controller.prometheus.client import Query
from apportion_controller.runtime.lease import pool_selector
from apportion_controller.runtime.services import Services
from apportion_controller.store.log import Store
from apportion_loadgen.workloads import batch_container, workload
from apportion_models.domain.samples import Answer, Sample
from apportion_models.specs.pool import CapacityPoolSpec
from apportion_models.units import seconds_of, timestamp
from support.clock import VirtualClock
from support.loops import Loops
from support.specs import resource

POOL = "pool"
INTERVAL_SECONDS = 15
POD_REQUESTS_PER_SECOND = 20
JOB_SECONDS = 100


def merged(old: Json, patch: Json) -> Json:
    changes = {k: merged(old.get(k) or {}, v) if isinstance(v, dict) else v for k, v in patch.items()}
    return {key: value for key, value in (old | changes).items() if value is not None}


@dataclass
class Traffic:
    rate: float
    fault: Answer | None = None
    """What each of its queries answers instead."""


class VirtualCluster:
    """It stands in for `Kube` and for `PrometheusLink`."""

    def __init__(self, store: Store, startup_seconds: float = 30, termination_seconds: float = 30) -> None:
        self.now, self.store = 1_800_000_000.0, store
        self.clock = VirtualClock(self.now)
        """It stands still during a step, so no deadline passes because the machine is busy."""
        self.startup_seconds, self.termination_seconds = startup_seconds, termination_seconds
        self.objects: dict[str, dict[tuple[str, str], Json]] = {}
        self.traffic: dict[str, Traffic] = {}
        self.answerers: list[Callable[[], dict[str, Answer]]] = []
        """Each gives the answers to further queries, by their PromQL."""
        self.before_write: Callable[[str, Json | list[Json]], None] = lambda path, body: None
        """It may raise, to refuse the write."""
        self.writes = Counter[str]()
        self._versions = itertools.count(1)
        self.services: Services | None = None

    def put(self, body: Json, writer: str | None = None) -> Json:
        plural, metadata = body["kind"].lower() + ("es" if body["kind"].endswith("s") else "s"), body["metadata"]
        key, version = (metadata.get("namespace", ""), metadata["name"]), str(next(self._versions))
        old = self.objects.setdefault(plural, {}).get(key)
        kept = old["metadata"] if old else {"uid": version, "creationTimestamp": timestamp(self.now), "generation": 0}
        own = {name: kept[name] for name in ("uid", "creationTimestamp")} | {"resourceVersion": version}
        own["generation"] = kept["generation"] + (not old or old.get("spec") != body.get("spec"))
        if writer:
            own["managedFields"] = [{"manager": writer, "fieldsV1": {"f:spec": {"f:replicas": {}}}}]
        body = self.objects[plural][key] = (
            {"status": old["status"] if old else {}} | body | {"metadata": metadata | own}
        )
        self._announce(plural, body, deleted=False)
        return body

    def edit(self, plural: str, namespace: str, name: str, patch: Json, writer: str | None = None) -> Json:
        return self.put(merged(self.objects[plural][namespace, name], patch), writer)

    def remove(self, plural: str, namespace: str, name: str) -> None:
        body = self.objects[plural].pop((namespace, name))
        self._announce(plural, merged(body, {"metadata": {"resourceVersion": str(next(self._versions))}}), deleted=True)

    def all(self, plural: str) -> list[Json]:
        return list(self.objects.get(plural, {}).values())

    def _announce(self, plural: str, body: Json, deleted: bool) -> None:
        for table in self.services.cache.tables if self.services else ():
            if table.plural == plural:
                table.observe(body, deleted=deleted)

    def add_app(
        self,
        name: str,
        replicas: int,
        sla: Json,
        rate: float | None = None,
        cpu: str = "1",
        namespace: str = "shop",
        **spec: object,
    ) -> None:
        self.put(workload(namespace, name, replicas, batch_container(), cpu=cpu))
        self.put(resource("SLACurve", name, sla, namespace))
        references = {"poolRef": {"name": POOL}, "slaRef": {"name": name}, "mode": "Active", "maxReplicas": 20}
        references["scaleTargetRef"] = {"kind": "Deployment", "name": name}
        if rate is not None:
            self.traffic[name] = Traffic(rate)
            roles = {"requestsPerSecond": "rate", "meanLatency": "mean", "percentileLatency": "tail"}
            references["metrics"] = {"queries": {field: f"{role}({name})" for field, role in roles.items()}}
        self.put(resource("ManagedApp", name, references | spec, namespace))

    def remove_app(self, name: str) -> None:
        for plural in ("managedapps", "slacurves", "deployments"):
            self.remove(plural, "shop", name)
        self.traffic.pop(name, None)

    def replicas(self, name: str) -> int:
        return self.objects["deployments"]["shop", name]["spec"]["replicas"]

    def pods_of(self, name: str) -> list[Json]:
        return [pod for pod in self.all("pods") if pod["metadata"]["ownerReferences"][0]["name"] == name]

    def condition(self, name: str, kind: str) -> Json:
        conditions = self.objects["managedapps"]["shop", name]["status"].get("conditions", ())
        return next((condition for condition in conditions if condition["type"] == kind), {})

    def _locate(self, path: str) -> tuple[str, str, str, str]:
        parts = path.split("/")[3 if path.startswith("/api/") else 4 :]
        namespace, parts = (parts[1], parts[2:]) if parts[0] == "namespaces" and len(parts) > 2 else ("", parts)
        if (namespace, parts[1]) not in self.objects.get(parts[0], {}):
            raise ApiError(404, f"{path} not found")
        return parts[0], namespace, parts[1], "".join(parts[2:])

    def get(self, path: str) -> Json:
        plural, namespace, name, _ = self._locate(path)
        return self.objects[plural][namespace, name]

    def pages(self, path: str, selectors: Json) -> Iterator[Json]:
        yield {"metadata": {"resourceVersion": str(next(self._versions))}, "items": self.all(path.rpartition("/")[2])}

    def create(self, path: str, body: Json) -> None:
        self.writes[path.rpartition("/")[2]] += 1

    def patch(self, path: str, body: Json | list[Json], dry_run: bool = False) -> Json:
        plural, namespace, name, part = self._locate(path)
        self.before_write(path + "?dryRun" * dry_run, body)
        old = self.objects[plural][namespace, name]
        if dry_run:
            return old
        self.writes[part or plural] += 1
        if isinstance(body, dict):
            return self.put(merged(old, body))
        _, *fields = body[1]["path"].strip("/").split("/")
        return self.put(old | {"status": old["status"] | {fields[0]: body[1]["value"]} if fields else body[1]["value"]})

    def apply(self, path: str, body: Json) -> Json:
        plural, namespace, name, _ = self._locate(path)
        self.patch(path, {"spec": body["spec"]})
        return self.edit(plural, namespace, name, {}, writer="apportion")

    def stream(self, pool: CapacityPoolSpec, queries: deque[Query], now: float) -> Iterator[tuple[Query, Answer]]:
        while asked := [queries.popleft() for _ in range(len(queries))]:
            answers = self.ask(pool, [query.promql for query in asked], now)
            yield from ((query, answers[query.promql]) for query in asked)

    def ready_pods(self) -> Counter[str]:
        """By app."""
        return Counter(
            p["metadata"]["ownerReferences"][0]["name"] for p in self.all("pods") if p["status"].get("conditions")
        )

    def ask(self, pool: CapacityPoolSpec, queries: Iterable[str], now: float) -> dict[str, Answer]:
        ready = self.ready_pods()
        answers: dict[str, Answer] = {}
        further = {query: answer for answerer in self.answerers for query, answer in answerer().items()}
        for query in queries:
            role, _, name = query.rstrip(")").partition("(")
            if (traffic := self.traffic.get(name)) is None:
                answers[query] = further.get(query, [])
                continue
            capacity = POD_REQUESTS_PER_SECOND * ready[name]
            mean = 1 / POD_REQUESTS_PER_SECOND / max(1 - traffic.rate / max(capacity, 1e-9), 0.02)
            value = {"rate": min(traffic.rate, capacity), "mean": mean, "tail": 3 * mean}[role]
            answers[query] = [Sample({}, value)] if traffic.fault is None else traffic.fault
        return answers

    def close(self) -> None:
        pass

    def start_operator(self) -> None:
        """A new one, which knows only what the cluster and the store hold."""
        services = self.services = Services.of(self, self.store, "", pool_selector(""), None, self.clock)
        for table in services.cache.tables:
            table.relist(self)
        self.loops = Loops(services, self)

    def run(self, ticks: int) -> None:
        for _ in range(ticks):
            self.now += INTERVAL_SECONDS
            self._run_controllers()
            if self.services:
                self.loops.step([POOL], self.now)

    def _run_controllers(self) -> None:
        owners = {found["metadata"]["name"]: found for found in (*self.all("deployments"), *self.all("jobs"))}
        live: dict[str, list[Json]] = {name: [] for name in owners}
        for pod in self.all("pods"):
            metadata = pod["metadata"]
            if "deletionTimestamp" not in metadata:
                live.setdefault(metadata["ownerReferences"][0]["name"], []).append(pod)
            elif self.now >= seconds_of(metadata["deletionTimestamp"]):
                self.remove("pods", "shop", metadata["name"])
        for name, pods in live.items():
            wanted = self._pods_wanted(owners[name]) if name in owners else 0
            for pod in pods[wanted:]:
                metadata = pod["metadata"] | {"deletionTimestamp": timestamp(self.now + self.termination_seconds)}
                self.put(pod | {"metadata": metadata, "status": {}})
            for pod in pods[:wanted]:
                if (
                    not pod["status"]
                    and self.now - seconds_of(pod["metadata"]["creationTimestamp"]) >= self.startup_seconds
                ):
                    ready = {"type": "Ready", "status": "True", "lastTransitionTime": timestamp(self.now)}
                    self.put(pod | {"status": {"conditions": [ready]}})
            for _ in range(wanted - len(pods)):
                template, owner = (
                    owners[name]["spec"]["template"],
                    {"kind": owners[name]["kind"], "name": name, "controller": True},
                )
                metadata = {"name": f"{name}-{next(self._versions)}", "namespace": "shop", "ownerReferences": [owner]}
                self.put(
                    {
                        "kind": "Pod",
                        "metadata": template["metadata"] | metadata,
                        "spec": template["spec"] | {"nodeName": "node"},
                    }
                )

    def _pods_wanted(self, owner: Json) -> int:
        spec, status, name = owner["spec"], owner["status"], owner["metadata"]["name"]
        if owner["kind"] == "Deployment":
            return spec["replicas"] + status.get("surge", 0)
        if "conditions" in status:
            self.remove("jobs", "shop", name)
        elif not spec["suspend"] and "startTime" not in status:
            self.edit("jobs", "shop", name, {"status": {"startTime": timestamp(self.now)}})
        elif not spec["suspend"] and self.now - seconds_of(status["startTime"]) >= JOB_SECONDS:
            complete = {"type": "Complete", "status": "True", "lastTransitionTime": timestamp(self.now)}
            self.edit("jobs", "shop", name, {"status": {"conditions": [complete]}})
            return 0
        return int(not spec["suspend"] and "conditions" not in status)

    def millicores_held(self) -> int:
        """By every pod that exists or is about to, counted without the operator's code for it."""
        pods = [(pod["metadata"], pod_size(pod["spec"])["cpu"]) for pod in self.all("pods")]
        live = Counter(
            metadata["ownerReferences"][0]["name"] for metadata, _ in pods if "deletionTimestamp" not in metadata
        )
        held = sum(size for _, size in pods)
        for owner in (*self.all("deployments"), *self.all("jobs")):
            spec = owner["spec"]
            wanted = spec.get("replicas", not (spec.get("suspend") or "conditions" in owner["status"]))
            held += max(wanted - live[owner["metadata"]["name"]], 0) * pod_size(spec["template"]["spec"])["cpu"]
        return held


def new_cluster(store: Store, cores: int, **options: float) -> VirtualCluster:
    """With one pool, one large node, and a site on it."""
    cluster = VirtualCluster(store, **options)
    status = {"allocatable": {"cpu": "1000"}, "conditions": [{"type": "Ready", "status": "True"}]}
    cluster.put({"kind": "Node", "metadata": {"name": "node", "labels": {"pool": "a"}}, "spec": {}, "status": status})
    cluster.put(
        resource("CapacityPool", POOL, {"capacity": {"cpu": cores}, "prometheus": {"url": "http://127.0.0.1:1"}})
    )
    cluster.put(resource("PlacementSite", "site", {"poolRef": {"name": POOL}, "nodeLabels": {"pool": "a"}}))
    return cluster


def scale_path(name: str) -> str:
    return api_path("apps/v1", "deployments", "shop", name) + "/scale"
