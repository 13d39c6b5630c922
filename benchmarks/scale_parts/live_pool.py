"""Time an operator's ticks on a live pool, alone or in turns with another checkout's."""

import re
import time
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from apportion_loadgen.cluster.controlplane import ControlPlane, direct_session
from apportion_loadgen.workloads import Json
from scale_parts.live_world import PODS_PER_APP, LiveWorld, patience_seconds, say
from support.operator_process import THIS_CHECKOUT, Operator, cpu_seconds, metric_sum, resident_mib
from support.waiting import until


class Turn(NamedTuple):
    """What one operator did between settling and being stopped."""

    tick_seconds: list[float]
    intervals: float
    peak_resident_mib: float
    api_writes: Counter[str]
    counted: Counter[str]


def time_live_pool(world: LiveWorld, ticks: int, beside: Path | None, turns: int) -> Json:
    size = {"apps": world.apps, "pods": world.apps * PODS_PER_APP, "nodes": world.nodes}
    if beside is None:
        return size | summary([take_turn(world, THIS_CHECKOUT, ticks)])
    ours: list[Turn] = []
    theirs: list[Turn] = []
    order = [(beside, theirs), (THIS_CHECKOUT, ours)]
    for _ in range(turns):
        for checkout, taken in order:
            taken.append(take_turn(world, checkout, ticks))
        order.reverse()  # Queries grow dearer as Prometheus' chunks fill, so neither may always go first.
    own, other = summary(ours), summary(theirs)
    ratio = round(own["medianTickSeconds"] / other["medianTickSeconds"], 3)
    return size | own | {"beside": other, "medianTickRatio": ratio}


def summary(turns: Sequence[Turn]) -> Json:
    """The CPU seconds are all that a process used in an interval, so Prometheus' include its scrape."""
    seconds, intervals = [each for turn in turns for each in turn.tick_seconds], sum(turn.intervals for turn in turns)
    writes = sum((turn.api_writes for turn in turns), Counter[str]())
    counted = sum((turn.counted for turn in turns), Counter[str]())
    return {
        "ticks": len(seconds),
        "medianTickSeconds": round(float(np.median(seconds)), 3),
        "p95TickSeconds": round(float(np.percentile(seconds, 95)), 3),
        "operatorCpuSecondsPerTick": round(counted["operator_cpu_ms"] / 1000 / intervals, 2),
        "prometheusCpuSecondsPerTick": round(counted["prometheus_cpu_ms"] / 1000 / intervals, 2),
        "peakResidentMiB": max(turn.peak_resident_mib for turn in turns),
        "apiWrites": writes.total(),
        "holds": counted["holds"],
        "apiWritesByResource": dict(writes),
        "queriesPerTick": round(counted["queries"] / intervals),
        "transitionsPerTick": round(counted["transitions"] / intervals),
    }


def take_turn(world: LiveWorld, checkout: Path, ticks: int) -> Turn:
    with Operator(world.cluster, checkout=checkout) as operator:
        say(f"The operator of {checkout} is process {operator.pid}. Waiting for every app to settle.")

        def settled() -> bool:
            written, before = api_writes(world.api), counters(world, operator)
            time.sleep(2 * world.interval_seconds)
            writes, rows = (
                (api_writes(world.api) - written).total(),
                (counters(world, operator) - before)["transitions"],
            )
            say(f"{writes} writes and {rows} transitions in two intervals.")
            return writes == 0 and rows >= world.apps

        until(settled, max(patience_seconds(world.apps), 120 * world.interval_seconds))
        say("Timing.")
        written, before, started = api_writes(world.api), counters(world, operator), time.monotonic()
        seconds = tick_seconds(operator, ticks, world.interval_seconds)
        counted, intervals = counters(world, operator) - before, (time.monotonic() - started) / world.interval_seconds
        return Turn(seconds, intervals, resident_mib(operator.pid, peak=True), api_writes(world.api) - written, counted)


def counters(world: LiveWorld, operator: Operator) -> Counter[str]:
    with direct_session() as session:
        theirs, own = session.get(f"{world.prometheus.url}/metrics", timeout=30).text, operator.page()
    return Counter(
        queries=round(metric_sum(theirs, "prometheus_http_requests_total", handler="/api/v1/query")),
        transitions=round(metric_sum(own, "apportion_transitions_total", outcome="logged")),
        holds=round(metric_sum(own, "apportion_holds_total")),
        operator_cpu_ms=round(1000 * cpu_seconds(operator.pid)),
        prometheus_cpu_ms=round(1000 * cpu_seconds(world.prometheus.server.pid)),
    )


def api_writes(api: ControlPlane) -> Counter[str]:
    """By resource, whoever wrote. Leases are left out."""
    page, writes = api.session.get(f"{api.admin.server}/metrics", timeout=30).text, Counter[str]()
    for line in page.splitlines():
        if line.startswith("apiserver_request_total") and re.search('verb="(POST|PUT|PATCH|APPLY|DELETE)"', line):
            writes[re.findall(',resource="([^"]*)"', line)[0]] += round(float(line.rpartition(" ")[2]))
    del writes["leases"]
    return writes


def tick_seconds(operator: Operator, ticks: int, interval_seconds: float) -> list[float]:
    """From the operator's own histogram, which is read often enough to see each tick alone."""
    seconds, last = [], None
    while len(seconds) < ticks:
        page = operator.page()
        now = np.array([metric_sum(page, f"apportion_tick_duration_seconds_{part}") for part in ("count", "sum")])
        if last is not None and (passed := int(now[0] - last[0])):
            seconds += [(now[1] - last[1]) / passed] * passed
        last = now
        time.sleep(0.7 * interval_seconds)
    return seconds
