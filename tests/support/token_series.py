"""The series of vLLM and SGLang, written after the source code of each version. Nothing is taken from the presets."""

import math
from dataclasses import dataclass

import numpy as np

from apportion_testing.backfill import Series
from support.sources import growing, histogram, series

STEP, STEPS = 15, 56
VLLM_FIRST = (0.001, 0.005, 0.01, 0.02, 0.04, 0.06, 0.08, 0.1, 0.25, 0.5, 0.75, 1, 2.5, 5, 7.5, 10, 20, 40, math.inf)
VLLM_BETWEEN = (0.01, 0.025, 0.05, 0.075, 0.1, 0.15, 0.2, 0.3, 0.4, 0.5, 0.75, 1, 2.5, math.inf)
VLLM_WHOLE = (0.3, 0.5, 0.8, 1, 1.5, 2, 2.5, 5, 10, 15, 20, 30, 40, 50, 60, 120, math.inf)
SGLANG_FIRST = (0.1, 0.2, 0.4, 0.6, 0.8, 1, 2, 4, 6, 8, 10, 20, 40, 60, math.inf)
SGLANG_BETWEEN = (0.002, 0.004, 0.006, 0.008, 0.01, 0.015, 0.02, 0.025, 0.03, 0.035, 0.04, 0.06, 0.08, 0.1, math.inf)


@dataclass(frozen=True)
class Engine:
    """What one engine does, in each second. A gauge may also be an array, with a value for each step."""

    requests: float = 2
    prompt: float = 1000
    cached_share: float = 0.25
    reply: float = 200
    running: object = 12
    waiting: object = 0
    kv_cache: float = 0.4
    first_seconds: float = 0.2
    between_seconds: float = 0.03
    errors: float = 0
    refused: float = 0
    hung_up: float = 0

    @property
    def prompt_tokens(self):
        return self.requests * self.prompt

    @property
    def cached_tokens(self):
        return self.prompt_tokens * self.cached_share


IDLE = Engine(requests=0, running=0, kv_cache=0)


def pod_name(app, number=0):
    return f"{app}-7d9f8b6c5d-x2x4{'zbcdf'[number]}"


def _target(pod, namespace="shop"):
    return {"namespace": namespace, "pod": pod, "instance": f"{pod}:8000", "job": "pods", "model_name": "llama"}


def _gauge(name, labels, value):
    return Series(name, labels, 0, np.ones(STEPS) * value)


def _latencies(names, edges, labels, engine):
    gaps, whole = engine.requests * (engine.reply - 1), engine.first_seconds + engine.reply * engine.between_seconds
    counts = (engine.requests + engine.errors, gaps, engine.requests + engine.errors)
    means = (engine.first_seconds, engine.between_seconds, whole)
    for aliases, own_edges, own_labels, count, mean in zip(names, edges, labels, counts, means, strict=True):
        for name in aliases:
            yield from histogram(name, own_labels, count, mean, edges=own_edges)


def vllm(pod, *engines, version="0.36", **target):
    """Version 0.7 has the old engine, 0.8 counts cache hits in blocks, and 0.10 has the old names beside the new."""
    old, new = version in ("0.7", "0.8", "0.10"), version not in ("0.7", "0.8")
    for index, engine in enumerate(engines or [Engine()]):
        labels = _target(pod) | target | ({} if version == "0.7" else {"engine": str(index)})
        between = ["vllm:time_per_output_token_seconds"] * old + ["vllm:inter_token_latency_seconds"] * new
        names = (["vllm:time_to_first_token_seconds"], between, ["vllm:e2e_request_latency_seconds"])
        counts = {"prompt_tokens": engine.prompt_tokens, "generation_tokens": engine.requests * engine.reply}
        lookups = engine.prompt_tokens / (16 if version == "0.8" else 1)
        for prefix in ["gpu_"] * (version in ("0.8", "0.10")) + [""] * new:
            counts[f"{prefix}prefix_cache_queries"] = lookups
            counts[f"{prefix}prefix_cache_hits"] = lookups * engine.cached_share
        if version in ("0.12", "0.36"):  # A fifth of what is cached comes from another machine.
            counts["prefix_cache_hits"] = 0.8 * engine.cached_tokens
            counts["external_prefix_cache_hits"] = 0.2 * engine.cached_tokens
        if version == "0.36":
            counts["prompt_tokens_cached"] = engine.cached_tokens
        lines = [series(f"vllm:{name}_total", labels, value) for name, value in counts.items()]
        for reason, count in (("stop", engine.requests), ("length", 0), ("abort", 0), ("error", engine.errors)):
            lines.append(series("vllm:request_success_total", labels | {"finished_reason": reason}, count))
        if version == "0.36" and index == 0:
            refusals = _target(pod) | target | {"reason": "max_num_queued_reqs"}
            lines.append(series("vllm:admission_rejections_total", refusals, engine.refused))
        lines += _latencies(names, (VLLM_FIRST, VLLM_BETWEEN, VLLM_WHOLE), [labels] * 3, engine)
        yield from growing(lines, STEPS, STEP)
        yield _gauge("vllm:num_requests_running", labels, engine.running)
        yield _gauge("vllm:num_requests_waiting", labels, engine.waiting)
        for name in ["gpu_cache_usage_perc"] * old + ["kv_cache_usage_perc"] * new:
            yield _gauge(f"vllm:{name}", labels, engine.kv_cache)
        if version == "0.7":
            yield _gauge("vllm:gpu_prefix_cache_hit_rate", labels, engine.cached_share or -1)


def sglang(pod, engine=Engine(), *, version="1.0", engines=1, ranks=1, priorities=()):
    """Every engine does the same. Version 0.5 counts tokens only as requests end. Unused counters have no series."""
    own = _target(pod) | {"engine_type": "unified"}
    streamed = own | ({"is_streaming": "true"} if version == "1.0" else {})
    lines = []
    for rank in range(engines * ranks):
        labels = own | {"tp_rank": str(rank), "pp_rank": "0"} | ({"dp_rank": str(rank // ranks)} if engines > 1 else {})
        yield _gauge("sglang:token_usage", labels, engine.kv_cache)
        for name, value in (("sglang:num_running_reqs", engine.running), ("sglang:num_queue_reqs", engine.waiting)):
            yield _gauge(name, labels, value)
            yield from (_gauge(name, labels | {"priority": each}, value / len(priorities)) for each in priorities)
        stepped = {
            "prefill_compute": engine.prompt_tokens - engine.cached_tokens,
            "prefill_cache": engine.cached_tokens,
            "decode": engine.requests * engine.reply,
        }
        for mode, count in stepped.items() if version == "1.0" else ():
            lines += [series("sglang:realtime_tokens_total", labels | {"mode": mode}, count)] * bool(count)
    whole = Engine(**vars(engine) | {"requests": engine.requests * engines})
    for name, labels, count in (
        ("prompt_tokens", streamed, whole.prompt_tokens),
        ("generation_tokens", streamed, whole.requests * whole.reply),
        ("cached_tokens", own | {"cache_source": "device"}, whole.cached_tokens),
        ("num_aborted_requests", own, whole.hung_up),
    ):
        lines += [series(f"sglang:{name}_total", labels, count)] * bool(count)
    if engine.requests:
        names = [[f"sglang:{name}_seconds"] for name in ("time_to_first_token", "inter_token_latency")]
        names.append(["sglang:e2e_request_latency_seconds"])
        lines += _latencies(names, (SGLANG_FIRST, SGLANG_BETWEEN, SGLANG_FIRST), (streamed, own, streamed), whole)
    yield from growing(lines, STEPS, STEP)
