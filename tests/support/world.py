"""A small pool in virtual time, simulated request by request, driven by the real Decider."""

import heapq
import math
from collections import deque
from dataclasses import dataclass, field, replace

import numpy as np

from apportion_models.domain.histogram import Histogram
from apportion_models.domain.observation import App, Workload
from apportion_models.domain.sla import Sla
from apportion_models.domain.timing import timing_of
from apportion_models.kinds.requests.reading import RequestReading
from apportion_models.scaling.decider import Decider
from apportion_models.scaling.transitions import TransitionTracker
from apportion_models.specs.app import ManagedAppSpec
from apportion_models.specs.curve import SLACurveSpec
from apportion_models.specs.pool import CapacityPoolSpec

EDGES = (0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0)


def sla(**spec):
    return Sla(SLACurveSpec.model_validate(spec))


def objective(penalty=5, latency="500ms"):
    return sla(percentile=95, objective={"latency": latency, "penaltyPerHour": penalty})


def batch(per_replica=0.1, replicas=100):
    points = [{"replicas": 0, "valuePerHour": 0}, {"replicas": replicas, "valuePerHour": per_replica * replicas}]
    return sla(batch=points)


@dataclass
class Pod:
    ready_at: float
    free_at: list
    gone_at: float = math.inf


@dataclass
class Service:
    """By default a pod serves at most 20 requests/s, and misses the objective from about 15."""

    key: str
    rate: float = 0.0
    replicas: int = 2
    sla: Sla = field(default_factory=objective)
    spec: dict = field(default_factory=dict)
    size: dict = field(default_factory=lambda: {"cpu": 1000})
    workers: int = 2
    service_seconds: float = 0.1
    service_cv: float = 0.7
    timeout_seconds: float = 3.0
    error_share: float = 0.0
    delay_seconds: float = 0.0
    """Spent waiting for a dependency, without holding a worker."""
    warmup_seconds: float = 0.0
    """For this long after Ready, a pod is five times slower."""
    probes_per_second: float = 0.0
    """Probes and scrapes that each Ready pod answers without a worker, and counts in its histogram."""
    probe_seconds: float = 0.003
    long_lived_share: float = 0.0
    """So many more requests, for each that is served, are connections that stayed open for five minutes."""
    first_token_share: float = 1.0
    """The histogram times a request's wait, and only this share of its service."""
    edges: tuple = EDGES
    failures_visible: bool = True
    startup_seconds: float = 30.0
    termination_seconds: float = 0.0
    override: dict = field(default_factory=dict)
    """Fields of the observed App to replace, which is how a fault is injected."""

    def __post_init__(self):
        self.pods = [Pod(-1000, [0.0] * self.workers) for _ in range(self.replicas)]
        self.window = deque()
        self.history = []

    def scale(self, replicas, now):
        self.replicas = replicas
        live = [pod for pod in self.pods if pod.gone_at == math.inf]
        for pod in live[replicas:]:
            pod.gone_at = now + self.termination_seconds
        self.pods += [Pod(now + self.startup_seconds, [0.0] * self.workers) for _ in range(replicas - len(live))]

    def serve(self, start, seconds, random):
        self.pods = [pod for pod in self.pods if pod.gone_at > start + seconds]
        ready = [pod for pod in self.pods if pod.ready_at <= start and pod.gone_at == math.inf]
        count = random.poisson(self.rate * seconds) if ready else 0
        sigma = math.sqrt(math.log1p(self.service_cv**2))
        work = self.service_seconds * random.lognormal(-(sigma**2) / 2, sigma, count)
        arrivals = np.sort(random.uniform(start, start + seconds, count))
        latencies = []
        for arrival, needed, pick, luck in zip(arrivals, work, *random.random((2, count)), strict=True):
            pod = ready[int(pick * len(ready))]
            free_at, cold = pod.free_at, arrival < pod.ready_at + self.warmup_seconds
            if luck >= self.error_share and free_at[0] - arrival <= self.timeout_seconds:
                done = max(free_at[0], arrival) + needed * (5 if cold else 1)
                heapq.heapreplace(free_at, done)
                latencies.append(done - arrival + self.delay_seconds - (1 - self.first_token_share) * needed)
        failed = count - len(latencies)
        if self.long_lived_share:
            latencies += [300.0] * random.binomial(len(latencies), self.long_lived_share)
        if probes := round(self.probes_per_second * seconds) * len(ready):
            latencies += list(self.probe_seconds * random.lognormal(0, 0.3, probes))
        self.window.append((np.array(latencies), failed))

    def reading(self, ticks, interval):
        while len(self.window) > ticks:
            self.window.popleft()
        seconds = len(self.window) * interval
        latencies = np.concatenate([served for served, _ in self.window])
        failures = sum(failed for _, failed in self.window) / seconds if self.failures_visible else None
        rate = len(latencies) / seconds + (failures or 0)
        if not len(latencies):
            return RequestReading(rate, failures)
        shares = tuple(float((latencies <= edge).mean()) for edge in self.edges)
        histogram = Histogram(self.edges, shares, latencies.mean())
        judged = histogram.quantile(self.sla.quantile) if self.sla.quantile else histogram.mean_seconds
        return RequestReading(rate, failures, histogram.mean_seconds, judged, histogram, samples=ticks)


