"""Model servers for `support.world.World`, which batch step by step as the stand-in server does."""

import math
from collections import deque
from dataclasses import dataclass, field

import numpy as np

from apportion_loadgen.model_server.engine import BatchingEngine, Completion, EngineSettings
from apportion_loadgen.model_server.metrics import EngineMetrics
from apportion_models.domain.histogram import Histogram
from apportion_models.kinds.tokens.reading import TokenReading
from support.world import Service, World, sla

GPU = "nvidia.com/gpu"
# Few and slow steps are quick to simulate. A request of 500 and 30 tokens takes 0.16 s of this engine.
SLOW_STEPS = {"step_seconds": 0.1, "per_request_seconds": 0.002, "per_prompt_token_seconds": 0.0002}
_HISTOGRAMS = ("first_token", "between_tokens", "whole_request")


def first_token(latency="2500ms", penalty=320):
    return sla(signal="TimeToFirstToken", percentile=95, objective={"latency": latency, "penaltyPerHour": penalty})


def between_tokens(latency="200ms", penalty=320):
    return sla(signal="InterTokenLatency", objective={"latency": latency, "penaltyPerHour": penalty})


def gpu_pool(*servers, gpus=1000, seed=0):
    return World(*servers, seed=seed, capacity={GPU: gpus}, pricePerHour={GPU: 2})


@dataclass
class BatchingServer(Service):
    """By default an engine meets both objectives up to about 3 requests/s, and serves at most 6."""

    objectives: tuple = field(default_factory=lambda: (first_token(), between_tokens()))
    engine: dict = field(default_factory=dict)
    engines_per_pod: int = 1
    prompt_tokens: float = 500
    reply_tokens: float = 30
    size: dict = field(default_factory=lambda: {GPU: 4})
    startup_seconds: float = 120.0

    def __post_init__(self):
        super().__post_init__()
        self.spec = {"metrics": {"preset": "vllm"}} | self.spec
        self.engines, self.waiting = {}, 0

    def serve(self, start, seconds, random):
        self.override["objectives"] = self.objectives
        self.pods = [pod for pod in self.pods if pod.gone_at > start + seconds]
        settings = EngineSettings(**SLOW_STEPS | self.engine)
        self.engines = {
            id(pod): self.engines.get(id(pod)) or (pod, [BatchingEngine(settings) for _ in range(self.engines_per_pod)])
            for pod in self.pods
            if pod.ready_at <= start and pod.gone_at == math.inf
        }
        engines, metrics = [engine for _, own in self.engines.values() for engine in own], EngineMetrics()
        count = random.poisson(self.rate * seconds) if engines else 0
        lengths = np.ceil(random.gamma(4, 1 / 4, (count, 2)) * (self.prompt_tokens, self.reply_tokens)).astype(int)
        arrivals, picks = np.sort(random.uniform(start, start + seconds, count)), random.random(count)
        for engine in engines:
            engine.metrics = metrics
        for arrival, (prompt, reply), pick in zip(arrivals.tolist(), lengths.tolist(), picks, strict=True):
            engines[int(pick * len(engines))].submit(Completion(arrival, prompt, reply))
        gauges = []
        for engine in engines:
            engine.advance(start + seconds)
            engine._show_gauges()
            gauges.append((metrics.running, metrics.waiting, metrics.kv_cache_share))
        self.window.append((metrics, np.array(gauges or [(0, 0, 0)], float), self.waiting))
        self.waiting = self.window[-1][1][:, 1].sum()

    def reading(self, ticks, interval):
        self.window = deque(self.window, ticks)
        seconds, (counted, gauges, waited) = len(self.window) * interval, zip(*self.window, strict=True)
        started, queued = sum(each.first_token.cumulative()[-1][1] for each in counted), gauges[-1][:, 1] > 0
        engines = np.mean([len(each) for each in gauges])
        return TokenReading(
            started_per_second=started / seconds,
            prompt_tokens_per_second=sum(each.prompt_tokens - each.cached_tokens for each in counted) / seconds,
            generated_tokens_per_second=sum(each.generated_tokens for each in counted) / seconds,
            running=np.mean([each[:, 0].sum() for each in gauges]),
            waiting=self.waiting,
            waiting_growth_per_second=(self.waiting - waited[0]) / seconds,
            engines=engines,
            reporting_pods=engines / self.engines_per_pod,
            kv_cache_share=np.concatenate(gauges)[:, 2].mean(),
            most_running=np.concatenate(gauges)[:, 0].max(),
            running_while_queued=gauges[-1][queued, 0].mean() if queued.any() else None,
            **{name: _histogram([getattr(each, name) for each in counted]) for name in _HISTOGRAMS},
        )


def _histogram(buckets):
    *within, total = np.sum([[count for _, count in each.cumulative()] for each in buckets], axis=0).tolist()
    if not total:
        return None
    edges = tuple(float(edge) for edge, _ in buckets[0].cumulative()[:-1])
    return Histogram(
        edges, tuple(count / total for count in within), sum(each.total_seconds for each in buckets) / total
    )


def late_share(server, objective=None, after_minutes=0):
    """The share of windows that miss this objective, or any."""
    readings = [decision.app.reading for decision in server.history[4 * after_minutes :]]
    return np.mean(
        [reading.value_per_hour([objective] if objective else server.objectives) < 0 for reading in readings]
    )
