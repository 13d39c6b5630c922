from dataclasses import fields
from itertools import pairwise

import numpy as np
import pytest

from apportion_models.curves.interface import Signals
from apportion_models.curves.queueing.classic import MeanValueAnalysis, ParallelMM1, closed_latency_seconds
from apportion_models.domain.timing import Timing
from support.specs import points
from support.world import Service, World, counts, missed_share, objective, sla

# Under this curve, the value is minus the mean latency.
TIMING = Timing(15, 60)
LATENCY_ITSELF = sla(**points(("0.000001ms", 0), ("100s", -100)))


def appraise(model, **given):
    values = dict.fromkeys((field.name for field in fields(Signals)), 0.0) | {"usable": True, "complete": True} | given
    return model.appraise(Signals(**{name: np.array([value]) for name, value in values.items()}), 9).values_per_hour[0]


def test_mm1_follows_the_papers_formulas():
    model = ParallelMM1(TIMING)
    model.set_rows([LATENCY_ITSELF], np.array([-1]))
    values = appraise(model, requests_per_second=200, successes_per_pod=100, mean_latency_seconds=0.05)
    assert values[2:5] == pytest.approx([-1 / (120 - 200 / n) for n in (2, 3, 4)])
    assert values[0] < values[1] < -100  # Deep overload is worse than slight.
    values = appraise(model, requests_per_second=200, successes_per_pod=100, mean_latency_seconds=0.025)
    assert values[2] == pytest.approx(-1 / (122 - 100))  # mu moved a tenth of the way from 120 to 140.


def test_the_closed_form_equals_the_mva_recursion():
    queue, latencies = 0.0, []
    for customers in range(1, 200):
        latencies.append((1 + queue) / 120)
        queue = customers * latencies[-1] / (latencies[-1] + 0.17)
    assert closed_latency_seconds(np.arange(1.0, 200), 120, 0.17) == pytest.approx(latencies)
    assert closed_latency_seconds(np.array([1e9]), 120, 0.17) == pytest.approx(1e9 / 120 - 0.17)


def test_mva_derives_think_time_and_service_rate_from_the_readings():
    model = MeanValueAnalysis(TIMING)
    model.set_rows([LATENCY_ITSELF], np.array([-1]))
    values = appraise(model, requests_per_second=200, successes_per_pod=100, mean_latency_seconds=0.05, customers=44)
    assert values[1:] == pytest.approx(-closed_latency_seconds(44 / np.arange(1.0, 9), 120, 0.17), abs=1e-8)


@pytest.mark.parametrize("kind", [ParallelMM1, MeanValueAnalysis])
def test_a_reading_of_part_of_a_window_stands_in_only_until_the_first_whole_one(kind):
    misled, fresh = kind(TIMING), kind(TIMING)
    for model in (misled, fresh):
        model.set_rows([LATENCY_ITSELF], np.array([-1]))
    sliver = {"requests_per_second": 0.2, "successes_per_pod": 0.1, "mean_latency_seconds": 0.01, "customers": 44}
    whole = {"requests_per_second": 200, "successes_per_pod": 100, "mean_latency_seconds": 0.05, "customers": 44}
    assert appraise(misled, **sliver, complete=False)[1] == pytest.approx(-0.01, rel=0.01)
    expected = appraise(fresh, **whole)
    assert appraise(misled, **whole) == pytest.approx(expected)
    appraise(misled, **sliver, complete=False)
    assert appraise(misled, **whole) == pytest.approx(expected)


@pytest.mark.parametrize("readings_before", [0, 30], ids=["traffic starts", "traffic stalls"])
def test_a_whole_window_with_hardly_a_request_does_not_hide_the_load_from_mva(readings_before):
    def reading(rate, latency_seconds):
        return {"requests_per_second": rate, "successes_per_pod": rate, "mean_latency_seconds": latency_seconds}

    misled, fresh = MeanValueAnalysis(TIMING), MeanValueAnalysis(TIMING)
    for model in (misled, fresh):
        model.set_rows([LATENCY_ITSELF], np.array([-1]))
    saturated = reading(24, 0.25)
    for _ in range(readings_before):
        appraise(misled, **saturated, customers=20)
    appraise(misled, **reading(0.2, 0.04), customers=20)
    for _ in range(10):
        values = appraise(misled, **saturated, customers=20)
    expected = appraise(fresh, **saturated, customers=20)
    assert values[2] - values[1] > 0.75 * (expected[2] - expected[1])


def test_mva_follows_a_lasting_change_of_think_time():
    model = MeanValueAnalysis(TIMING)
    model.set_rows([LATENCY_ITSELF], np.array([-1]))
    pod = {"successes_per_pod": 100, "mean_latency_seconds": 0.05, "customers": 44}
    for rate in [200] * 60 + [100] * 60:
        values = appraise(model, requests_per_second=rate, **pod)
    assert values[1:] == pytest.approx(-closed_latency_seconds(44 / np.arange(1.0, 9), 120, 0.39), rel=0.01)


