"""The backtest of model servers, on pasts that are simulated request by request or made from a formula."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import cache

import numpy as np
import pytest

from apportion_loadgen.simulator.world import record
from apportion_models.backtest import verdict
from apportion_models.backtest.demand import DemandHistory
from apportion_models.backtest.token_history import TokenHistory
from apportion_models.backtest.transitions import transitions_of
from apportion_models.backtest.verdict import Declined, compare, fitted
from apportion_models.domain.histogram import Histogram
from apportion_models.domain.observation import App, Workload
from apportion_models.domain.timing import timing_of
from apportion_models.kinds.tokens.reading import TokenReading
from apportion_models.specs.app import ManagedAppSpec
from apportion_models.specs.pool import UNCAPPED, CapacityPoolSpec
from support.batching_servers import GPU, between_tokens, first_token
from support.specs import APP, POOL
from support.token_pasts import ServedPast
from support.world import sla

SPEC = CapacityPoolSpec.model_validate(POOL | {"capacity": {GPU: 200}, "pricePerHour": {GPU: 2}})
EDGES, SIZE, WINDOWS = tuple(np.geomspace(0.005, 80, 29).tolist()), {GPU: 4}, 60
WAVE = 1 - 0.6 * np.cos(np.arange(WINDOWS) / 5)


def exponential(mean_seconds):
    return Histogram(EDGES, tuple((-np.expm1(-np.array(EDGES) / mean_seconds)).tolist()), mean_seconds)


def history(rates=10 * WAVE, replicas=8, engines=1, between="55ms", slowness=1.0, **spec):
    """A request has 1,000 and 200 tokens, and takes 0.16 s of an engine whose empty step takes 30 ms."""

    def reading(rate, slower):
        load = rate / replicas / engines
        gap, first = 0.03 / (1 - 0.16 * load), 0.05 + 0.1 / (1 - 0.1 * load)
        return TokenReading(
            started_per_second=rate,
            prompt_tokens_per_second=1000 * rate,
            generated_tokens_per_second=200 * rate,
            running=200 * rate * gap,
            waiting=0.0,
            engines=float(replicas * engines),
            reporting_pods=float(replicas),
            first_token=exponential(first * slower),
            between_tokens=exponential(gap),
        )

    curves = {"slaRef": None, "slaRefs": [{"name": "first"}, {"name": "between"}], "metrics": {"preset": "vllm"}}
    workload, objectives = Workload(1, 1, 1, 0, SIZE, SIZE, 120), (first_token(), between_tokens(between))
    app = App("shop/chat", "chat", ManagedAppSpec.model_validate(APP | curves | spec), UNCAPPED, workload, objectives)
    pairs = np.column_stack(np.broadcast_arrays(rates, slowness)).tolist()
    readings = [None if np.isnan(rate) else reading(rate, slower) for rate, slower in pairs]
    counts = np.full(4 * len(rates), float(replicas))
    return TokenHistory(app, timing_of(SPEC), 0, counts, counts, 4, np.repeat(1000 * rates, 4), readings)


def replayed(*histories, gpus=200, helper=None):
    return compare(SPEC, {GPU: gpus}, list(map(fitted, histories)), lambda _: None, helper)


@cache
def simulated(**engine):
    return ServedPast(6, **engine)


@pytest.mark.slow
def test_the_twin_finds_the_engine_that_was_simulated():
    twin = fitted(simulated().under_keda(20).token_history(0))
    history, room = twin.history, twin.engine.room
    assert twin.engine.costs[:3] == pytest.approx((0.03, 0.0003, 0.0001), rel=0.15)
    assert not room.seen_full
    assert room.kv_tokens == pytest.approx(400_000, rel=0.15)
    assert history.per_request(history.demand_by_window.reply_tokens) == pytest.approx(200, rel=0.05)
    assert history.startup_seconds == pytest.approx(240, rel=0.1)
    assert all(judged.fit_check().latency_error < 0.06 for judged in twin.by_objective)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("engine", "per_replica"),
    [({}, 8), ({}, 24), ({"perThousandContextTokens": "0.3ms"}, 20), ({"maxBatch": 20}, 10)],
    ids=["wasteful", "tight", "attention", "small batch"],
)
def test_a_replay_comes_close_to_what_the_decider_would_really_have_done(engine, per_replica):
    world = simulated(**engine)
    past, truth = world.under_keda(per_replica), world.under_apportion()
    (comparison,) = replayed(past.token_history(0))
    (actual, ours), really = comparison.totals(SPEC), truth.token_history(0)
    assert actual.gpu_hours == pytest.approx(4 * past.rows[:, 0, record.PLACED].sum() / 240, rel=0.03)
    assert ours.gpu_hours == pytest.approx(4 * truth.rows[:, 0, record.PLACED].sum() / 240, rel=0.12)
    for place, judged in enumerate(comparison.by_objective):
        late = really.for_objective(place).windows.late(judged.twin.sla).sum()
        assert judged.misses()[1].minutes == pytest.approx(late, abs=8)
    assert comparison.twin.engine.room[:2] == ((20, True) if "maxBatch" in engine else (128, False))


@pytest.mark.slow
def test_in_a_short_pool_the_cheaper_model_is_the_one_that_is_late_as_in_truth():
    world = ServedPast(4, gpus=48, penalties={"chat": 600, "internal": 40})
    past, truth = world.under_keda(22), world.under_apportion()
    chat, internal = replayed(past.token_history(0), past.token_history(1), gpus=48)
    assert (chat.replayed.replicas + internal.replayed.replicas).max() == 12
    assert chat.totals(SPEC)[1].minutes_over_slo < 15
    late = sum(
        truth.token_history(1).for_objective(n).windows.late(own).sum()
        for n, own in enumerate(world.scenario.apps[1].objectives)
    )
    assert internal.totals(SPEC)[1].minutes_over_slo == pytest.approx(late, rel=0.25)
    assert late > 60


def test_spare_gpus_are_saved_and_a_gap_counts_for_neither_side():
    rates = np.where(np.arange(WINDOWS) // 10 == 3, np.nan, 10 * WAVE)
    (comparison,) = replayed(history(rates, replicas=12))
    actual, ours = comparison.totals(SPEC)
    assert (actual.gpu_hours, actual.cost, actual.minutes_over_slo) == pytest.approx((40, 80, 0))
    assert ours.gpu_hours < 36
    assert comparison.beyond_history_share > 0.1


def test_a_spell_in_which_the_server_had_hung_is_a_gap():
    past = history()
    idle = dict.fromkeys(("started_per_second", "prompt_tokens_per_second", "generated_tokens_per_second"), 0.0)
    hung = replace(past.readings[0], **idle, waiting=40.0, first_token=None, between_tokens=None)
    known = replace(past, readings=[*past.readings[:50], *[hung] * 10]).known
    assert known.tolist() == [True] * 50 + [False] * 10


def test_too_few_replicas_miss_first_one_objective_and_then_both():
    # A replica meets the second up to 2.8 requests/s, and cannot serve more than 4.9.
    for most, first_is_missed in ((4, False), (2, True)):
        (comparison,) = replayed(history(maxReplicas=most))
        first, between = (judged.misses()[1] for judged in comparison.by_objective)
        assert (first.minutes > 0, between.minutes > 15) == (first_is_missed, True)
        assert between.lost_value >= 320 * between.minutes / 60 - 1e-6


def test_the_engines_of_a_replica_each_take_a_share():
    twin = fitted(history(20 * WAVE, engines=2))
    assert twin.history.engines_per_replica == 2
    assert twin.engine.costs.work_seconds(1000, 200) == pytest.approx(0.16, rel=0.05)


@pytest.mark.parametrize(
    ("past", "reason", "words"),
    [
        ({"rates": 10 * WAVE[:20]}, "TooLittleHistory", "A twin needs 30"),
        ({"rates": WAVE, "replicas": 30}, "TooLittleHistory", "how they slow down"),
        ({"slowness": np.repeat([1, 3, 1, 3], 15)}, "PoorFit", "For SLACurve first: The twin's latency"),
        ({"between": "20ms", "replicas": 16}, "ObjectiveOutOfReach", "For SLACurve between: Even an idle"),
    ],
)
def test_what_cannot_be_believed_is_declined(past, reason, words):
    assert isinstance(fit := fitted(history(**past)), Declined)
    assert fit.problem.reason == reason
    assert words in fit.problem.message


def test_an_objective_whose_histogram_is_missing_is_declined():
    past = history()
    whole = sla(percentile=95, objective={"latency": "30s", "penaltyPerHour": 10})
    fit = fitted(replace(past, app=replace(past.app, objectives=(first_token(), whole))))
    assert fit.problem.reason == "NoData"


def test_a_model_server_shares_its_gpus_with_an_app_of_another_kind():
    spec = ManagedAppSpec.model_validate(APP | {"metrics": {"demand": {"query": "q", "perReplica": 1}}})
    cheap = sla(objective={"latency": "1s", "penaltyPerHour": 80})
    app = App("shop/render", "render", spec, UNCAPPED, Workload(1, 1, 1, 0, SIZE, SIZE, 30), (cheap,))
    counts = np.full(4 * WINDOWS, 4.0)
    chat, render = replayed(
        history(replicas=6), DemandHistory(app, timing_of(SPEC), 0, counts, counts, 4, counts + 2), gpus=40
    )
    assert (chat.replayed.replicas + render.replayed.replicas).max() == 10
    assert render.replayed.replicas[4 * 16] <= 4 < render.replayed.replicas[4 * 18 :].max()


def test_a_model_that_a_schedule_closes_fails_its_requests_meanwhile():
    closed = {"start": "10 0 * * *", "end": "20 0 * * *", "maxReplicas": 0}
    (comparison,) = replayed(history(minReplicas=0, schedules=[closed]))
    failed = comparison.replayed.windows.failed_share
    assert (failed[12:20] == 1).all()
    assert not failed[35:].any()


@pytest.mark.slow
def test_a_replay_in_two_halves_comes_to_nearly_the_same(monkeypatch):
    past = simulated().under_keda(20).token_history(0)
    (whole,) = replayed(past)
    monkeypatch.setattr(verdict, "LEAD_WINDOWS", 80)
    with ThreadPoolExecutor(1) as helper:
        (halved,) = replayed(past, helper=helper)
    assert halved.totals(SPEC)[1].gpu_hours == pytest.approx(whole.totals(SPEC)[1].gpu_hours, rel=0.1)
    assert np.isfinite(halved.replayed.further[0].latency_seconds).all()


def test_transitions_keep_the_whole_reading_and_are_rewarded_by_every_objective():
    past = history(np.array([10, 10, 30, np.nan, 10, 10]))
    past = replace(
        past, replicas=past.replicas[:6], ready=past.ready[:6], prompt_tokens_per_second=np.ones(6), stride=1
    )
    rows = list(transitions_of(past, 8))
    assert [(row.kind, row.boundary) for row in rows] == [("Tokens", "gap"), ("Tokens", None), ("Tokens", "gap")]
    assert [row.reward_per_hour for row in rows] == [-64, -64 - 320, -64]
    assert TokenReading.of_figures(rows[0].figures) == past.readings[0]
