"""What vLLM and SGLang call the figures of a model server, and what each of them counts."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from enum import StrEnum, auto
from functools import cache
from typing import NamedTuple

from apportion_models.kinds.promql import Matcher
from apportion_models.specs.app import PresetName
from apportion_models.specs.curve import Signal


class Measure(StrEnum):
    """A number that is read of each engine. Those of counters are rates."""

    STARTED = auto()
    """Requests whose first output was seen, be it a token or an error."""
    BROKEN = auto()
    """Those of them that the server ended."""
    REFUSED = auto()
    HUNG_UP = auto()
    """Requests whose caller left, while they waited or while they ran."""
    PROMPT = auto()
    """Prompt tokens, cached ones included."""
    CACHED = auto()
    GENERATED = auto()
    STEP_PROMPT = auto()
    """Like the next two, it is counted in each step, where the last three are counted late. It has no cached tokens."""
    STEP_CACHED = auto()
    STEP_GENERATED = auto()
    CACHE_LOOKUPS = auto()
    """In tokens or in blocks, so only the share that hits means something."""
    CACHE_HITS = auto()
    REMOTE_CACHE_HITS = auto()
    CACHE_HIT_SHARE = auto()
    GAPS = auto()
    """Gaps between two tokens."""
    RUNNING = auto()
    MOST_RUNNING = auto()
    RUNNING_NOW = auto()
    LEAST_RUNNING = auto()
    WAITING_NOW = auto()
    LEAST_WAITING = auto()
    WAITING_GROWTH = auto()
    KV_CACHE = auto()


class Metric(NamedTuple):
    names: tuple[str, ...]
    """The present one first. Some versions have two at once."""
    matchers: tuple[Matcher, ...] = ()
    on_every_rank: bool = False
    """Each GPU of an engine may repeat it, so its series must not be added up."""


@dataclass(frozen=True)
class ServerPreset:
    """How one model server names its metrics."""

    histograms: Mapping[Signal, tuple[str, ...]]
    running: Metric
    waiting: Metric
    kv_cache: Metric
    counters: Mapping[Measure, Metric]
    engine_label: str
    complete_from_start: bool
    """Otherwise a counter or a histogram appears only when something is first added to it."""
    hint: str
    """What a user should try when there are no series."""
    cache_hit_share: Metric | None = None


def _vllm(*names: str, where: Matcher | None = None) -> Metric:
    return Metric(tuple(f"vllm:{name}" for name in names), (where,) if where else ())


def _sglang(name: str) -> Metric:
    return Metric((f"sglang:{name}",))


def _scheduler(name: str, mode: str = "") -> Metric:
    # With priorities, the total has an empty one, and stands beside its parts.
    matchers = (Matcher("priority", "", "="), *([Matcher("mode", mode, "=")] if mode else []))
    return Metric((f"sglang:{name}",), matchers, on_every_rank=True)


SERVERS: dict[PresetName, ServerPreset] = {
    "vllm": ServerPreset(
        histograms={
            "TimeToFirstToken": ("vllm:time_to_first_token_seconds",),
            "InterTokenLatency": ("vllm:inter_token_latency_seconds", "vllm:time_per_output_token_seconds"),
            "Latency": ("vllm:e2e_request_latency_seconds",),
        },
        running=_vllm("num_requests_running"),
        waiting=_vllm("num_requests_waiting"),
        kv_cache=_vllm("kv_cache_usage_perc", "gpu_cache_usage_perc"),
        counters={
            # A caller that hangs up is counted nowhere. An abort here is the engine's own.
            Measure.BROKEN: _vllm("request_success_total", where=Matcher("finished_reason", "abort|error")),
            Measure.REFUSED: _vllm("admission_rejections_total"),
            # The whole prompt is counted with its first token.
            Measure.PROMPT: _vllm("prompt_tokens_total"),
            Measure.CACHED: _vllm("prompt_tokens_cached_total"),
            Measure.GENERATED: _vllm("generation_tokens_total"),
            Measure.CACHE_LOOKUPS: _vllm("prefix_cache_queries_total", "gpu_prefix_cache_queries_total"),
            Measure.CACHE_HITS: _vllm("prefix_cache_hits_total", "gpu_prefix_cache_hits_total"),
            Measure.REMOTE_CACHE_HITS: _vllm("external_prefix_cache_hits_total"),
        },
        cache_hit_share=_vllm("gpu_prefix_cache_hit_rate"),
        engine_label="engine",
        complete_from_start=True,
        hint="vLLM must run without --disable-log-stats",
    ),
    "sglang": ServerPreset(
        histograms={
            "TimeToFirstToken": ("sglang:time_to_first_token_seconds",),
            "InterTokenLatency": ("sglang:inter_token_latency_seconds",),
            "Latency": ("sglang:e2e_request_latency_seconds",),
        },
        running=_scheduler("num_running_reqs"),
        waiting=_scheduler("num_queue_reqs"),
        kv_cache=_scheduler("token_usage"),
        counters={
            Measure.HUNG_UP: _sglang("num_aborted_requests_total"),
            # These three are counted only when a request ends.
            Measure.PROMPT: _sglang("prompt_tokens_total"),
            Measure.CACHED: _sglang("cached_tokens_total"),
            Measure.GENERATED: _sglang("generation_tokens_total"),
            Measure.STEP_PROMPT: _scheduler("realtime_tokens_total", "prefill_compute"),
            Measure.STEP_CACHED: _scheduler("realtime_tokens_total", "prefill_cache"),
            Measure.STEP_GENERATED: _scheduler("realtime_tokens_total", "decode"),
        },
        engine_label="dp_rank",
        complete_from_start=False,
        hint="SGLang must run with --enable-metrics",
    ),
}


@cache
def server_of(preset: PresetName, underscored: bool) -> ServerPreset:
    """Some scrapes, as by Prometheus 3 of SGLang 0.5, store an underscore in place of the colon."""
    server = SERVERS[preset]

    def spelled(names: tuple[str, ...]) -> tuple[str, ...]:
        return tuple(name.replace(":", "_") for name in names) if underscored else names

    def respelled(metric: Metric) -> Metric:
        return metric._replace(names=spelled(metric.names))

    return replace(
        server,
        histograms={signal: spelled(names) for signal, names in server.histograms.items()},
        running=respelled(server.running),
        waiting=respelled(server.waiting),
        kv_cache=respelled(server.kv_cache),
        counters={measure: respelled(metric) for measure, metric in server.counters.items()},
        cache_hit_share=server.cache_hit_share and respelled(server.cache_hit_share),
    )
