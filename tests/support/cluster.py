"""The one fixture behind every end-to-end test. Only the two subclasses know which cluster it is."""

import json
from pathlib import Path

from prometheus_client.parser import text_string_to_metric_families

from apportion_loadgen.cluster.kubectl import Kubectl
from apportion_loadgen.cluster.tools import cluster_tools
from support.command import apportion
from support.waiting import until

ROOT = Path(__file__).parents[2]
CHART = ROOT / "charts" / "apportion"
SYSTEM = "apportion-system"
_FETCH = (
    "import os, sys, urllib.request as u;"
    "print(u.urlopen(f\"http://{os.environ['POD_IP']}:8080{sys.argv[1]}\").read().decode())"
)


def restricted_namespace(name, **labels):
    labels["pod-security.kubernetes.io/enforce"] = "restricted"
    return {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name, "labels": labels}}


class Cluster:
    def __init__(self, client):
        self.kubeconfig = client.kubeconfig
        self.kubectl, self.apply, self.helm = client.kubectl, client.apply, client.helm

    def get(self, *arguments):
        return json.loads(self.kubectl("get", *arguments, "-o", "json"))

    def apportion(self, *arguments, code=0):
        return apportion(*arguments, f"--kubeconfig={self.kubeconfig}", code=code)

    def install(self, *values):
        """Install or upgrade the release, and wait for the operator to be ready."""
        self.apply([restricted_namespace(SYSTEM)])
        settings = [f"--set={value}" for value in ("image.tag=dev", *values)]
        return self.helm("upgrade", "--install", "apportion", CHART, "-n", SYSTEM, "--wait", "--timeout=3m", *settings)

    def uninstall(self):
        self.helm("uninstall", "apportion", "-n", SYSTEM, "--wait")
        until(lambda: not self.get("pods", "-n", SYSTEM)["items"])

    def restart_operator(self):
        self.kubectl("-n", SYSTEM, "rollout", "restart", "deploy/apportion")
        self.kubectl("-n", SYSTEM, "rollout", "status", "deploy/apportion")

    def kill_operator(self):
        """With no chance to finish anything. Returns once its successor is ready."""
        doomed = self.operator_pod()
        self.kubectl("-n", SYSTEM, "delete", "pod", doomed, "--force", "--grace-period=0")
        until(lambda: any(pod["metadata"]["name"] != doomed for pod in self.get("pods", "-n", SYSTEM)["items"]))
        self.kubectl("-n", SYSTEM, "wait", "--for=condition=Ready", "pod", "--all", "--timeout=120s")

    def operator_pod(self):
        """The oldest that is running."""
        pods = self.get("pods", "-n", SYSTEM, "-l", "app.kubernetes.io/name=apportion")["items"]
        live = [pod["metadata"] for pod in pods if "deletionTimestamp" not in pod["metadata"]]
        return min(live, key=lambda pod: pod["creationTimestamp"])["name"]

    def operator_log(self):
        return self.logs(SYSTEM, self.operator_pod())

    def operator_page(self, path, pod=None):
        return self.exec(SYSTEM, pod or self.operator_pod(), "python", "-c", _FETCH, path)

    def metric(self, name, **labels):
        """The sum of the operator's own samples that have these labels."""
        families = text_string_to_metric_families(self.operator_page("/metrics"))
        samples = [sample for family in families for sample in family.samples if sample.name == name]
        return sum(sample.value for sample in samples if labels.items() <= sample.labels.items())

    def transitions(self, *filters):
        exported = self.exec(SYSTEM, self.operator_pod(), "apportion", "export", "--json", *filters)
        return json.loads(exported)["transitions"]

    def routed_jobs(self, *filters):
        exported = self.exec(SYSTEM, self.operator_pod(), "apportion", "export", "--jobs", "--json", *filters)
        return json.loads(exported)["jobs"]


class Local(Cluster):
    def __init__(self, local):
        super().__init__(local)
        self.prometheus_url = local.prometheus.url
        self.exec, self.logs = local.exec, local.logs
        self.stop_prometheus, self.start_prometheus = local.prometheus.stop, local.prometheus.start


class Kind(Cluster):
    prometheus_url = "http://prometheus.monitoring:9090"

    def __init__(self, kubeconfig, folder):
        super().__init__(Kubectl(cluster_tools(print), Path(kubeconfig), folder))
        self.kubectl("apply", "-f", ROOT / "tests" / "kind" / "prometheus.yaml")
        self.start_prometheus()

    def exec(self, namespace, pod, *command, container=None):
        return self.kubectl("-n", namespace, "exec", pod, f"--container={container or ''}", "--", *command)

    def logs(self, namespace, pod, container=None):
        return self.kubectl("-n", namespace, "logs", pod, f"--container={container or ''}")

    def stop_prometheus(self):
        self.kubectl("-n", "monitoring", "scale", "deploy/prometheus", "--replicas=0")
        until(lambda: not self.get("pods", "-n", "monitoring")["items"])

    def start_prometheus(self):
        self.kubectl("-n", "monitoring", "scale", "deploy/prometheus", "--replicas=1")
        self.kubectl("-n", "monitoring", "rollout", "status", "deploy/prometheus", "--timeout=4m")
