"""The backtest's twin and replay, on histories that are made here from an M/M/1 queue."""

import os
import pickle
import subprocess
import sys
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest

from apportion_models.backtest import verdict
from apportion_models.backtest.history import History
from apportion_models.backtest.verdict import Declined, compare, fitted
from apportion_models.domain.observation import App, Workload
from apportion_models.domain.problems import Problem
from apportion_models.domain.reasons import Reason
from apportion_models.domain.sla import Sla
from apportion_models.domain.timing import timing_of
from apportion_models.kinds.requests.reading import RequestReading
from apportion_models.specs.app import ManagedAppSpec
from apportion_models.specs.curve import SLACurveSpec
from apportion_models.specs.pool import UNCAPPED, CapacityPoolSpec
from support.specs import APP, POOL

SPEC = CapacityPoolSpec.model_validate(POOL)
WINDOWS, CORE = 240, {"cpu": 1000}


def history(name="web", pods=20, latency="250ms", slow=(), failing=(), gap=(), **spec):
    """A pod serves 50 requests/s, and meets 250 ms up to 38."""
    load = 300 + 150 * np.sin(np.arange(WINDOWS) / 5)
    means = 1 / (50 - load / pods)
    means[list(slow)] *= 10
    readings = [
        None if window in gap else RequestReading(rate, rate * 0.5 * (window in failing), mean, 3 * mean)
        for window, (rate, mean) in enumerate(zip(load.tolist(), means.tolist(), strict=True))
    ]
    load[list(gap)] = np.nan
    sla = Sla(SLACurveSpec.model_validate({"percentile": 95, "objective": {"latency": latency, "penaltyPerHour": 20}}))
    workload = Workload(pods, pods, pods, 0, CORE, CORE, 30)
    app = App(f"shop/{name}", name, ManagedAppSpec.model_validate(APP | spec), UNCAPPED, workload, (sla,))
    counts = np.full(4 * WINDOWS, float(pods))
    return History(app, timing_of(SPEC), 0, counts, counts, 4, np.repeat(load, 4), readings)


def replayed(*histories, cores=100, helper=None):
    with helper or ThreadPoolExecutor(1) as helper:
        (comparison,) = compare(SPEC, {"cpu": 1000 * cores}, list(map(fitted, histories)), lambda _: None, helper)
    return comparison


def test_spare_replicas_are_saved_and_that_is_marked_as_beyond_what_history_shows():
    comparison = replayed(history())
    actual, ours = comparison.totals(SPEC)
    assert (actual.replica_hours, actual.minutes_over_slo) == (80, 0)
    assert 4 * 300 / 38 < ours.replica_hours < 60
    assert comparison.twin.latency_error < 0.01
    assert comparison.beyond_history_share > 0.5


@pytest.mark.parametrize("fault", ["slow", "failing"])
def test_an_incident_that_load_does_not_explain_befalls_the_replay_too(fault):
    comparison = replayed(history(**{fault: range(100, 103)}))
    assert comparison.replayed.windows.late(comparison.twin.sla)[100:103].all()


@pytest.mark.slow
def test_a_replay_in_two_halves_comes_to_nearly_the_same(monkeypatch):
    whole = replayed(history(failing=[200]))
    monkeypatch.setattr(verdict, "LEAD_WINDOWS", 60)
    halved = replayed(history(failing=[200]))
    assert (halved.replayed.replicas[:600] == whole.replayed.replicas[:600]).all()
    assert (halved.replayed.replicas != whole.replayed.replicas).any()
    # The whole replay has had two hours more in which to learn the wave, and to choose its rule.
    assert halved.totals(SPEC)[1].replica_hours == pytest.approx(whole.totals(SPEC)[1].replica_hours, rel=0.12)
    assert halved.replayed.windows.failed_share[200] == pytest.approx(0.5)


@pytest.mark.slow
def test_the_helpers_work_does_not_change_while_it_is_on_its_way(monkeypatch):
    """A process pool pickles the work in a thread of its own, at some time after `submit`."""

    class Watchful(ThreadPoolExecutor):
        def submit(self, *work):
            self.work, self.submitted = work, pickle.dumps(work)
            return super().submit(*pickle.loads(self.submitted))

    monkeypatch.setattr(verdict, "LEAD_WINDOWS", 60)
    replayed(history(), helper=(helper := Watchful(1)))
    assert pickle.dumps(helper.work) == helper.submitted


@pytest.mark.slow
def test_a_helper_that_dies_leaves_its_half_to_be_replayed_without_it(monkeypatch):
    monkeypatch.setattr(verdict, "LEAD_WINDOWS", 60)
    alone = replayed(history(), helper=ProcessPoolExecutor(1, initializer=os._exit, initargs=(9,)))
    helped = replayed(history(), helper=ProcessPoolExecutor(1))
    assert (alone.replayed.replicas == helped.replayed.replicas).all()


