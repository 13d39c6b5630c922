"""Stand-ins for LeaderWorkerSet and Argo Rollouts: their scale subresources, and the chains of owners that they make.

Kubernetes' own controllers make the pods, from the StatefulSets and ReplicaSets that these create.
"""

import json
from contextlib import suppress

from apportion_controller.kube.cache import api_path
from apportion_loadgen.workloads import condition_holds
from support.api import NotFound
from support.specs import batch
from support.waiting import until


def definition(api_version, kind, **subresources):
    """A CRD that takes any fields."""
    (group, version), plural = api_version.split("/"), f"{kind.lower()}s"
    served = {"name": version, "served": True, "storage": True, "subresources": subresources}
    served["schema"] = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": f"{plural}.{group}"},
        "spec": {
            "group": group,
            "scope": "Namespaced",
            "names": {"kind": kind, "plural": plural},
            "versions": [served],
        },
    }


def install_scaled_objects(cluster):
    """KEDA's CRD, with no KEDA behind it."""
    cluster.apply([definition("keda.sh/v1alpha1", "ScaledObject")])
    cluster.kubectl("wait", "--for=condition=Established", "crd/scaledobjects.keda.sh")


class CustomKind:
    """One resource of a kind with a scale subresource. Its `reconcile` runs while the nodes settle."""

    api_version = kind = selector_field = ""

    def __init__(self, team, nodes, name, replicas, pod_size="1"):
        self._pod_size = pod_size
        self._team, self._nodes, self._api, self.name = team, nodes, team.cluster.api, name
        group, plural = self.api_version.partition("/")[0], f"{self.kind.lower()}s"
        self._path = api_path(self.api_version, plural, team.name, name)
        scale = {"specReplicasPath": ".spec.replicas", "statusReplicasPath": ".status.replicas"}
        scale["labelSelectorPath"] = f".status.{self.selector_field}"
        team.cluster.apply([definition(self.api_version, self.kind, status={}, scale=scale)])
        body = {"apiVersion": self.api_version, "kind": self.kind, "metadata": {"name": name, "namespace": team.name}}
        until(lambda: team.cluster.apply([body | {"spec": {"replicas": replicas}}]) or True)
        self._publish_selector()
        team.operator.install(f"scaleTargets[0].apiGroup={group}", f"scaleTargets[0].resource={plural}")
        nodes.controllers.append(self.reconcile)

    def _publish_selector(self):
        status = {"status": {self.selector_field: self.selector}}
        self._api.text(f"{self._path}/status", method="PATCH", body=status, media_type="application/merge-patch+json")

    @property
    def reference(self):
        return {"apiVersion": self.api_version, "kind": self.kind, "name": self.name}

    def manage(self, worth, **spec):
        self._team.manage(self.name, batch((0, 0), (20, 20 * worth)), scaleTargetRef=self.reference, **spec)

    @property
    def body(self):
        return json.loads(self._api.text(self._path))

    @property
    def replicas(self):
        return self.body["spec"]["replicas"]

    def _own(self, owner, kind, name, replicas, labels):
        """Make or update a workload of `owner`'s. Returns whether it was as it should be."""
        with suppress(NotFound):
            if self._team.replicas(name, {"StatefulSet": "sts", "ReplicaSet": "rs"}[kind]) == replicas:
                return True
        manifest, labels = self._nodes.manifest(name, replicas, self._pod_size, kind), {"app": self.name, **labels}
        manifest["spec"]["selector"], manifest["spec"]["template"]["metadata"] = (
            {"matchLabels": labels},
            {"labels": labels},
        )
        reference = {key: owner[key] for key in ("apiVersion", "kind")} | {
            key: owner["metadata"][key] for key in ("name", "uid")
        }
        manifest["metadata"]["ownerReferences"] = [reference | {"controller": True}]
        self._api.apply([manifest])
        return False


class LeaderWorkerSet(CustomKind):
    """It owns a StatefulSet of leaders. Each leader pod owns one of workers, which the selector leaves out."""

    api_version, kind, selector_field = "leaderworkerset.x-k8s.io/v1", "LeaderWorkerSet", "hpaPodSelector"
    selector = "leaderworkerset.sigs.k8s.io/worker-index=0"
    WORKERS = 3

    def reconcile(self):
        body = self.body
        idle = [self._own(body, "StatefulSet", self.name, body["spec"]["replicas"], dict([self.selector.split("=")]))]
        leaders = {pod["metadata"]["name"]: pod for pod in self._team.items("pods", labelSelector=self.selector)}
        for name, leader in leaders.items():
            idle.append(
                self._own(
                    leader | {"apiVersion": "v1", "kind": "Pod"}, "StatefulSet", name, self.WORKERS, {"group": name}
                )
            )
        # The garbage collector removes the workers of a leader that has gone.
        groups = {pod["metadata"]["labels"].get("group") for pod in self._nodes.pods(self.name)} - {None}
        return all(idle) and len(leaders) == body["spec"]["replicas"] and groups == leaders.keys()


class LeaderAndWorker(LeaderWorkerSet):
    """Groups of two pods, which may take time to start and to end."""

    WORKERS = 1
    leader_first = False
    """As with the startupPolicy LeaderReady, a worker is made only once its leader is Ready."""

    def reconcile(self):
        body, team = self.body, self._team
        idle = [self._own(body, "StatefulSet", self.name, body["spec"]["replicas"], dict([self.selector.split("=")]))]
        leaders = {pod["metadata"]["name"]: pod for pod in team.items("pods", labelSelector=self.selector)}
        for name, leader in leaders.items():
            if "deletionTimestamp" not in leader["metadata"] and (
                condition_holds(leader, "Ready") or not self.leader_first
            ):
                owner = leader | {"apiVersion": "v1", "kind": "Pod"}
                idle.append(self._own(owner, "StatefulSet", name, self.WORKERS, {"group": name}))
        # The garbage collector deletes a worker only once its leader has gone.
        staying = (pod["metadata"] for pod in self._nodes.pods(self.name) if "deletionTimestamp" not in pod["metadata"])
        return all(idle) and {pod["labels"].get("group") for pod in staying} <= {None, *leaders}


class BlueGreenRollout(CustomKind):
    """It owns a ReplicaSet for each revision. The selector picks only the active one, and leaves out the preview."""

    api_version, kind, selector_field = "argoproj.io/v1alpha1", "Rollout", "selector"
    selector = "rollouts-pod-template-hash=blue"
    previewing = False

    def reconcile(self):
        body = self.body
        counts = {"blue": body["spec"]["replicas"], "green": body["spec"]["replicas"] * self.previewing}
        idle = [
            self._own(body, "ReplicaSet", f"{self.name}-{colour}", count, {"rollouts-pod-template-hash": colour})
            for colour, count in counts.items()
        ]
        return all(idle)
