"""A model server in a `VirtualCluster`, whose Ready pods all show the same steady figures."""

from apportion_loadgen.workloads import GPU
from apportion_models.domain.observation import App, Workload
from apportion_models.domain.samples import Sample
from apportion_models.kinds.tokens.presets import Measure
from apportion_models.kinds.tokens.source import token_source
from apportion_models.specs.app import ManagedAppSpec
from apportion_models.specs.pool import UNCAPPED, CapacityPoolSpec
from support.specs import curves, resource
from support.token_series import VLLM_BETWEEN, VLLM_FIRST
from support.virtual_cluster import POOL

FIRST_TOKEN = {"signal": "TimeToFirstToken", "percentile": 90, "objective": {"latency": "1s", "penaltyPerHour": 200}}
BETWEEN_TOKENS = {"signal": "InterTokenLatency", "objective": {"latency": "50ms", "penaltyPerHour": 200}}
PROMPT_TOKENS, REPLY_TOKENS = 1000, 200


class VirtualModelServer:
    """Its curves are called first-token and between-tokens."""

    def __init__(self, cluster, name, replicas, gpus, **spec):
        self._cluster, self._name = cluster, name
        self.requests_per_second, self.first_seconds, self.between_seconds = 2, 0.2, 0.03
        cluster.put(resource("SLACurve", "first-token", FIRST_TOKEN, "shop"))
        cluster.put(resource("SLACurve", "between-tokens", BETWEEN_TOKENS, "shop"))
        spec = curves("first-token", "between-tokens") | {"metrics": {"preset": "vllm"}} | spec
        cluster.add_app(name, replicas, FIRST_TOKEN, cpu="100m", **spec)
        workload = cluster.objects["deployments"]["shop", name]
        workload["spec"]["template"]["spec"]["containers"][0]["resources"]["requests"][GPU] = str(gpus)
        cluster.put(workload)

        declared = ManagedAppSpec.model_validate(cluster.objects["managedapps"]["shop", name]["spec"])
        pool = CapacityPoolSpec.model_validate(cluster.objects["capacitypools"]["", POOL]["spec"])
        app = App(f"shop/{name}", name, declared, UNCAPPED, Workload(0, 0, 0, 0, {}, {}), ())
        self._source = token_source(app, declared.metrics, pool.prometheus)
        cluster.answerers.append(self._answers)

    def _answers(self):
        pods = [pod["metadata"]["name"] for pod in self._cluster.pods_of(self._name) if pod["status"]]
        gaps = self.requests_per_second * REPLY_TOKENS
        running = gaps * self.between_seconds
        gauges = dict.fromkeys((Measure.RUNNING, Measure.MOST_RUNNING, Measure.RUNNING_NOW), running)
        gauges |= {Measure.LEAST_WAITING: 0, Measure.WAITING_NOW: 0, Measure.KV_CACHE: 0.4}
        rates = {Measure.STARTED: self.requests_per_second, Measure.BROKEN: 0, Measure.GENERATED: gaps}
        rates[Measure.PROMPT] = self.requests_per_second * PROMPT_TOKENS
        by_role = {"scrapes": [self._sample(4, pod=pod) for pod in pods], "ages": [self._sample(1)], "checks": []}
        for role, figures in (("gauges", gauges), ("rates", rates), ("latest", rates)):
            by_role[role] = [
                self._sample(value, pod=pod, apportion_check=name) for pod in pods for name, value in figures.items()
            ]
        for signal, edges, count, seconds in (
            ("TimeToFirstToken", VLLM_FIRST, self.requests_per_second * len(pods), self.first_seconds),
            ("InterTokenLatency", VLLM_BETWEEN, gaps * len(pods), self.between_seconds),
        ):
            by_role[signal] = [self._sample(count * (seconds <= edge), le=str(edge)) for edge in edges]
            by_role["checks"].append(self._sample(count * seconds, apportion_check=signal))
        return {self._source.queries[role]: samples for role, samples in by_role.items()}

    def _sample(self, value, **labels):
        return Sample({**self._source.labels, **labels}, float(value))
