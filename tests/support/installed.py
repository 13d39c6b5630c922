"""The operator as users have it: installed by Helm, with only the chart's arguments and permissions."""

from contextlib import suppress

from apportion_loadgen.workloads import condition_holds
from support.api import NotFound
from support.cluster import CHART, SYSTEM, restricted_namespace
from support.operator_process import metric_sum
from support.waiting import until

# For a test in which the log must outlive the pod. Any other gets a store that ends with its pod.
PERSISTENT = "store.persistence.enabled=true"


class InstalledOperator:
    def __init__(self, cluster):
        self._cluster, self._api = cluster, cluster.api
        self._logs = {}

    def install(self, *values, wait=True, chart=CHART):
        """Install or upgrade the release."""
        self._keep_logs()
        self._cluster.apply([restricted_namespace(SYSTEM)])
        settings = [f"--set={value}" for value in ("image.tag=dev", "store.persistence.enabled=false", *values)]
        flags = ["-n", SYSTEM, "--timeout=3m", *["--wait"] * wait, *settings]
        return self._cluster.helm("upgrade", "--install", "apportion", chart, *flags)

    def follow(self, commands):
        """Run kubectl and Helm commands of the manual, which may replace the pod."""
        self._keep_logs()
        for program, *arguments in commands:
            getattr(self._cluster, program)(*arguments)

    def uninstall(self):
        self._keep_logs()
        self._cluster.helm("uninstall", "apportion", "-n", SYSTEM, "--ignore-not-found")
        self._api.delete("jobs", SYSTEM)
        until(lambda: not self._api.items("pods", SYSTEM))
        self._api.delete("lease", SYSTEM)

    def remove(self):
        """Uninstall, but stop it first. Helm takes its rights away before its pod, and it would complain of that."""
        self._keep_logs()
        self._api.delete("deploy", SYSTEM)
        until(lambda: not self._all_pods())
        self.uninstall()

    def kill(self, pod):
        """With no grace period."""
        self._keep_logs()
        self._cluster.kill_operator(pod)

    def wait_until_ready(self):
        def ready():
            status = self._api.get("deploy/apportion", SYSTEM)["status"]
            pods = self._all_pods()
            return len(pods) == status["replicas"] and all(condition_holds(pod, "Ready") for pod in pods)

        until(ready)

    def _all_pods(self):
        return self._api.items("pods", SYSTEM, labelSelector="app.kubernetes.io/name=apportion")

    def pods(self):
        """Those that are not terminating, the oldest first."""
        found = [pod["metadata"] for pod in self._all_pods()]
        found.sort(key=lambda pod: pod["creationTimestamp"])
        return [pod["name"] for pod in found if "deletionTimestamp" not in pod]

    def page(self, path="/metrics", pod=None):
        return self._cluster.operator_page(pod or self.pods()[0], path)

    def metric(self, name, **labels):
        return metric_sum(self.page(), name, **labels)

    def rows(self, log, pool):
        return self._cluster.operator_rows(self.pods()[0], log, pool)

    def log(self):
        """Of every pod that this release has had."""
        self._keep_logs()
        return "".join(self._logs.values())

    def _keep_logs(self):
        for pod in {*self._logs, *self.pods()}:
            with suppress(NotFound, OSError):  # A real node drops the log with the pod, and has none before it runs.
                self._logs[pod] = self._cluster.logs(SYSTEM, pod)

    def until(self, probe, context=None):
        return until(probe, context=context)

    def ticks(self, count, pool):
        """Wait until it has decided this many more times."""
        goal = self.metric("apportion_tick_duration_seconds_count", pool=pool) + count
        until(lambda: self.metric("apportion_tick_duration_seconds_count", pool=pool) >= goal, 120 + 5 * count)
