"""The operator in the test's own process and in virtual time, on a real API server with the chart's permissions."""

import secrets
import time
from contextlib import suppress

import yaml
from prometheus_client import generate_latest

from apportion_controller.kube.cache import load_cache
from apportion_controller.kube.client import ApiError, Kube
from apportion_controller.runtime.lease import pool_selector
from apportion_controller.runtime.services import Services
from apportion_controller.store.log import Store
from support.cluster import CHART, exported, restricted_namespace
from support.loops import Loops
from support.operator_process import metric_sum
from support.waiting import until

INTERVAL_SECONDS, WINDOW_TICKS = 15, 4
_RBAC = ("ServiceAccount", "Role", "RoleBinding", "ClusterRole", "ClusterRoleBinding")


class SteppedOperator:
    """Nothing happens between steps. In place of watches, each step lists the cluster afresh."""

    def __init__(self, cluster, folder):
        self._cluster, self._kubeconfig = cluster, folder / "kubeconfig"
        self.store_url = f"sqlite:///{folder}/log.db"
        self.store = Store(self.store_url, create=True)
        self.now = float(int(time.time()))
        self.before_step = []
        """Called with the new time, to move a simulated world on."""
        self.release = None
        """Also the name of its namespace and of its ServiceAccount."""
        self._loops = None

    def install(self, *values):
        """Start anew, with the account and the rights that the chart gives for these values."""
        self.remove()
        name = self.release = f"apportion-{secrets.token_hex(3)}"
        text = self._cluster.helm("template", name, CHART, "-n", name, *(f"--set={value}" for value in values))
        rights = [document for document in yaml.safe_load_all(text) if document and document["kind"] in _RBAC]
        self._cluster.apply([restricted_namespace(name), *rights])
        config = yaml.safe_load(self._cluster.kubectl("config", "view", "--minify", "--flatten"))
        config["users"][0]["user"] = {"token": self._cluster.kubectl("-n", name, "create", "token", name).strip()}
        self._kubeconfig.write_text(yaml.safe_dump(config))
        kube = Kube(self._kubeconfig)

        def authorised():
            with suppress(ApiError):
                return kube.get("/api/v1/nodes")

        until(authorised)
        self.restart()

    def restart(self):
        """The new one knows only what the cluster and the store hold."""
        if self._loops:
            self._loops.close()
        self._services = Services.of(Kube(self._kubeconfig), self.store, self.release, pool_selector(""), None)
        self._loops = Loops(self._services)

    def remove(self):
        if self.release:
            self._loops.close()
            for kind in ("clusterrolebinding", "clusterrole"):
                self._cluster.api.delete(kind, labelSelector=f"app.kubernetes.io/instance={self.release}")
            self._cluster.api.delete(f"namespace/{self.release}")
        self.release = self._loops = None

    def close(self):
        self.remove()
        self.store.close()

    def ticks(self, count, pool=None):
        """Every pool is stepped, whichever is named."""
        cache = self._services.cache
        for _ in range(count):
            self.now += INTERVAL_SECONDS
            for advance in self.before_step:
                advance(self.now)
            load_cache(self._services.kube, cache)
            self._loops.step([pool.name for pool in cache.pools.snapshot().values()], self.now)

    def until(self, probe, context=None):
        """Step until the probe holds. The cluster's own controllers work in real time, so the count of steps varies."""
        return until(lambda: self.ticks(1) or probe(), context=context, pause_seconds=0.05)

    def page(self):
        return generate_latest(self._services.telemetry.registry).decode()

    def metric(self, name, **labels):
        return metric_sum(self.page(), name, **labels)

    def rows(self, log, pool):
        return exported(self.store, log, pool)
