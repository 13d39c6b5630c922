"""A virtual cluster with namespaces, rollouts, ResourceQuotas and a scheduler. It uses none of the operator's sums."""

import json
import math
import zlib
from collections import Counter, defaultdict
from functools import cache

from kubernetes.utils import parse_quantity

from apportion_controller.kube.client import Json
from apportion_controller.store.log import Store
from apportion_models.units import seconds_of, timestamp
from support.virtual_cluster import JOB_SECONDS, VirtualCluster, merged

# A real controller would go on for ever towards a count of two billion.
MAX_PODS_OF_A_WORKLOAD = 30
NEVER_READY_IMAGE = "broken"


@cache
def _amount(quantity: str) -> int:
    return math.ceil(parse_quantity(quantity) * 1000)


def amounts(quantities: Json) -> Counter[str]:
    """In thousandths."""
    return Counter({name: _amount(str(quantity)) for name, quantity in quantities.items()})


def requests_of(pod_spec: Json) -> Counter[str]:
    containers = (*pod_spec["containers"], *pod_spec.get("initContainers", ()))
    return sum((amounts(container["resources"]["requests"]) for container in containers), Counter())


def condition_of(body: Json, kind: str) -> Json:
    return next((found for found in body["status"].get("conditions", ()) if found["type"] == kind), {})


def is_ready(pod: Json) -> bool:
    return condition_of(pod, "Ready").get("status") == "True" and not is_terminating(pod)


def is_terminating(pod: Json) -> bool:
    return "deletionTimestamp" in pod["metadata"]


def key_of(body: Json) -> tuple[str, str]:
    return body["metadata"].get("namespace", ""), body["metadata"]["name"]


