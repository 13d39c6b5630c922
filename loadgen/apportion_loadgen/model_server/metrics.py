"""What vLLM counts of an engine, under its names and labels and with its default buckets."""

from bisect import bisect_left
from collections.abc import Iterator, Sequence
from itertools import accumulate

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily, Metric
from prometheus_client.registry import Collector

_FIRST_TOKEN_EDGES = (0.001, 0.005, 0.01, 0.02, 0.04, 0.06, 0.08, 0.1, 0.25, 0.5, 0.75, 1, 2.5, 5, 7.5, 10, 20, 40, 80)
_FIRST_TOKEN_TAIL = (160, 640, 2560)
_GAP_EDGES = (0.01, 0.025, 0.05, 0.075, 0.1, 0.15, 0.2, 0.3, 0.4, 0.5, 0.75, 1, 2.5, 5, 7.5, 10, 20, 40, 80)
_REQUEST_EDGES = (0.3, 0.5, 0.8, 1, 1.5, 2, 2.5, 5, 10, 15, 20, 30, 40, 50, 60, 120, 240, 480, 960, 1920, 7680)
_FINISH_REASONS = ("stop", "length", "abort", "error", "repetition")
# What older versions called a metric. None if they did not have it.
_OLD_NAMES = {
    "inter_token_latency_seconds": "time_per_output_token_seconds",
    "kv_cache_usage_perc": "gpu_cache_usage_perc",
    "prefix_cache_queries": "gpu_prefix_cache_queries",
    "prefix_cache_hits": "gpu_prefix_cache_hits",
    "prompt_tokens_cached": None,
    "request_time_per_output_token_seconds": None,
}


class TimeBuckets:
    """A histogram that can count one time for a whole batch at once, which prometheus_client's cannot."""

    def __init__(self, edges: Sequence[float]) -> None:
        self._edges, self._counts, self.total_seconds = edges, [0] * (len(edges) + 1), 0.0

    def add(self, seconds: float, times: int = 1) -> None:
        self._counts[bisect_left(self._edges, seconds)] += times
        self.total_seconds += seconds * times

    def cumulative(self) -> list[tuple[str, float]]:
        edges = [*(str(float(edge)) for edge in self._edges), "+Inf"]
        return list(zip(edges, accumulate(self._counts), strict=True))


class EngineMetrics:
    """One engine's figures. As in vLLM, they change only when a step ends."""

    def __init__(self) -> None:
        self.first_token = TimeBuckets(_FIRST_TOKEN_EDGES + _FIRST_TOKEN_TAIL)
        self.between_tokens, self.mean_between_tokens = TimeBuckets(_GAP_EDGES), TimeBuckets(_GAP_EDGES)
        self.whole_request, self.queue_time = TimeBuckets(_REQUEST_EDGES), TimeBuckets(_REQUEST_EDGES)
        self.finished = 0
        self.prompt_tokens = self.cached_tokens = self.generated_tokens = 0
        self.cache_queries = self.cache_hits = 0
        self.running = self.waiting = 0
        self.kv_cache_share = 0.0


_GAUGES = {
    "num_requests_running": ("running", "Requests in the batch."),
    "num_requests_waiting": ("waiting", "Requests that wait for a place in the batch."),
    "kv_cache_usage_perc": ("kv_cache_share", "How full the KV cache is, from 0 to 1."),
}
_COUNTERS = {
    "prompt_tokens": ("prompt_tokens", "Prompt tokens, cached ones included, counted at the first token."),
    "prompt_tokens_cached": ("cached_tokens", "Prompt tokens that came from the cache, counted at the first token."),
    "generation_tokens": ("generated_tokens", "Generated tokens."),
    "prefix_cache_queries": ("cache_queries", "Tokens looked up in the cache, counted on admission."),
    "prefix_cache_hits": ("cache_hits", "Tokens found in the cache, counted on admission."),
}
_HISTOGRAMS = {
    "time_to_first_token_seconds": ("first_token", "From a request's arrival to its first token."),
    "inter_token_latency_seconds": ("between_tokens", "Each gap between two tokens."),
    "request_time_per_output_token_seconds": ("mean_between_tokens", "The mean gap of each finished request."),
    "e2e_request_latency_seconds": ("whole_request", "From a request's arrival to its end."),
    "request_queue_time_seconds": ("queue_time", "How long each finished request had waited for the batch."),
}


class VllmPage(Collector):
    """The /metrics page of one pod."""

    def __init__(self, engines: Sequence[EngineMetrics], model: str, old_names: bool = False) -> None:
        self._engines = [([str(number), model], engine) for number, engine in enumerate(engines)]
        self._renamed = _OLD_NAMES if old_names else {}

    def _named(self, table: dict[str, tuple[str, str]]) -> Iterator[tuple[str, str, str]]:
        for name, (field, text) in table.items():
            if shown := self._renamed.get(name, name):
                yield f"vllm:{shown}", field, text

    def collect(self) -> Iterator[Metric]:
        labels = ["engine", "model_name"]
        for family, table in ((GaugeMetricFamily, _GAUGES), (CounterMetricFamily, _COUNTERS)):
            for name, field, text in self._named(table):
                metric = family(name, text, labels=labels)
                for values, engine in self._engines:
                    metric.add_metric(values, getattr(engine, field))
                yield metric
        for name, field, text in self._named(_HISTOGRAMS):
            histogram = HistogramMetricFamily(name, text, labels=labels)
            for values, engine in self._engines:
                times: TimeBuckets = getattr(engine, field)
                histogram.add_metric(values, times.cumulative(), times.total_seconds)
            yield histogram
        finished = CounterMetricFamily("vllm:request_success", "Ended requests.", labels=[*labels, "finished_reason"])
        preempted = CounterMetricFamily("vllm:num_preemptions", "Requests put out of the batch.", labels=labels)
        for values, engine in self._engines:
            preempted.add_metric(values, 0)
            for reason in _FINISH_REASONS:
                finished.add_metric([*values, reason], engine.finished if reason == "length" else 0)
        yield from (finished, preempted)
