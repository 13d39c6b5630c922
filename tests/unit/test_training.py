"""From a log to a judged candidate."""

import math
import re
from dataclasses import replace

import numpy as np
import pytest
import torch

from apportion_models.curves.learned.codec import decode, encode
from apportion_models.curves.learned.network import Ensemble
from apportion_models.curves.learned.twin import CostTwin
from apportion_models.domain.revision import revision_of
from apportion_models.domain.timing import Timing
from apportion_models.training import gate
from apportion_models.training.belief_replay import replay_beliefs
from apportion_models.training.fitting import forward
from apportion_models.training.logs import read_log
from apportion_models.training.publish import spec_of
from apportion_models.training.trainer import Options, Refusal, train_pool
from apportion_models.training.twin_fit import fit_twin
from support.learning import OPTIONS, candidate, rows, served, serving, subject, trained
from support.world import sla

pytestmark = pytest.mark.xdist_group("trained model")


def twin_of(log):
    """Queueing's beliefs are those of the true log, so that only the fit sees the change."""
    (beliefs,) = replay_beliefs([read_log(subject(), rows()[: len(log)])])
    return fit_twin(replace(beliefs, log=read_log(subject(), log))).twin


def test_a_model_learns_a_timer_passes_the_gate_and_costs_less_than_queueing_on_unseen_time():
    assert (candidate().passed, candidate().verdict.rival) == (True, "Queueing")
    learned, queueing = (serving(model)[0].finish().summary(slice(1, 2)) for model in (served(), None))
    assert learned["cost"] < 0.8 * queueing["cost"]
    assert learned["violationShare"] < 0.02


def test_the_twin_finds_the_knee_the_start_up_time_and_the_cold_pods():
    twin = candidate().twin
    # An M/M/2 queue of 50 ms has its 95th percentile at 500 ms near 33.5 requests/s.
    assert candidate().knee_requests_per_second == pytest.approx(33.5, rel=0.12)
    assert twin.startup_ticks.item() == pytest.approx(3, abs=0.4)
    assert twin.cold_drag.item() + twin.cold_step.item() > 0.05


@pytest.mark.slow
def test_the_twin_does_not_take_an_app_that_is_near_its_objective_for_a_late_one():
    def near_the_objective(row):
        return replace(row, latency_seconds=max(row.latency_seconds, 0.425))

    log = [replace(row, histogram=None) for row in rows()[:1440]]
    usual, near = (twin_of(own) for own in (log, list(map(near_the_objective, log))))
    assert near.knee_offset.item() == pytest.approx(usual.knee_offset.item(), abs=0.03)
    assert near.blur.item() == pytest.approx(usual.blur.item(), rel=0.25)


@pytest.mark.slow
def test_the_twin_learns_that_new_pods_are_late_at_any_load():
    log = [replace(row, histogram=None) for row in rows()[:1440]]
    added = np.diff([row.ready_pods for row in log], prepend=log[0].ready_pods) > 0
    spoiled = np.convolve(added, np.ones(6))[: len(log)] > 0
    late = [replace(row, latency_seconds=0.8) if cold else row for row, cold in zip(log, spoiled, strict=True)]
    assert twin_of(log).cold_late.item() < 0.1
    assert twin_of(late).cold_late.item() > 0.3


@pytest.mark.slow
def test_the_twin_counts_failures_as_late_replies_unless_they_are_always_there():
    def failing(row):
        return replace(row, failures_per_second=0.08 * row.requests_per_second)

    log = [replace(row, histogram=None) for row in rows()[:1440]]
    busy = np.percentile([row.requests_per_second / row.ready_pods for row in log], 70)
    when_busy = [failing(row) if row.requests_per_second / row.ready_pods > busy else row for row in log]
    usual = twin_of(log).knee_offset.item()
    assert twin_of(when_busy).knee_offset.item() < usual - 0.1
    assert twin_of(list(map(failing, log))).knee_offset.item() == pytest.approx(usual, abs=0.02)


def test_an_input_that_never_varied_in_training_has_no_say_when_it_is_served():
    forecast = served().weights.forecast  # Its log is too short to have a yesterday.
    constant = forecast.input_scale > 1e6
    assert constant.any()
    moved = forecast.outputs(forecast.input_mean + 3 * constant)
    np.testing.assert_allclose(moved, forecast.outputs(forecast.input_mean), atol=1e-6)


def test_the_twins_pods_start_late_and_cold_and_go_at_once():
    twin = CostTwin(*np.array([0, 0.02, 0, 0, 2, 1, 0, 1, 0], dtype=float)[:, None])
    ready, cold_share = twin.pods(np.array([4.0, 8, 8, 8, 8, 8, 2, 8]))
    assert ready.tolist() == [4, 4, 4, 6, 8, 8, 2, 2]
    assert cold_share.tolist() == pytest.approx([0, 0, 0, 1 / 3, 1 / 4, 0, 0, 0])


@pytest.mark.parametrize("part", ["forecast", "advantage"])
def test_numpy_serves_the_stored_weights_as_torch_computes_them(part):
    # The gate may have left the value network out, so one with random weights stands in for it.
    model, random = candidate().model, np.random.default_rng(0)
    blank = model.weights.advantage
    advantage = Ensemble(*blank[:2], *(random.normal(0, 0.2, array.shape) for array in blank[2:]))
    model = replace(model, weights=model.weights._replace(advantage=advantage))
    decoded = decode("timed-1", spec_of(replace(candidate(), model=model)))
    network, stored = getattr(model.weights, part), getattr(decoded.weights, part)
    spread = np.random.default_rng(0).normal(0, 2, (1, 200, network.first.shape[2]))
    inputs = network.input_mean + network.input_scale * spread
    weights = [torch.tensor(array[0], dtype=torch.float32) for array in network[2:]]
    expected = forward(weights, torch.tensor(spread, dtype=torch.float32).expand(len(weights[0]), -1, -1)).numpy()
    assert expected.std() > 0.01
    np.testing.assert_allclose(stored.outputs(inputs)[0], expected, atol=1e-3)