class ScheduledCluster(VirtualCluster):
    def __init__(self, store: Store) -> None:
        super().__init__(store)
        self._owners: dict[tuple[str, str], str] = {}
        """By pod: the uid of its Deployment or Job."""

    def add_namespace(self, name: str, quota: Json | None = None) -> None:
        self.put({"kind": "Namespace", "metadata": {"name": name, "labels": {"team": name}}})
        if quota:
            self.put(
                {"kind": "ResourceQuota", "metadata": {"name": "quota", "namespace": name}, "spec": {"hard": quota}}
            )

    def add_node(self, name: str, allocatable: Json) -> None:
        status = {"allocatable": allocatable, "conditions": [{"type": "Ready", "status": "True"}]}
        self.put({"kind": "Node", "metadata": {"name": name, "labels": {"pool": "a"}}, "spec": {}, "status": status})

    def pods_in(self, namespace: str) -> list[Json]:
        return [pod for pod in self.all("pods") if pod["metadata"]["namespace"] == namespace]

    def held_by(self, namespace: str) -> Counter[str]:
        """What its pods hold on nodes."""
        return sum(
            (requests_of(pod["spec"]) for pod in self.pods_in(namespace) if "nodeName" in pod["spec"]), Counter()
        )

    def ready_pods(self) -> Counter[str]:
        return Counter(pod["metadata"]["labels"].get("app") for pod in self.all("pods") if is_ready(pod))

    def create_pod(self, namespace: str, name: str, template: Json, owner: Json | None = None) -> Json | None:
        """None if the namespace's quota refuses it."""
        spec = template["spec"]
        if not self._admits(namespace, requests_of(spec)):
            return None
        metadata = {"labels": {}} | template.get("metadata", {})
        metadata |= {"name": f"{name}-{next(self._versions)}", "namespace": namespace}
        metadata |= {"ownerReferences": [owner | {"controller": True}]} if owner else {}
        priority = self.objects.get("priorityclasses", {}).get(("", spec.get("priorityClassName")), {}).get("value", 0)
        return self.put({"kind": "Pod", "metadata": metadata, "spec": spec | {"priority": priority}})

    def resize_pod(self, pod: Json, cpu: str) -> None:
        """The scheduler counts a resize that waits for room, but not one that its node could never grant."""
        main, *others = pod["spec"]["containers"]
        spec = pod["spec"] | {"containers": [merged(main, {"resources": {"requests": {"cpu": cpu}}}), *others]}
        node = self.objects["nodes"].get(("", spec.get("nodeName")))
        feasible = node and requests_of(spec) <= amounts(node["status"]["allocatable"])
        if feasible and self._admits(key_of(pod)[0], requests_of(spec) - requests_of(pod["spec"])):
            self.put(pod | {"spec": spec})

    def delete_pod(self, pod: Json) -> None:
        if not is_terminating(pod):
            seconds = pod["spec"]["terminationGracePeriodSeconds"] * ("nodeName" in pod["spec"])
            marks = {"deletionTimestamp": timestamp(self.now + seconds), "deletionGracePeriodSeconds": seconds}
            self._end_if_due(self.put(merged(pod, {"metadata": marks})))

    def _end_if_due(self, pod: Json) -> None:
        metadata = pod["metadata"]
        if self.now >= seconds_of(metadata["deletionTimestamp"]) and not metadata.get("finalizers"):
            self.remove("pods", *key_of(pod))

    def _used_by(self, namespace: str) -> Counter[str]:
        return sum((requests_of(pod["spec"]) for pod in self.pods_in(namespace)), Counter())

    def _admits(self, namespace: str, more: Counter[str]) -> bool:
        quota = self.objects.get("resourcequotas", {}).get((namespace, "quota"))
        return quota is None or self._used_by(namespace) + more <= amounts(quota["spec"]["hard"])

    def _set_status(self, body: Json, status: Json) -> None:
        if status != body["status"]:
            self.put(body | {"status": status})

    def _run_controllers(self) -> None:
        for pod in filter(is_terminating, self.all("pods")):
            self._end_if_due(pod)
        live = defaultdict(list)
        for pod in self.all("pods"):
            if not is_terminating(pod) and key_of(pod) in self._owners:
                live[self._owners[key_of(pod)]].append(pod)
        for deployment in self.all("deployments"):
            self._roll(deployment, live.pop(deployment["metadata"]["uid"], []))
        for job in self.all("jobs"):
            self._run_job(job, live.pop(job["metadata"]["uid"], []))
        for orphans in live.values():
            self._delete_some(orphans, len(orphans))
        self._schedule()
        self._start_pods()
        for quota in self.all("resourcequotas"):
            used = self._used_by(key_of(quota)[0])
            self._set_status(quota, {"used": {name: f"{used[name]}m" for name in quota["spec"]["hard"]}})

    def _create_some(self, parent: Json, template: Json, owner: Json, count: int) -> int:
        """Returns how many of them the quota allowed."""
        for made in range(count):
            if (pod := self.create_pod(*key_of(parent), template, owner)) is None:
                return made
            self._owners[key_of(pod)] = parent["metadata"]["uid"]
        return count

    def _delete_some(self, pods: list[Json], count: int) -> None:
        newest_first = pods[::-1]
        by_worth = sorted(newest_first, key=lambda pod: ("nodeName" in pod["spec"], is_ready(pod)))
        for pod in by_worth[: max(count, 0)]:
            self.delete_pod(pod)

    def _roll(self, deployment: Json, pods: list[Json]) -> None:
        """With the default surge and unavailability, which are a quarter each."""
        template, replicas = deployment["spec"]["template"], min(deployment["spec"]["replicas"], MAX_PODS_OF_A_WORKLOAD)
        revision = f"{zlib.crc32(json.dumps(template, sort_keys=True).encode()):x}"
        new = [pod for pod in pods if pod["metadata"]["labels"]["pod-template-hash"] == revision]
        old = [pod for pod in pods if pod["metadata"]["labels"]["pod-template-hash"] != revision]
        spare = len(old) + sum(map(is_ready, new)) - (replicas - replicas // 4)
        room = replicas + math.ceil(replicas / 4) - len(pods) + min(max(spare, 0), len(old))
        self._delete_some(old, spare)
        self._delete_some(new, len(new) - replicas)
        missing = max(min(replicas - len(new), room), 0)
        owner = {"kind": "ReplicaSet", "name": f"{key_of(deployment)[1]}-{revision}"}
        labelled = merged(template, {"metadata": {"labels": {"pod-template-hash": revision}}})
        refused = self._create_some(deployment, labelled, owner, missing) < missing
        failure = {"type": "ReplicaFailure", "status": "True", "reason": "FailedCreate", "message": "exceeded quota"}
        self._set_status(deployment, {"conditions": [failure] * refused})

    def _run_job(self, job: Json, pods: list[Json]) -> None:
        spec, status = job["spec"], job["status"]
        if spec["suspend"] or "conditions" in status:
            self._delete_some(pods, len(pods))
            return
        started = status.get("startTime", timestamp(self.now))
        if self.now - seconds_of(started) >= spec.get("activeDeadlineSeconds", JOB_SECONDS):
            for pod in pods:
                self.remove("pods", *key_of(pod))
            complete = {"type": "Complete", "status": "True", "lastTransitionTime": timestamp(self.now)}
            self._set_status(job, {"startTime": started, "succeeded": 1, "conditions": [complete]})
            return
        wanted = min(spec.get("parallelism", 1), MAX_PODS_OF_A_WORKLOAD)
        self._delete_some(pods, len(pods) - wanted)
        owner = {"kind": "Job", "name": key_of(job)[1]}
        made = self._create_some(job, spec["template"], owner, max(wanted - len(pods), 0))
        self._set_status(job, {"startTime": started, "active": min(len(pods), wanted) + made})

    def _schedule(self) -> None:
        """The highest priority first, each to the emptiest node that fits it, or else to one where it can preempt."""
        nodes = {key_of(node)[1]: node for node in self.all("nodes")}
        free = {name: amounts(node["status"]["allocatable"]) for name, node in nodes.items()}
        pending = []
        for pod in self.all("pods"):
            if "nodeName" in pod["spec"]:
                free[pod["spec"]["nodeName"]].subtract(requests_of(pod["spec"]))
            elif not (is_terminating(pod) or pod["spec"].get("schedulerName")):
                pending.append(pod)
        for pod in sorted(pending, key=lambda pod: -pod["spec"]["priority"]):
            size, labels = requests_of(pod["spec"]), pod["spec"].get("nodeSelector", {}).items()
            allowed = [name for name, node in nodes.items() if labels <= node["metadata"]["labels"].items()]
            if fitting := [name for name in allowed if size <= free[name]]:
                chosen = max(fitting, key=lambda name: free[name]["cpu"])
                pod["spec"] = pod["spec"] | {"nodeName": chosen}  # In place, since binding starts no new generation.
                self._set_status(pod, {"conditions": [self._condition("PodScheduled", True)]})
            else:
                chosen = next((name for name in allowed if self._preempts(pod, name, free[name])), None)
                verdict = condition_of(pod, "PodScheduled") or self._condition("PodScheduled", False)
                verdict = verdict | {"reason": "Unschedulable", "message": f"0/{len(nodes)} nodes are available."}
                self._set_status(pod, {"conditions": [verdict]} | ({"nominatedNodeName": chosen} if chosen else {}))
            if chosen:
                free[chosen].subtract(size)

    def _preempts(self, pod: Json, node: str, free: Counter[str]) -> bool:
        if not (priority := pod["spec"]["priority"]):
            return False
        lower = [p for p in self.all("pods") if p["spec"].get("nodeName") == node and p["spec"]["priority"] < priority]
        lower.sort(key=lambda victim: not is_terminating(victim))
        room = free.copy()
        for count, victim in enumerate(lower, 1):
            room.update(requests_of(victim["spec"]))
            if requests_of(pod["spec"]) <= room:
                for preempted in lower[:count]:
                    self.delete_pod(preempted)
                return True
        return False

    def _start_pods(self) -> None:
        for pod in self.all("pods"):
            bound = condition_of(pod, "PodScheduled")
            if bound.get("status") != "True" or is_ready(pod) or is_terminating(pod):
                continue
            works = pod["spec"]["containers"][0]["image"] != NEVER_READY_IMAGE
            if works and self.now - seconds_of(bound["lastTransitionTime"]) >= self.startup_seconds:
                self._set_status(pod, {"conditions": [bound, self._condition("Ready", True)]})

    def _condition(self, kind: str, holds: bool) -> Json:
        return {"type": kind, "status": str(holds), "lastTransitionTime": timestamp(self.now)}