# Each pod can serve 20 requests/s at most, and the model is told none of this.
@pytest.mark.parametrize(
    "pod",
    [
        {"workers": 1, "service_seconds": 0.05},
        {"workers": 2, "service_seconds": 0.1},
        {"workers": 8, "service_seconds": 0.4, "sla": objective(latency="1500ms")},
        {"service_cv": 2, "sla": objective(latency="1s")},
        {"failures_visible": False},
        {"sla": sla(sigmoid={"midpoint": "250ms", "width": "30ms", "bestPerHour": 1, "worstPerHour": -4})},
        {"sla": sla(percentile=99, **points(("600ms", 0), ("1200ms", -5)))},
    ],
)
def test_adaptive_finds_the_knee_from_a_histogram_alone(pod):
    web = Service("shop/web", rate=50, replicas=12, **pod)
    world = World(web)
    world.run(20)
    web.rate = 200
    world.run(20)
    world.run(20)
    assert 11 < web.last.knee_requests_per_second < 21
    assert 11 <= min(counts(web)) <= max(counts(web)) <= 20
    assert np.mean([d.app.reading.value_per_hour(web.sla) for d in web.history]) > web.sla.worst_and_best[1] - 0.3


def test_a_higher_penalty_buys_more_headroom():
    cheap, dear = (Service(f"shop/{n}", rate=150, replicas=12, sla=objective(n)) for n in (2, 2000))
    World(cheap, dear).run(40)
    assert dear.replicas > cheap.replicas + 1


def test_a_slower_release_is_relearned():
    web = Service("shop/web", rate=100, replicas=9)
    world = World(web)
    world.run(30)
    knee = web.last.knee_requests_per_second
    web.service_seconds *= 1.5
    world.run(15)
    world.run(15)
    assert web.last.knee_requests_per_second < 0.7 * knee
    assert missed_share(web) < 0.05


def test_pods_that_shed_load_with_fast_errors_are_scaled_up():
    web = Service("shop/web", rate=150, replicas=5, workers=8, service_seconds=0.4, timeout_seconds=0)
    web.sla = objective(latency="2s")
    world = World(web)
    world.run(15)
    assert min(counts(web)) >= 5
    world.run(15)
    assert missed_share(web) < 0.1


def test_errors_that_replicas_cannot_cure_are_probed_once_and_not_chased():
    web = Service("shop/web", rate=100, replicas=9)
    world = World(web)
    world.run(20)
    healthy, web.error_share = web.replicas, 0.3
    world.run(30)
    assert max(counts(web)) <= 2.5 * healthy
    assert web.replicas <= healthy + 2


@pytest.mark.parametrize("rate", [2, 10])
@pytest.mark.parametrize("error_share", [0.01, 0.02, 0.03, 0.05, 0.1])
@pytest.mark.slow
def test_the_ups_and_downs_of_a_quiet_apps_usual_errors_are_not_chased(rate, error_share):
    web = Service("shop/web", rate=rate, replicas=3, error_share=error_share, spec={"minReplicas": 3})
    World(web).run(180)
    probes = sum(before == 3 < after for before, after in pairwise([3, *counts(web)]))
    assert probes <= (1 if error_share >= 0.02 else 0)
    assert counts(web).count(3) > 0.75 * len(web.history)


def test_a_quiet_app_that_sheds_load_is_scaled_up_too():
    web = Service("shop/web", rate=5, replicas=1, service_seconds=0.4, timeout_seconds=0, sla=objective(latency="2s"))
    world = World(web)
    world.run(20)
    world.run(60)
    assert np.mean([decision.app.reading.failed_share for decision in web.history]) < 0.04


def test_shedding_that_creeps_up_with_the_load_is_not_taken_for_usual_errors():
    web = Service("shop/web", rate=30, replicas=5, workers=8, service_seconds=0.4, timeout_seconds=0)
    web.sla = objective(latency="2s")
    world, failed = World(web), []
    for _ in range(180):
        web.rate *= 1.006
        world.run(1)
        failed.append(web.last.app.reading.failed_share)
    assert np.mean(failed[-60:]) < 0.02


def test_an_unreachable_objective_neither_strips_nor_inflates_the_app():
    web = Service("shop/web", rate=100, replicas=9, sla=objective(latency="10ms"))
    world = World(web)
    world.run(30)
    assert 6 <= web.replicas <= 18
    assert web.last.app.reading.failed_share == 0


def test_mm1_scales_one_worker_pods_in_closed_loop_with_the_world():
    web = Service("shop/web", rate=30, workers=1, service_seconds=0.05, spec={"queueing": {"model": "MM1"}})
    world = World(web)
    world.run(10)
    quiet, web.rate = web.replicas, 120
    world.run(15)
    assert web.last.model == "MM1"
    assert web.replicas >= max(3 * quiet - 1, 7)