def test_the_helper_ends_when_the_command_is_killed():
    script = (
        "import os; from apportion.commands.backtest.run import ProcessPoolExecutor, end_with_parent;"
        "helper = ProcessPoolExecutor(1, initializer=end_with_parent); helper.submit(int).result(); os._exit(9)"
    )
    # The output's pipe stays open for as long as the helper lives.
    assert subprocess.run([sys.executable, "-c", script], capture_output=True, timeout=120).returncode == 9


def test_a_gap_counts_for_neither_side():
    actual, ours = replayed(history(gap=range(60, 120), minReplicas=20)).totals(SPEC)
    assert actual.replica_hours == ours.replica_hours == 60


def test_a_declined_app_keeps_its_share_of_the_pool():
    other = history("other", pods=30)
    other = replace(other, app=replace(other.app, problem=Problem(Reason.NO_DATA, "")))
    comparison = replayed(history(), other, cores=39)
    assert comparison.replayed.replicas[20:].max() == 9
    assert comparison.totals(SPEC)[1].minutes_over_slo > 30


@pytest.mark.parametrize(
    ("past", "reason"),
    [
        ({"latency": "40ms"}, "ObjectiveOutOfReach"),
        ({"slow": range(0, WINDOWS, 10)}, "PoorFit"),
        ({"gap": range(20, WINDOWS)}, "TooLittleHistory"),
    ],
)
def test_what_cannot_be_believed_is_declined(past, reason):
    assert isinstance(fit := fitted(history(**past)), Declined)
    assert fit.problem.reason == reason


def test_start_up_time_is_read_from_the_counts_and_pending_pods_are_not_paid_for():
    replicas = np.repeat([2.0, 4, 2, 6, 2, 9] * 4, 40)
    ready = np.minimum(np.minimum(replicas, np.roll(replicas, 5)), 6)
    past = replace(history(), replicas=replicas, ready=ready)
    assert past.startup_ticks == 6
    assert past.startup_seconds == pytest.approx(5.5 * 15)
    assert past.paid_pods.max() == 6


def test_pods_beyond_the_pool_pay_the_tiers_price_in_fact_and_in_the_replay():
    tier = {"capacity": {"cpu": 30}, "pricePerHour": {"cpu": 0.14}}
    pool, own = CapacityPoolSpec.model_validate(POOL | {"pricePerHour": {"cpu": 0.04}, "burst": [tier]}), {"cpu": 5000}
    with ThreadPoolExecutor(1) as helper:
        (comparison,) = compare(pool, own, [fitted(history())], lambda _: None, helper)
    beyond_hours = np.maximum(comparison.replayed.replicas - 5, 0).sum() / 240
    assert beyond_hours > 10
    assert verdict.rent_surcharges(pool, own, [comparison], []) == pytest.approx((15 * 4 * 0.1, beyond_hours * 0.1))


@pytest.mark.slow
def test_an_app_that_a_schedule_closes_fails_its_requests_meanwhile_and_opens_again():
    closed = {"start": "0 1 * * *", "end": "0 2 * * *", "maxReplicas": 0}
    comparison = replayed(history(minReplicas=0, schedules=[closed]))
    late = comparison.replayed.windows.late(comparison.twin.sla)
    assert not comparison.replayed.replicas[245:480].any()
    assert late[62:120].all()
    assert late[135:].mean() < 0.1


def with_second_objective(past, latency):
    """It judges the p99, which for these pods is 4.6 times the mean."""
    sla = Sla(SLACurveSpec.model_validate({"percentile": 99, "objective": {"latency": latency, "penaltyPerHour": 5}}))
    spec = ManagedAppSpec.model_validate(APP | {"slaRef": None, "slaRefs": [{"name": "most"}, {"name": "nearly-all"}]})
    return replace(past, app=replace(past.app, spec=spec, objectives=(past.app.sla, sla)))


@pytest.mark.slow
def test_a_second_objective_steers_the_replay_and_is_scored_by_itself():
    past = history(pods=40, slow=[100], latency="2s")
    alone, both = replayed(past), replayed(with_second_objective(past, "130ms"))
    (loose, _), (tight, tight_replayed) = (each.misses() for each in both.by_objective)
    assert (loose, tight) == ((0, 0), (1, pytest.approx(5 / 60)))
    assert 1 <= tight_replayed.minutes < 12
    assert both.twin.by_objective[1].latency_error < 0.01
    assert both.totals(SPEC)[0].cost == pytest.approx(alone.totals(SPEC)[0].cost + 5 / 60)
    # A pod meets the second objective up to 14.6 requests/s.
    assert alone.totals(SPEC)[1].replica_hours < 4 * 300 / 14.6 < both.totals(SPEC)[1].replica_hours


def test_the_objective_that_rules_out_a_replay_is_named():
    problem = fitted(with_second_objective(history(), "60ms")).problem
    assert problem.reason == "ObjectiveOutOfReach"
    assert problem.message.startswith("For SLACurve nearly-all: Even an idle pod has a p99")
