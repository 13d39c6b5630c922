"""Nodes of a test's own for the real scheduler, and a stand-in for a node autoscaler.

The nodes are only API objects. The test plays their kubelet between ticks, so no pod on them runs a process.
"""

import time
from collections import Counter
from contextlib import suppress

from apportion_loadgen.workloads import batch_container, condition_holds, workload
from apportion_models.units import parse_amount, timestamp
from support.api import NotFound
from support.specs import batch
from support.waiting import until

LABEL = "test.apportion.dev/team"
# No pod with this image turns Ready.
BROKEN_IMAGE = "apportion:broken"
# No pod with this finalizer ends.
KEEP_FINALIZER = "test.apportion.dev/keep"


def millicores(pod):
    return sum(parse_amount("cpu", c["resources"]["requests"]["cpu"]) for c in pod["spec"]["containers"])


class SmallNodes:
    """Only the team's pods may use them. Before each tick it waits until the cluster has nothing left to do."""

    def __init__(self, team):
        self._team, self._api = team, team.cluster.api
        self.cores = {}
        self.selector = {"matchLabels": {LABEL: team.name}}
        self.placement = {"nodeSelector": {LABEL: team.name}, "tolerations": [{"key": LABEL, "operator": "Exists"}]}
        self.controllers = []
        """Stand-ins for the controllers of custom kinds. Each says whether it had nothing to do."""
        self._added, self._priority_classes = 0, []
        team.operator.before_step.append(lambda _: self.settle())

    def add(self, *sizes):
        """Each size is a number of cores. Returns the name of the last node."""
        for cores in sizes:
            name, self._added = f"{self._team.name}-{self._added}", self._added + 1
            offered = {"memory": "64Gi", "pods": "110"} | self._offer(cores)
            labels = {LABEL: self._team.name, "kubernetes.io/hostname": name}
            node = {
                "metadata": {"name": name, "labels": labels},
                "spec": {"taints": [{"key": LABEL, "effect": "NoSchedule"}]},
            }
            node["status"] = {
                "allocatable": offered,
                "capacity": offered,
                "conditions": [{"type": "Ready", "status": "True"}],
            }
            self._api.text("/api/v1/nodes", method="POST", body=node, media_type="application/json")
            self.cores[name] = cores
        until(
            lambda: all(
                len(self._api.get(f"nodes/{name}")["spec"]["taints"]) == 1 for name in list(self.cores)[-len(sizes) :]
            )
        )
        return name

    def _offer(self, cores):
        return {"cpu": str(cores)}

    def _thousandths(self, pod):
        """Of the resource that sizes the nodes."""
        return millicores(pod)

    def remove(self, name):
        self._api.delete(f"nodes/{name}")
        del self.cores[name]

    def close(self):
        """No kubelet will end the team's pods, so that is done here."""
        for kind in ("deploy", "sts", "rs", "jobs"):
            self._api.delete(kind, self._team.name)
        for name in list(self.cores):
            self.remove(name)
        for name in self._priority_classes:
            self._api.delete(f"priorityclass/{name}")

        def emptied():
            for pod in (pods := self.pods()):
                with suppress(NotFound):
                    self._api.patch(
                        f"pods/{pod['metadata']['name']}", self._team.name, {"metadata": {"finalizers": None}}
                    )
            self._api.delete("pods", self._team.name, gracePeriodSeconds=0)
            return not pods

        until(emptied)

    def priority_class(self, value, **fields):
        name = f"{self._team.name}-{len(self._priority_classes)}"
        self._api.apply(
            [
                {
                    "apiVersion": "scheduling.k8s.io/v1",
                    "kind": "PriorityClass",
                    "metadata": {"name": name},
                    "value": value,
                    **fields,
                }
            ]
        )
        self._priority_classes.append(name)
        return name

    def manifest(self, name, replicas, cpu="1", kind="Deployment", **pod):
        manifest = workload(self._team.name, name, replicas, batch_container(), cpu=cpu, kind=kind)
        manifest["spec"]["template"]["spec"] |= self.placement | pod
        return manifest

    def workload(self, name, replicas, cpu="1", **pod):
        self._api.apply([self.manifest(name, replicas, cpu, **pod)])
        self.settle()

    def batch_app(self, name, replicas, worth, up_to=20, cpu="1", pod=None, **spec):
        """Each replica, up to `up_to`, is worth `worth` an hour."""
        self.workload(name, replicas, cpu, **(pod or {}))
        self._team.manage(name, batch((0, 0), (up_to, worth * up_to)), **spec)

    def pods(self, app=None):
        return self._team.items("pods", **({"labelSelector": f"app={app}"} if app else {}))

    def ready(self, app):
        return sum(condition_holds(pod, "Ready") for pod in self.pods(app))

    def pending(self, app=None):
        return [pod for pod in self.pods(app) if "nodeName" not in pod["spec"]]

    def report(self, pod, **status):
        path = f"/api/v1/namespaces/{self._team.name}/pods/{pod['metadata']['name']}/status"
        self._api.text(
            path, method="PATCH", body={"status": status}, media_type="application/strategic-merge-patch+json"
        )

    def settle(self):
        for name in self.cores:
            lease = {"renewTime": timestamp(time.time()).replace("Z", ".000000Z")}
            metadata = {"name": name, "namespace": "kube-node-lease"}
            self._api.apply(
                [{"apiVersion": "coordination.k8s.io/v1", "kind": "Lease", "metadata": metadata, "spec": lease}]
            )
        until(self._at_rest, context=self._team.describe, pause_seconds=0.02)

    def _at_rest(self):
        # In this order, since a controller that is seen to be done has made its changes further down.
        idle = [controller() for controller in self.controllers]
        owners = [found for kind in ("deploy", "rs", "sts") for found in self._team.items(kind)]
        pods = [pod for pod in self.pods() if pod["status"]["phase"] != "Failed"]
        idle += [self._run(pod) for pod in pods if pod["spec"].get("nodeName") in self.cores]
        return (
            all(idle)
            and all(_in_step(owner, owners, pods) for owner in owners)
            and not any(self._may_get_a_node(pod, pods) for pod in pods)
        )

    def _run(self, pod):
        """Does what the kubelet would. Returns whether there was nothing to do."""
        metadata = pod["metadata"]
        with suppress(NotFound):
            if "deletionTimestamp" in metadata and KEEP_FINALIZER not in metadata.get("finalizers", ()):
                self.report(pod, phase="Failed")
                self._api.delete(f"pods/{metadata['name']}", self._team.name, gracePeriodSeconds=0)
            elif pod["status"]["phase"] == "Pending":
                ready = str(pod["spec"]["containers"][0]["image"] != BROKEN_IMAGE)
                self.report(
                    pod,
                    phase="Running",
                    conditions=[{"type": "Ready", "status": ready, "lastTransitionTime": timestamp(time.time())}],
                )
            else:
                return True
        return False

    def _may_get_a_node(self, pod, pods):
        """The scheduler tries a pod again only after a pause, which takes real time."""
        spec = pod["spec"]
        if "nodeName" in spec or "deletionTimestamp" in pod["metadata"]:
            return False
        if not pod["status"].get("conditions") or "nominatedNodeName" in pod["status"]:
            return True
        used = Counter()
        for other in pods:
            if other["spec"]["priority"] >= spec["priority"] or spec["preemptionPolicy"] == "Never":
                used[other["spec"].get("nodeName")] += self._thousandths(other)
        only_size_matters = (
            spec["nodeSelector"] == self.placement["nodeSelector"] and not {"affinity", "resourceClaims"} & spec.keys()
        )
        return only_size_matters and any(
            used[name] + self._thousandths(pod) <= 1000 * cores for name, cores in self.cores.items()
        )