@pytest.mark.slow
def test_the_same_seed_gives_the_same_model_and_one_no_better_than_the_incumbent_is_rejected():
    again = trained(incumbent=served())
    assert encode(again.model.weights) == encode(candidate().model.weights)
    assert (again.passed, again.verdict.rival) == (False, "timed-1")


@pytest.mark.slow
def test_a_model_is_judged_on_time_that_it_has_not_seen():
    log = rows()
    log[-900:] = [replace(row, time=row.time + 7 * 60) for row in log[-900:]]  # The timer is moved.
    assert trained(log).verdict.replay.loss_share > 3 * candidate().verdict.replay.loss_share


@pytest.mark.slow
def test_the_papers_learner_meets_the_same_gate():
    result = trained(options=replace(OPTIONS, learner="Sarsa"))
    counts, stored = np.arange(30.0), decode("sarsa", spec_of(result)).weights
    np.testing.assert_array_equal(stored.values(200, 8, counts), result.model.weights.values(200, 8, counts))
    assert result.gains.mean() < candidate().gains.mean()
    assert result.passed == (result.gains.mean() > 0 and gate.lower_bound(result.gains) > 0)


@pytest.mark.parametrize(
    ("own", "others", "passes"),
    [
        ((0.1, 0.05), (0, 0), True),
        ((0.1, 1), (0, 0), False),
        ((0.1, 1), (2, 0), True),
        ((-0.1, 0), (2, 0), False),
        ((0.005, 0), (2, 0), False),
    ],
    ids=["sure", "chance", "sure with the pool", "a loss in a good pool", "too small to trust"],
)
def test_the_gate_wants_a_confident_gain(own, others, passes):
    own, others = (mean + swing * np.resize([1, -1], gate.STRETCHES) for mean, swing in (own, others))
    assert gate.passes(own, own + others, incumbent_cost_per_hour=1) is passes


def far_below_the_knee(row):
    calm = {"mean_latency_seconds": 0.051, "latency_seconds": 0.15, "failures_per_second": 0.0, "histogram": None}
    return replace(row, replicas=80, ready_pods=80, reporting_pods=80.0, action_replicas=80, starting_pods=0, **calm)


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda log: [], "holds nothing"),
        (lambda log: log[:240], r"holds 1\.0h .* needs 5\.0h"),
        (lambda log: [*log[:-20], *(replace(row, revision="new") for row in log[-20:])], "Only 5m .* present metrics"),
        (lambda log: [row for place, row in enumerate(log) if place % 70 < 31], "mostly gaps"),
        (lambda log: [replace(row, window_seconds=30.0) for row in log], "present interval and window"),
        (lambda log: list(map(far_below_the_knee, log)), "near their limit in 0 windows"),
        (lambda log: rows("steady"), "nothing to forecast"),
    ],
    ids=["empty", "short", "new metrics", "gaps", "other window", "narrow", "steady"],
)
def test_too_little_or_too_narrow_a_log_says_what_is_missing(change, words):
    (result,) = train_pool([read_log(subject(), change(rows()))], OPTIONS)
    assert isinstance(result, Refusal)
    assert re.search(words, result.message), result.message


@pytest.mark.parametrize(
    "moment",
    [
        lambda _: 1e9,
        lambda time: 1e9 - time,
        lambda time: time / 15,
        lambda time: 0.7 * time,
        lambda time: time % 3600,
        lambda _: math.nan,
        lambda time: 1e12 + time,
    ],
    ids=["all one", "backwards", "crammed", "a little crammed", "an hour over and over", "no number", "no date"],
)
def test_a_log_that_does_not_cover_the_time_that_it_claims_is_refused(moment):
    assert "The timestamps of" in trained([replace(row, time=moment(row.time)) for row in rows()]).message


def test_rows_from_a_clock_that_was_set_back_are_left_out_and_counted():
    log, said = rows()[:200] + rows()[180:300], []
    assert read_log(subject(), log).time.tolist() == [row.time for row in rows()[:300]]
    train_pool([read_log(subject(), log)], OPTIONS, said.append)
    assert said[0].startswith("shop/timed: The timestamps of 20 rows")


def test_short_intervals_count_for_no_more_than_they_lasted():
    log = [replace(row, time=0.7 * row.time, interval_seconds=10.5) for row in rows()[:1300]]
    assert "holds 3.8h" in trained(log).message


def test_the_papers_learner_needs_rows_of_the_present_images():
    log = rows()
    log[-20:] = [replace(row, revision=revision_of("new", subject().spec.metrics)) for row in log[-20:]]
    assert "present images" in trained(log, replace(OPTIONS, learner="Sarsa")).message


def test_by_default_half_a_day_is_too_little():
    assert "needs 20.0h" in trained(options=Options()).message


def test_a_break_in_the_log_is_never_bridged():
    log = rows()[:100] + rows()[103:200]
    log[150] = replace(log[150], boundary="restart")
    assert np.flatnonzero(~read_log(subject(), log).valid).tolist() == [100, 101, 102, 153]


def test_old_rows_are_judged_by_todays_curve():
    stricter = sla(percentile=99, objective={"latency": "250ms", "penaltyPerHour": 8})
    then, now = read_log(subject(), rows()), read_log(subject(objectives=(stricter,)), rows())
    assert now.measured.all()
    assert now.loss_shares.mean() > 2 * then.loss_shares.mean()
    assert not len(read_log(subject(timing=Timing(60, 60)), rows()))
