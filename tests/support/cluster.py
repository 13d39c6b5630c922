"""A cluster to test on. Only the two subclasses know which one it is."""

import json
import shutil
import socket
from contextlib import closing
from pathlib import Path

from apportion.commands.export import job_record, transition_record
from apportion_controller.store.log import Store
from apportion_loadgen.cluster.containers import ENVIRONMENT_FILE, image_code
from apportion_loadgen.cluster.controlplane import direct_session
from apportion_loadgen.cluster.kubectl import Kubectl
from apportion_loadgen.cluster.local import NODES
from apportion_loadgen.cluster.pods import pod_folder
from apportion_loadgen.cluster.tools import cluster_tools
from apportion_models.specs import GROUP
from apportion_models.specs.crds import KINDS
from support.api import Api, NotFound, path_of
from support.command import apportion
from support.waiting import until

ROOT = Path(__file__).parents[2]
CHART = ROOT / "charts" / "apportion"
SYSTEM = "apportion-system"
OPERATOR_PORT = 8080


def restricted_namespace(name, **labels):
    labels["pod-security.kubernetes.io/enforce"] = "restricted"
    return {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name, "labels": labels}}


def exported(store, log, pool):
    """A pool's rows of the log "transitions" or "jobs", as `apportion export --json` gives them."""
    if log == "jobs":
        return [job_record(row) for row in store.jobs.read(pool=pool)]
    return [transition_record(row) for row in store.read(pool=pool)]


def install_crds(client):
    client.kubectl("apply", "--server-side", "--force-conflicts", "-f", ROOT / "crds")
    # Listing them also renews kubectl's cache, without which `kubectl get apportion` is an unknown type.
    listing = ["api-resources", f"--api-group={GROUP}", "--output=name"]
    until(lambda: len(client.kubectl(*listing).split()) == len(KINDS))


class Cluster:
    def __init__(self, client):
        self.kubeconfig, self.api = client.kubeconfig, Api(client.kubeconfig)
        self.kubectl, self.apply, self.helm = client.kubectl, self.api.apply, client.helm

    def apportion(self, *arguments, code=0):
        return apportion(*arguments, f"--kubeconfig={self.kubeconfig}", code=code)

    def kill_operator(self, pod):
        self.api.delete(f"pods/{pod}", SYSTEM, gracePeriodSeconds=0)

    def node_in(self, pool):
        return self.api.items("nodes", labelSelector=f"pool={pool}")[0]["metadata"]["name"]


class Local(Cluster):
    """The real control plane on loopback, with pods as processes."""

    def __init__(self, local):
        super().__init__(local)
        self.prometheus_url, self._folder = local.prometheus.url, local.folder
        self.exec, self.logs, self.scraping = local.exec, local.logs, local.prometheus.scraping
        self.stop_prometheus, self.start_prometheus = local.prometheus.stop, local.prometheus.start

    def kill_operator(self, pod):
        """Returns once its process is gone, which is a moment after its pod."""
        address = self._address_of(pod)
        super().kill_operator(pod)

        def gone():
            with socket.socket() as probe:
                return probe.connect_ex((address, OPERATOR_PORT)) != 0

        until(gone)

    def provide_image(self, image, source):
        """Pods of this image will run the code of the checkout `source`, with the libraries that are installed."""
        for root in ("cli", "controller", "loadgen", "models"):
            shutil.copytree(source / root, image_code(self._folder, image), dirs_exist_ok=True)

    def _address_of(self, pod):
        return self.api.get(f"pods/{pod}", SYSTEM)["status"]["podIP"]

    def operator_page(self, pod, path):
        with direct_session() as session:
            return session.get(f"http://{self._address_of(pod)}:{OPERATOR_PORT}{path}", timeout=30).text

    def operator_rows(self, pod, log, pool):
        environment = json.loads((pod_folder(self._folder, SYSTEM, pod) / ENVIRONMENT_FILE).read_text())
        with closing(Store(environment["APPORTION_STORE"], create=False)) as store:
            return exported(store, log, pool)


class Given(Cluster):
    """Any cluster with real nodes, named by a kubeconfig."""

    prometheus_url = "http://prometheus.monitoring:9090"

    def __init__(self, kubeconfig, folder):
        super().__init__(Kubectl(cluster_tools(print), Path(kubeconfig), folder))

    def unfit(self):
        """Why the tests must not run here, or None."""
        if self.api.items("deploy", labelSelector="app.kubernetes.io/name=apportion") or self._has_resources():
            return "It has Apportion or its resources, which the tests would delete."
        for labels in NODES.values():
            if not self.api.items("nodes", labelSelector=f"pool={labels['pool']}"):
                return f"It has no node with the label pool={labels['pool']}."
        return None

    def _has_resources(self):
        try:
            return any(self.api.items(kind) for kind in ("capacitypool", "mapp", "slacurve"))
        except NotFound:
            return False

    def provide_image(self, image, source):
        """Whoever made the cluster must have built it and loaded it."""
        listed = [found for node in self.api.items("nodes") for found in node["status"].get("images", ())]
        names = {name.rpartition("/")[2] for found in listed for name in found.get("names") or ()}
        assert image in names, f"The nodes lack the image {image}. tests/kind/run shows how to build it."

    def install_prometheus(self):
        self.kubectl("apply", "-f", ROOT / "tests" / "kind" / "prometheus.yaml")
        self.start_prometheus()

    def stop_prometheus(self):
        self.kubectl("-n", "monitoring", "scale", "deploy/prometheus", "--replicas=0")
        until(lambda: not self.api.items("pods", "monitoring", labelSelector="app=prometheus"))

    def start_prometheus(self):
        self.kubectl("-n", "monitoring", "scale", "deploy/prometheus", "--replicas=1")
        self.kubectl("-n", "monitoring", "rollout", "status", "deploy/prometheus", "--timeout=4m")

    def exec(self, namespace, pod, *command, container=None):
        return self.kubectl("-n", namespace, "exec", pod, f"--container={container or ''}", "--", *command)

    def logs(self, namespace, pod, container=None):
        container = container or self.api.get(f"pods/{pod}", namespace)["spec"]["containers"][0]["name"]
        return self.api.text(f"{path_of(f'pods/{pod}', namespace)}/log", container=container)

    def operator_page(self, pod, path):
        return self.api.text(f"{path_of(f'pods/{pod}:{OPERATOR_PORT}', SYSTEM)}/proxy{path}")

    def operator_rows(self, pod, log, pool):
        """This starts a process in the pod, so wait on a metric first and never poll it."""
        flags = ["--json", f"--pool={pool}", *["--jobs"] * (log == "jobs")]
        return json.loads(self.exec(SYSTEM, pod, "apportion", "export", *flags))[log]