def _in_step(owner, owners, pods):
    """Whether the controller of a Deployment, a ReplicaSet or a StatefulSet has caught up with it."""
    metadata, spec, status = owner["metadata"], owner["spec"], owner["status"]

    def children(candidates):
        return [
            c for c in candidates if any(o["uid"] == metadata["uid"] for o in c["metadata"].get("ownerReferences", ()))
        ]

    if status.get("observedGeneration") != metadata["generation"]:
        return False
    if "strategy" in spec:
        sets = children(owners)
        ready = sum(found["status"].get("readyReplicas", 0) for found in sets)
        return (
            sum(found["spec"]["replicas"] for found in sets) >= spec["replicas"]
            and status.get("readyReplicas", 0) == ready
        )
    live = [pod for pod in children(pods) if "deletionTimestamp" not in pod["metadata"]]
    ready = sum(condition_holds(pod, "Ready") for pod in live)
    return len(live) == spec["replicas"] and status.get("readyReplicas", 0) == ready


class NodeAutoscaler:
    """Adds a node some ticks after it sees a Pending pod, and removes those of its nodes that are empty."""

    def __init__(self, team, nodes, cores, ticks):
        self._nodes, self._cores, self._ticks = nodes, cores, ticks
        self.called_by, self.rented, self.works = set(), [], True
        self._waited = 0
        team.operator.before_step.append(self._step)

    def _step(self, _):
        nodes, pending = self._nodes, self._nodes.pending()
        self.called_by |= {pod["metadata"]["labels"]["app"] for pod in pending}
        self._waited = self._waited + 1 if pending and self.works else 0
        if self._waited > self._ticks:
            self._waited, needed = 0, -(-sum(map(millicores, pending)) // (1000 * self._cores))
            self.rented += [nodes.add(self._cores) for _ in range(needed)]
            nodes.settle()
        for name in set(self.rented) - {pod["spec"].get("nodeName") for pod in nodes.pods()}:
            nodes.remove(name)
            self.rented.remove(name)
