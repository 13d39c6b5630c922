"""How model servers are scaled today: KEDA's triggers on vLLM's metrics, under the HPA's `behavior`."""

import math
from typing import NamedTuple

import numpy as np

from apportion_loadgen.simulator.world import record
from apportion_loadgen.simulator.world.compiled import compiled, compiled_in_place
from apportion_loadgen.simulator.world.conditions import Conditions
from apportion_loadgen.simulator.world.fleet import Fleet, ready_by
from apportion_loadgen.simulator.world.tokens import columns
from apportion_loadgen.simulator.world.tokens.latencies import UPPER_EDGES
from apportion_loadgen.simulator.world.tokens.state import Servers
from apportion_models.arrays import Floats, Ints

BY_WAITING, BY_RUNNING, BY_KV_CACHE, BY_LATENCY = RULES = range(4)
# Columns of one app's settings.
(
    RULE,
    # For a replica: waiting requests, running requests or its share of the KV cache. Or latency over the objective.
    THRESHOLD,
    # The rule on running requests has a second trigger, on this many waiting for a replica.
    WAITING_THRESHOLD,
    # The rule on latency scales down below this share of its threshold.
    LOWER_SHARE,
    # The metric is averaged over this long.
    SMOOTHING_TICKS,
    TOLERANCE,
    UP_WINDOW_TICKS,
    # At most this many are added in four intervals. With 0, it is the default: 4 pods or 100 % in each interval.
    UP_PODS,
    DOWN_WINDOW_TICKS,
    # At most one is removed in this long. With 0, there is no limit.
    DOWN_PERIOD_TICKS,
    SETTINGS,
) = range(11)
UP_PERIOD_TICKS = 4
# llm-d's recording rules read latency over a minute, and cap each sample before they smooth it.
_LATENCY_TICKS, _MOST_SATURATION = 4, 2.0


class ServerRules(NamedTuple):
    """How each app's autoscaler is set, and how the pool is shared."""

    settings: Floats
    """[app, setting]"""
    quota: Ints
    priority: Ints


class AutoscalerMemory(NamedTuple):
    """What the autoscalers know besides the record."""

    objective_seconds: Floats
    """[app, objective]"""
    proposals: Ints
    """[app, ticks done]"""
    saturations: Floats
    """[app, ticks done]: the highest latency, as a share of its objective."""


@compiled_in_place
def decide(
    conditions: Conditions,
    fleet: Fleet,
    servers: Servers,
    rows: Floats,
    ticks_done: int,
    settings: Floats,
    memory: AutoscalerMemory,
    counts: Ints,
) -> None:
    """Fills `counts`."""
    for index, app in enumerate(conditions.apps):
        own, current = settings[index], fleet.replicas[index]
        end, needed = record.newest_sample(conditions, index, ticks_done), float(current)
        if end and own[RULE] == BY_LATENCY:
            saturations = memory.saturations[index]
            start = max(end - max(_LATENCY_TICKS, app.scrape_ticks), 0)
            saturations[ticks_done] = _saturation(servers, memory, index, rows[start:end, index])
            first = max(ticks_done + 1 - int(own[SMOOTHING_TICKS]), 1)
            saturation = sum(saturations[first : ticks_done + 1]) / (ticks_done + 1 - first)
            needed = _by_latency(
                own, saturation, current, ready_by(fleet, index, ticks_done * conditions.interval_seconds)
            )
        elif end:
            needed = _by_gauges(own, rows[:end, index], app.scrape_ticks)
        # KEDA's metrics are external, with a target for the average pod, so readiness plays no part.
        within_tolerance = abs(needed - current) <= own[TOLERANCE] * current
        memory.proposals[index, ticks_done] = current if within_tolerance else math.ceil(needed)
        if ticks_done == 1:
            memory.proposals[index, 0] = current
        count = under_behavior(
            own, memory.proposals[index, : ticks_done + 1], rows[:ticks_done, index, record.REPLICAS]
        )
        counts[index] = min(max(count, app.min_replicas), app.max_replicas)


@compiled_in_place
def _by_gauges(settings: Floats, rows: Floats, scrape_ticks: int) -> float:
    """`rows` is [tick, column], and ends with the newest sample. Of two triggers, the higher counts."""
    waiting = running = kv_shares = samples = 0.0
    for tick in range(len(rows) - 1, max(len(rows) - 1 - int(settings[SMOOTHING_TICKS]), -1), -scrape_ticks):
        waiting, running = waiting + rows[tick, columns.WAITING], running + rows[tick, columns.RUNNING]
        kv_shares, samples = kv_shares + rows[tick, columns.KV_SHARES], samples + 1
    if settings[RULE] == BY_RUNNING:
        return float(max(running / settings[THRESHOLD], waiting / settings[WAITING_THRESHOLD]) / samples)
    return float((waiting if settings[RULE] == BY_WAITING else kv_shares) / settings[THRESHOLD] / samples)


@compiled_in_place
def _by_latency(settings: Floats, saturation: float, replicas: int, ready: int) -> float:
    """llm-d's SLO-aware formula, in which replicas that are on their way discount the latency."""
    upper, lower = settings[THRESHOLD], settings[THRESHOLD] * settings[LOWER_SHARE]
    if saturation > upper:
        return float(math.ceil(saturation * (ready or replicas) / upper))
    return float(math.ceil(replicas * saturation / lower) if saturation < lower else replicas)


@compiled_in_place
def _saturation(servers: Servers, memory: AutoscalerMemory, index: int, window: Floats) -> float:
    highest = 0.0
    for place in range(servers.engines[index]["objectives"]):
        seconds = prometheus_latency(window, servers.signals[index, place], servers.quantiles[index, place])
        highest = max(highest, seconds / memory.objective_seconds[index, place])
    return min(highest, _MOST_SATURATION)


@compiled_in_place
def prometheus_latency(window: Floats, signal: int, quantile: float) -> float:
    """The mean, or what histogram_quantile gives. `window` is [tick, column]."""
    start = columns.HISTOGRAMS + signal * columns.HISTOGRAM_WIDTH
    count = sum(window[:, start + columns.COUNT])
    if not count or not quantile:
        return float(sum(window[:, start + columns.SUM]) / max(count, 1))
    lower = below = 0.0
    for bucket, upper in enumerate(UPPER_EDGES[signal]):
        if upper == np.inf:
            break
        within = sum(window[:, start + columns.WITHIN + bucket])
        if within >= quantile * count:
            return float(lower + (upper - lower) * (quantile * count - below) / (within - below))
        lower, below = upper, within
    return lower


@compiled
def under_behavior(settings: Floats, proposals: Ints, replicas: Floats) -> int:
    """The HPA's stabilisation windows and limits on change. Each array ends with its latest value."""
    current = int(replicas[-1])
    if proposals[-1] > current:
        limit = max(2 * current, current + 4)
        if settings[UP_PODS]:
            limit = int(replicas[-min(UP_PERIOD_TICKS, len(replicas))] + settings[UP_PODS])
        return max(min(int(proposals[-int(settings[UP_WINDOW_TICKS]) :].min()), limit), current)
    period = min(int(settings[DOWN_PERIOD_TICKS]), len(replicas))
    limit = int(replicas[-period]) - 1 if period else 0
    return min(max(int(proposals[-int(settings[DOWN_WINDOW_TICKS]) :].max()), limit), current)
