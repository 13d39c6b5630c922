"""Nodes with GPUs for a stepped test, on which pods take minutes of virtual time to start and to end."""

from collections import Counter

from apportion_loadgen.workloads import GPU
from apportion_models.units import seconds_of, timestamp
from support.small_nodes import SmallNodes
from support.specs import batch
from support.stepped import INTERVAL_SECONDS

PRICE_PER_GPU_HOUR = 2
DEVICE_CLASS = "gpu.nvidia.com"
_DRA = {"apiVersion": "resource.k8s.io/v1"}


class GpuNodes(SmallNodes):
    """The size of a node or of a pod is its number of GPUs. What runs before the first tick has long been Ready."""

    def __init__(self, team):
        super().__init__(team)
        self.startup_seconds = self.ending_seconds = 0
        self.claimed = False
        """Whether GPUs are offered and asked for through dynamic resource allocation."""
        self.started, self.cancelled = Counter(), Counter()
        """By app: the pods that were made after the first tick, and those that were deleted before they were Ready."""
        self._starts, self._ends = {}, {}
        # A pod is stamped with the real time at which it was made, and must have turned Ready in the virtual past.
        team.operator.now = self._began = team.operator.now + 7200

    def pool(self, gpus=None):
        """Without a number, it selects the nodes."""
        size = {"capacity": {GPU: str(gpus)}} if gpus else {"nodeSelector": self.selector}
        self._team.pool(None, pricePerHour={GPU: PRICE_PER_GPU_HOUR}, **size)

    def add(self, *sizes):
        for gpus in sizes:
            name = super().add(gpus)
            if self.claimed:
                self._publish_devices(name, gpus)
        return name

    def resize(self, name, gpus):
        status = {"status": {"allocatable": self._offer(gpus), "capacity": self._offer(gpus)}}
        self._api.text(
            f"/api/v1/nodes/{name}/status", method="PATCH", body=status, media_type="application/merge-patch+json"
        )
        self.cores[name] = gpus

    def _offer(self, gpus):
        return {"cpu": "64"} | ({} if self.claimed else {GPU: str(gpus)})

    def _publish_devices(self, node, gpus):
        devices = {"driver": DEVICE_CLASS, "nodeName": node, "devices": [{"name": f"gpu-{n}"} for n in range(gpus)]}
        devices["pool"] = {"name": node, "generation": 1, "resourceSliceCount": 1}
        self._api.apply(
            [
                _DRA | {"kind": "DeviceClass", "metadata": {"name": DEVICE_CLASS}, "spec": {}},
                _DRA | {"kind": "ResourceSlice", "metadata": {"name": node}, "spec": devices},
            ]
        )

    def _thousandths(self, pod):
        return 1000 * int(pod["spec"]["containers"][0]["resources"].get("limits", {}).get(GPU, 0))

    def manifest(self, name, replicas, gpus, kind="Deployment", **pod):
        pod["terminationGracePeriodSeconds"] = self.ending_seconds + 30
        manifest = super().manifest(name, replicas, "1", kind, **pod)
        spec = manifest["spec"]["template"]["spec"]
        if self.claimed:
            request = {"name": "gpus", "exactly": {"deviceClassName": DEVICE_CLASS, "count": gpus}}
            metadata = {"name": name, "namespace": self._team.name}
            template = {"metadata": metadata, "spec": {"spec": {"devices": {"requests": [request]}}}}
            self._api.apply([_DRA | {"kind": "ResourceClaimTemplate"} | template])
            spec["resourceClaims"] = [{"name": "gpus", "resourceClaimTemplateName": name}]
        else:
            spec["containers"][0]["resources"]["limits"] = {GPU: str(gpus)}
        return manifest

    def worth(self, name, per_replica, up_to):
        """Give an app a batch curve, for a test of the guards that no policy should have a part in."""
        self._team.sla(name, batch((0, 0), (up_to, per_replica * up_to)))

    def minutes(self, minutes):
        self._team.ticks(round(60 * minutes / INTERVAL_SECONDS))

    def within(self, minutes, probe):
        """Step until the probe holds, which it must within this much virtual time."""
        for _ in range(round(60 * minutes / INTERVAL_SECONDS)):
            self._team.ticks(1)
            if probe():
                return
        raise AssertionError(f"still not true after {minutes} virtual minutes\n{self._team.describe()}")

    def _run(self, pod):
        if "deletionTimestamp" in pod["metadata"]:
            return self._drains(pod) or super()._run(pod)
        return pod["status"]["phase"] != "Pending" or self._loads(pod)

    def _drains(self, pod):
        metadata, now, starting = pod["metadata"], self._team.operator.now, pod["status"]["phase"] == "Pending"
        if metadata["uid"] not in self._ends:
            self._ends[metadata["uid"]] = now + self.ending_seconds * (not starting)
            self.cancelled[metadata["labels"]["app"]] += starting
            self.report(pod, conditions=[{"type": "Ready", "status": "False"}])
        return now < self._ends[metadata["uid"]]

    def _loads(self, pod):
        metadata, now = pod["metadata"], self._team.operator.now
        if metadata["uid"] not in self._starts:
            self._starts[metadata["uid"]] = now + self.startup_seconds * (now > self._began), self.startup_seconds
            self.started[metadata["labels"]["app"]] += now > self._began
        ready_at, took_seconds = self._starts[metadata["uid"]]
        if now >= ready_at:
            stamp = timestamp(seconds_of(metadata["creationTimestamp"]) + took_seconds)
            ready = {"type": "Ready", "status": "True", "lastTransitionTime": stamp}
            self.report(pod, phase="Running", conditions=[ready])
        return now < ready_at