class World:
    def __init__(self, *services, cpu=100, seed=0, **pool):
        self.services = list(services)
        spec = {"capacity": {"cpu": cpu}, "prometheus": {"url": "http://127.0.0.1:9090"}}
        self.pool = CapacityPoolSpec.model_validate(spec | pool)
        self.random = np.random.default_rng(seed)
        self.now = 0.0
        self.transitions = []
        self.most_cpu = 0
        self.restart()

    def restart(self):
        self.decider, self.tracker = Decider(timing_of(self.pool)), TransitionTracker("pool")

    def run(self, minutes):
        """Run, and start each service's history of decisions afresh."""
        for service in self.services:
            service.history = []
        for _ in range(round(minutes * 60 / self.pool.interval_seconds)):
            self.tick()

    def tick(self):
        for service in self.services:
            service.serve(self.now, self.pool.interval_seconds, self.random)
        self.now += self.pool.interval_seconds
        self.outcome = self.decider.decide(self.pool, self.pool.capacity, list(map(self._see, self.services)), self.now)
        decisions = {decision.app.key: decision for decision in self.outcome.decisions}
        for service in self.services:
            service.last = decisions[service.key]
            service.history.append(service.last)
            service.scale(service.last.granted, self.now)
        written = {key: decision.granted for key, decision in decisions.items()}
        self.transitions += self.tracker.advance(self.outcome.decisions, written, self.now, self.decider.timing)
        self.most_cpu = max(self.most_cpu, sum(len(s.pods) * s.size.get("cpu", 0) for s in self.services) / 1000)

    def _see(self, service):
        namespace, name = service.key.split("/")
        spec = {
            "poolRef": {"name": "pool"},
            "slaRef": {"name": name},
            "scaleTargetRef": {"kind": "Deployment", "name": name},
            "mode": "Active",
            "maxReplicas": 40,
        }
        reading = None
        if not service.sla.is_batch:
            spec["metrics"] = {"histogram": "latency"}
            reading = service.reading(round(self.decider.timing.ticks_per_window), self.pool.interval_seconds)
        live = [pod for pod in service.pods if pod.gone_at == math.inf]
        workload = Workload(
            replicas=service.replicas,
            ready=sum(pod.ready_at < self.now for pod in live),
            live=len(live),
            terminating=len(service.pods) - len(live),
            size=service.size,
            occupied={resource: amount * len(service.pods) for resource, amount in service.size.items()},
            startup_seconds=service.startup_seconds,
            grace_seconds=service.termination_seconds,
        )
        tenant = self.pool.tenant_for({"name": namespace})
        spec = ManagedAppSpec.model_validate(spec | service.spec)
        app = App(service.key, service.key, spec, tenant, workload, (service.sla,), reading)
        return replace(app, **service.override)


def counts(service):
    return [decision.granted for decision in service.history]


def missed_share(service):
    limit = service.sla.step_seconds[0]
    readings = [decision.app.reading for decision in service.history]
    return np.mean([(r.latency_seconds or 0) > limit or r.failed_share > 0.05 for r in readings])
