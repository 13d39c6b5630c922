"""A namespace and a pool of the same name, for one test."""

import base64
import secrets
from collections import Counter
from contextlib import suppress

from apportion_loadgen.workloads import batch_container, condition_holds, sample_job, web_container, workload
from support.api import NotFound
from support.cluster import restricted_namespace
from support.history import History
from support.specs import batch, resource
from support.waiting import until

# Small enough for any kind node. At this price a pod costs 0.04 an hour.
POD_MILLICORES = 10
OBJECTIVE = {"percentile": 95, "objective": {"latency": "500ms", "penaltyPerHour": 10}}
# The penalty pays for no replica. Use it from the start, since hysteresis remembers what replicas were worth.
WORTHLESS = OBJECTIVE | {"objective": {"latency": "500ms", "penaltyPerHour": 0.001}}
FAST = {"interval": "1s", "window": "2s"}
# Traffic needs several scrapes in a window.
STEADY = {"interval": "2s", "window": "6s"}


class Team:
    def __init__(self, cluster, operator, name=None, prometheus_url=None, timing=FAST, **labels):
        """`operator` is an InstalledOperator or a SteppedOperator. `timing` is the default for its pools."""
        self.cluster, self.operator, self.name = cluster, operator, name or f"team-{secrets.token_hex(3)}"
        self.prometheus_url, self._timing = prometheus_url or cluster.prometheus_url, timing
        cluster.apply([restricted_namespace(self.name, **labels)])
        until(lambda: self.get("sa/default"))  # Pods are refused without it.

    def kubectl(self, *arguments):
        return self.cluster.kubectl("-n", self.name, *arguments)

    def get(self, target):
        return self.cluster.api.get(target, self.name)

    def items(self, kind, **query):
        return self.cluster.api.items(kind, self.name, **query)

    def patch(self, target, **spec):
        self.cluster.api.patch(target, self.name, {"spec": spec})

    def pool(self, pods, timing=None, name=None, **spec):
        timing = timing or self._timing
        prometheus = {"url": self.prometheus_url, "window": timing["window"]}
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

    def sla(self, name, spec):
        self.cluster.apply([resource("SLACurve", name, spec, self.name)])

    def manage(self, name, sla=None, kind="Deployment", **spec):
        if sla:
            self.sla(name, sla)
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

    def web_app(self, name, replicas, options=(), sla=OBJECTIVE, **spec):
        """Each pod serves 25 requests/s at most."""
        self.workload(name, replicas, web_container(options))
        self._manage_by_histogram(name, sla, spec)

    def simulated_app(self, name, replicas, sla=OBJECTIVE, **spec):
        """Its pods do nothing, and a SimulatedTraffic reports for them."""
        self.workload(name, replicas)
        self._manage_by_histogram(name, sla, {"startupTime": "15s"} | spec)

    def _manage_by_histogram(self, name, sla, spec):
        metrics = {
            "histogram": "http_request_duration_seconds",
            "matchLabels": {"app": name},
            "failures": {"label": "code", "regex": "5.."},
        }
        self.manage(name, sla, **{"metrics": metrics} | spec)

    def traffic(self, app, *options, name=None, files=None):
        """Load from a pod inside the cluster, where pods can be reached on kind too. It finds `files` in /files."""
        name = name or f"{app}-traffic"
        command = [
            "python",
            "-m",
            "apportion_loadgen",
            f"--namespace={self.name}",
            f"--pods=app={app}",
            "--duration=1h",
        ]
        # A real node shares CPU by request, and a sender that is starved of it sends in bursts.
        sender = workload(self.name, name, 1, {"command": [*command, *options]}, cpu="200m")
        sender["spec"]["template"]["spec"]["automountServiceAccountToken"] = True
        if files:
            self.mount(sender, "/files", files)
        self.kubectl("create", "rolebinding", name, "--clusterrole=view", f"--serviceaccount={self.name}:default")
        self.cluster.apply([sender])

    def mount(self, manifest, path, files):
        """Give a workload's first container a folder of files, which are bytes by name. Together they may be 1 MiB."""
        name, pod = manifest["metadata"]["name"], manifest["spec"]["template"]["spec"]
        data = {file: base64.b64encode(content).decode() for file, content in files.items()}
        metadata = {"name": name, "namespace": self.name}
        self.cluster.apply([{"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "binaryData": data}])
        pod["volumes"] = [{"name": "files", "configMap": {"name": name}}]
        pod["containers"][0]["volumeMounts"] = [{"name": "files", "mountPath": path}]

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
        found = [job["metadata"] for job in self.items("jobs")]
        return {job["name"]: job.get("annotations", {}).get("apportion.dev/site") for job in found}

    def wait_for_event(self, job, reason):
        """Returns its message."""
        selector = f"involvedObject.name={job},reason={reason}"
        return self.until(lambda: self.items("events", fieldSelector=selector))[-1]["message"]

    def until(self, probe, context=None):
        """A stepped operator is stepped meanwhile."""
        return self.operator.until(probe, context or self.describe)

    def describe(self):
        return self.kubectl("get", "apportion,deploy,jobs,pods,events", "-o", "wide")

    def ticks(self, count, pool=None):
        self.operator.ticks(count, pool or self.name)

    def wait_for_pods(self):
        """Until each Deployment has just its count of pods, all Ready. It never steps the operator."""

        def settled():
            wanted = Counter({found["metadata"]["name"]: found["spec"]["replicas"] for found in self.items("deploy")})
            pods = self.items("pods")
            ready = all(condition_holds(pod, "Ready") and "deletionTimestamp" not in pod["metadata"] for pod in pods)
            return ready and Counter(pod["metadata"]["labels"]["app"] for pod in pods) == wanted

        until(settled, context=self.describe, pause_seconds=0.05)

    def history(self, *kinds):
        return History(self.cluster.api, self.name, *kinds)

    def transitions(self, app=None):
        return [row for row in self.operator.rows("transitions", self.name) if app in (None, row["app"])]

    def wait_for_transitions(self, count):
        """Until the operator has logged this many more of the pool's rows."""

        def logged():
            return self.operator.metric("apportion_transitions_total", pool=self.name, outcome="logged")

        goal = logged() + count
        self.until(lambda: logged() >= goal)

    def routed_jobs(self):
        return {row["job"]: row for row in self.operator.rows("jobs", self.name)}

    def replicas(self, name, kind="deploy"):
        return self.get(f"{kind}/{name}")["spec"]["replicas"]

    def ready(self, name, kind="deploy"):
        return self.get(f"{kind}/{name}")["status"].get("readyReplicas", 0)

    def status(self, name, kind="mapp"):
        return self.get(f"{kind}/{name}")["status"]

    def condition(self, name, condition_type="Ready", kind="mapp"):
        return condition_of(self.get(f"{kind}/{name}"), condition_type)

    def wait_for_reason(self, name, reason, condition_type="Ready", kind="mapp"):
        """Returns the condition's message."""
        found = self.until(lambda: (c := self.condition(name, condition_type, kind)).get("reason") == reason and c)
        return found["message"]

    def events(self, name, *reasons):
        found = self.items("events", fieldSelector=f"involvedObject.kind=ManagedApp,involvedObject.name={name}")
        found.sort(key=lambda event: int(event["metadata"]["resourceVersion"]))
        return [event for event in found if not reasons or event["reason"] in reasons]

    def scalings(self, name):
        return self.events(name, "ScaledUp", "ScaledDown")

    def remove(self):
        for kind in ("mapp", "deploy", "sts", "rs", "jobs"):
            self.cluster.api.delete(kind, self.name)
        with suppress(NotFound):  # The test may have deleted it.
            self.cluster.api.delete(f"namespace/{self.name}")

    def wait_until_removed(self):
        """Its pods must take nothing from the next test."""
        until(lambda: not self.items("pods"), context=self.describe)


def condition_of(body, condition_type="Ready"):
    return next((c for c in body.get("status", {}).get("conditions", ()) if c["type"] == condition_type), {})
