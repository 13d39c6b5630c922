"""A namespace and a pool of the same name, for one test."""

import json

from apportion_loadgen.workloads import batch_container, sample_job, web_container, workload
from support.cluster import restricted_namespace
from support.specs import batch, resource
from support.waiting import until

# Small enough for any kind node. At this price a pod costs 0.04 an hour.
POD_MILLICORES = 10
OBJECTIVE = {"percentile": 95, "objective": {"latency": "500ms", "penaltyPerHour": 10}}
FAST = {"interval": "1s", "window": "2s"}
# Traffic needs several scrapes in a window.
STEADY = {"interval": "2s", "window": "6s"}


class Team:
    def __init__(self, cluster, name, **labels):
        self.cluster, self.name = cluster, name
        cluster.apply([restricted_namespace(name, **labels)])

    def kubectl(self, *arguments):
        return self.cluster.kubectl("-n", self.name, *arguments)

    def get(self, *arguments):
        return self.cluster.get("-n", self.name, *arguments)

    def patch(self, target, **spec):
        self.kubectl("patch", target, "--type=merge", "-p", json.dumps({"spec": spec}))

    def pool(self, pods, timing=FAST, name=None, url=None, **spec):
        prometheus = {"url": url or self.cluster.prometheus_url, "window": timing["window"]}
        defaults = {
            "capacity": {"cpu": f"{pods * POD_MILLICORES}m"} if pods else None,
            "pricePerHour": {"cpu": 4},
            "interval": timing["interval"],
            "prometheus": prometheus,
        }
        self.cluster.apply([resource("CapacityPool", name or self.name, defaults | spec)])

    def workload(self, name, replicas, container=None, **options):
        options.setdefault("cpu", f"{POD_MILLICORES}m")
        self.cluster.apply([workload(self.name, name, replicas, container or batch_container(), **options)])

    def curve(self, name, spec):
        self.cluster.apply([resource("SLACurve", name, spec, self.name)])

    def manage(self, name, curve=None, kind="Deployment", **spec):
        if curve:
            self.curve(name, curve)
        defaults = {
            "poolRef": {"name": self.name},
            "slaRef": {"name": name},
            "scaleTargetRef": {"kind": kind, "name": name},
            "mode": "Active",
            "maxReplicas": 20,
        }
        self.cluster.apply([resource("ManagedApp", name, defaults | spec, self.name)])

    def batch_app(self, name, replicas, worth=1.0, up_to=20, kind="Deployment", container=None, **spec):
        self.workload(name, replicas, container, kind=kind)
        self.manage(name, batch((0, 0), (up_to, worth * up_to)), kind, **spec)

    def web_app(self, name, replicas, options=(), curve=OBJECTIVE, **spec):
        """Each pod serves 25 requests/s at most."""
        self.workload(name, replicas, web_container(options))
        metrics = {
            "histogram": "http_request_duration_seconds",
            "matchLabels": {"app": name},
            "failures": {"label": "code", "regex": "5.."},
        }
        self.manage(name, curve, **{"metrics": metrics} | spec)

    def traffic(self, app, *options, name=None):
        """Load from a pod inside the cluster, where pods can be reached on kind too."""
        name = name or f"{app}-traffic"
        command = [
            "python",
            "-m",
            "apportion_loadgen",
            f"--namespace={self.name}",
            f"--pods=app={app}",
            "--duration=1h",
        ]
        sender = workload(self.name, name, 1, {"command": [*command, *options]}, cpu="1m")
        sender["spec"]["template"]["spec"]["automountServiceAccountToken"] = True
        self.kubectl("create", "rolebinding", name, "--clusterrole=view", f"--serviceaccount={self.name}:default")
        self.cluster.apply([sender])

    def site(self, name, nodes, **spec):
        defaults = {"poolRef": {"name": self.name}, "nodeLabels": {"pool": nodes}}
        self.cluster.apply([resource("PlacementSite", name, defaults | spec)])

    def job(self, name, seconds=600, slowdowns=None, **pod):
        """A manifest, which is yet to be applied."""
        job = sample_job(self.name, name, self.name, "test", seconds, slowdowns)
        job["spec"]["template"]["spec"] |= pod
        return job

    def placements(self):
        """Each Job's site, or None."""
        found = [job["metadata"] for job in self.get("jobs")["items"]]
        return {job["name"]: job.get("annotations", {}).get("apportion.dev/site") for job in found}

    def wait_for_event(self, job, reason):
        """Returns its message."""
        selector = f"--field-selector=involvedObject.name={job},reason={reason}"
        return self.until(lambda: self.get("events", selector)["items"])[-1]["message"]

    def until(self, probe, context=None):
        return until(
            probe, context=context or (lambda: self.kubectl("get", "apportion,jobs,pods,events", "-o", "wide"))
        )

    def ticks(self, count, pool=None):
        """Wait until the operator has decided this many more times."""

        def done():
            return self.cluster.metric("apportion_tick_duration_seconds_count", pool=pool or self.name)

        goal = done() + count
        self.until(lambda: done() >= goal)

    def replicas(self, name, kind="deploy"):
        return self.get(f"{kind}/{name}")["spec"]["replicas"]

    def ready(self, name, kind="deploy"):
        return self.get(f"{kind}/{name}")["status"].get("readyReplicas", 0)

    def status(self, name, kind="mapp"):
        return self.get(f"{kind}/{name}")["status"]

    def condition(self, name, condition_type="Ready", kind="mapp"):
        return next((c for c in self.status(name, kind).get("conditions", ()) if c["type"] == condition_type), {})

    def wait_for_reason(self, name, reason, condition_type="Ready", kind="mapp"):
        """Returns the condition's message."""
        found = self.until(lambda: (c := self.condition(name, condition_type, kind)).get("reason") == reason and c)
        return found["message"]

    def events(self, name, *reasons):
        found = self.get("events", f"--field-selector=involvedObject.kind=ManagedApp,involvedObject.name={name}")[
            "items"
        ]
        found.sort(key=lambda event: int(event["metadata"]["resourceVersion"]))
        return [event for event in found if not reasons or event["reason"] in reasons]

    def scalings(self, name):
        return self.events(name, "ScaledUp", "ScaledDown")
