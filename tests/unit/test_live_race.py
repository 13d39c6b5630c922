"""What the live race's fairness rests on: its training days, its promotions, and its reading of the kubelets."""

import asyncio
import time
from importlib import import_module
from pathlib import Path

import numpy as np
import pytest

from apportion_loadgen.sample_app import compute
from apportion_loadgen.traces.trace import Trace
from apportion_models.errors import InputError


@pytest.fixture
def part(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "benchmarks")
    return lambda name: import_module(f"live_race.{name}")


def line(metric, pod, value, seconds, container="main"):
    labels = f'container="{container}",namespace="hpa",pod="{pod}"'
    return f"container_cpu_{metric}_total{{{labels}}} {value} {1000 * seconds}\n"


def test_the_raced_day_and_later_ones_do_not_reach_the_training_log(part):
    case, values = part("case"), np.random.default_rng(0).uniform(1, 2, 5 * 1440)
    changed = np.concatenate([values[: 3 * 1440], 9 * values[3 * 1440 :] ** 2])
    one, other = (case.days_before([Trace(60, v)] * 2, 3, 3, case.COMPUTING) for v in (values, changed))
    for app in case.APPS:
        assert np.array_equal(one[app].values, other[app].values)
    with pytest.raises(InputError, match="4 days before day 4"):
        case.days_before([Trace(60, values)] * 2, 3, 4, case.COMPUTING)


@pytest.mark.parametrize(
    ("passed", "overruled", "promoted", "forced"),
    [(True, False, True, False), (True, True, True, False), (False, False, False, False), (False, True, True, True)],
)
def test_a_rejected_model_is_promoted_only_on_request_and_the_result_says_so(part, passed, overruled, promoted, forced):
    models = {"web": {"spec": {"trainedOn": {}, "evidence": {"passed": passed}}}}
    contender = part("contenders").Contender("trained", models=models, promotes_rejected=overruled)
    assert ("promotedAt" in contender.scaling_model("web", "live")["spec"]) == promoted
    assert (contender.verdict("web")["passedGate"], contender.verdict("web")["forced"]) == (passed, forced)


def test_cpu_use_is_the_rate_between_a_pods_last_two_samples_until_the_pod_goes(part):
    meter = part("kubelets").CpuMeter()

    def use_after(page):
        meter.note("node", page)
        return [(use.cores, use.window_seconds) for use in asyncio.run(meter.use("hpa", "web"))]

    assert use_after(line("usage_seconds", "web-1", 1, 100)) == []
    assert use_after(line("usage_seconds", "web-1", 1.5, 102)) == [(0.25, 2)]
    assert use_after(line("usage_seconds", "web-1", 1.5, 102)) == [(0.25, 2)]
    assert use_after("") == []


def test_throttling_counts_only_scored_periods_of_the_apps_container(part):
    meter = part("kubelets").ThrottleMeter()

    def page(periods, throttled):
        whole_pod = line("cfs_periods", "web-1", 7 * periods, 1, container="")
        return (
            line("cfs_periods", "web-1", periods, 1) + line("cfs_throttled_periods", "web-1", throttled, 1) + whole_pod
        )

    meter.note(page(100, 100), counts=False)
    meter.note(page(200, 125), counts=True)
    assert meter.summary("hpa")["throttledShare"] == 0.25


def test_a_computing_request_uses_its_cpu_time_and_lets_others_be_answered_meanwhile():
    async def run():
        request = asyncio.create_task(compute(0.05))
        await asyncio.sleep(0)
        assert not request.done()
        await request

    before = time.thread_time()
    asyncio.run(run())
    assert time.thread_time() - before >= 0.05
