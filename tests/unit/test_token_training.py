"""From a model server's log to a model that is served for all of its objectives."""

from dataclasses import replace

import numpy as np
import pytest

from apportion_loadgen.simulator.row_scores import score_rows
from apportion_models.curves.interface import Basis
from apportion_models.curves.learned.codec import decode
from apportion_models.curves.learned.marginal_value import expected_losses
from apportion_models.curves.learned.model import COMPONENTS, HORIZONS
from apportion_models.curves.learned.twin import CostTwin
from apportion_models.domain import model_lifecycle
from apportion_models.domain.histogram import Histogram
from apportion_models.domain.model_lifecycle import ModelRecord
from apportion_models.domain.sla import curves_digest
from apportion_models.kinds.tokens.reading import TokenReading
from apportion_models.specs.app import ManagedAppSpec
from apportion_models.training.belief_replay import replay_beliefs
from apportion_models.training.held_out import Contender, HeldOut, costs_of, each_from_its_start, schedules
from apportion_models.training.logs import Subject, read_log
from apportion_models.training.publish import spec_of
from apportion_models.training.trainer import Options, train_pool
from apportion_models.training.twin_fit import fit_twin
from support import learning
from support.specs import APP, curves
from support.token_learning import OPTIONS, after_training, candidate, rows, subject
from support.world import Service, World, sla

pytestmark = pytest.mark.xdist_group("trained model")

READING = TokenReading(
    started_per_second=4.0,
    prompt_tokens_per_second=4000.0,
    generated_tokens_per_second=800.0,
    running=48.0,
    waiting=0.0,
    engines=2.0,
    reporting_pods=2.0,
    first_token=Histogram((0.5, 1.0, 2.5), (0.7, 0.93, 1.0), 0.45),
    between_tokens=Histogram((0.05, 0.075), (0.4, 1.0), 0.06),
)


def curve(signal, latency, penalty, percentile=None):
    return sla(signal=signal, percentile=percentile, objective={"latency": latency, "penaltyPerHour": penalty})


def few_rows(*objectives, **fields):
    """Rows of requests, and an app that now has these objectives."""
    world = World(Service("shop/web", rate=10))
    world.run(4)
    spec = ManagedAppSpec.model_validate(APP | curves(*map(str, range(len(objectives)))) | fields)
    return world.transitions, Subject("shop/web", spec, objectives, world.decider.timing)


@pytest.mark.parametrize(
    ("percentile", "between", "lost"), [(90, "70ms", 0), (95, "70ms", 0.75), (90, "50ms", 0.25), (95, "50ms", 1)]
)
def test_rows_are_judged_by_all_of_todays_curves_and_those_of_requests_are_left_out(percentile, between, lost):
    objectives = curve("TimeToFirstToken", "1s", 300, percentile), curve("InterTokenLatency", between, 100)
    older, chat = few_rows(*objectives, metrics={"preset": "vllm"})
    newer = [replace(row, kind="Tokens", figures=READING.figures()) for row in older[5:]]
    log = read_log(chat, older[:5] + newer)
    assert log.time.tolist() == [row.time for row in newer]
    assert log.loss_shares.tolist() == [lost] * len(newer) != []


@pytest.mark.parametrize(
    ("signal", "words"), [("Latency", "only if it has one SLACurve"), ("TimeToFirstToken", "must be vllm or sglang")]
)
def test_a_request_app_with_several_curves_is_told_why_it_gets_no_model(signal, words):
    log, web = few_rows(curve("Latency", "250ms", 5), curve(signal, "1s", 20, 99))
    (refusal,) = train_pool([read_log(web, log)], Options())
    assert words in refusal.message


@pytest.mark.parametrize("repeats", [1, 3], ids=["alone", "beside a smooth curve"])
def test_one_replica_is_at_no_risk_well_below_the_knee_of_the_objective_that_binds(repeats):
    log_knees, calm = np.log([[2.0, 2.0, 3.0, 3.0]]).repeat(repeats, axis=1), np.zeros((1, 1, HORIZONS, 3, COMPONENTS))
    calm[..., 0, 0] = 20  # All of the weight is on the narrowest component.
    twin = CostTwin(*np.zeros((len(CostTwin._fields), 1)))

    def lost(load):
        basis = Basis(None, np.log([load]), log_knees, np.zeros(1), np.log([9.0]), np.zeros((1, 8)), None)
        return expected_losses(calm.reshape(1, 1, -1), basis.log_load, basis, twin, 600)[0, 0, 1]

    assert [lost(load) for load in (1.2, 2.45, 4)] == pytest.approx([0, 0.5, 1], abs=0.01)


@pytest.mark.slow
def test_hybrid_learns_a_timer_and_costs_less_than_queueing_on_unseen_time():
    runs = after_training(), after_training(with_log=False)
    learned, queueing = (run.finish().summary() for run in runs)
    assert [run.policy.settings for run in runs] == [{"promoted": [own], "demoted": [False]} for own in (True, False)]
    assert learned["cost"] < 0.9 * queueing["cost"]


@pytest.mark.slow
def test_the_twin_prices_the_logged_counts_as_the_world_did():
    run = after_training(with_log=False)
    (beliefs,) = replay_beliefs([log := read_log(subject(), rows())])
    app = HeldOut.of(beliefs, candidate().twin)
    in_twin = costs_of(app, np.arange(len(app.time)), log.actions[log.split :].astype(np.int64))
    true = score_rows(run.scenario.apps, run.conditions, run.rows[np.round(app.time / 15).astype(int)])
    known = in_twin.known
    assert in_twin.per_hour[known].mean() == pytest.approx(true.costs[known].mean() / true.interval_hours, rel=0.1)


@pytest.mark.slow
def test_the_twin_lowers_the_knee_of_a_server_that_was_late_below_it():
    (beliefs,) = replay_beliefs([read_log(subject(), rows())])
    over_knee = np.log(beliefs.log.signals.successes_per_pod.clip(1e-9)) - beliefs.basis.log_knees[:, 0]
    later = replace(beliefs.log, loss_shares=np.maximum(beliefs.log.loss_shares, 0.5 * (over_knee > -0.2)))
    assert abs(fit_twin(beliefs).twin.knee_offset.item()) < 0.06
    assert fit_twin(replace(beliefs, log=later)).twin.knee_offset.item() < -0.12


@pytest.mark.slow
def test_a_model_is_stale_once_any_of_its_curves_changes_but_not_their_order():
    entry, (first, between) = ModelRecord("chat-1", spec_of(candidate())), subject().objectives

    def cause(*objectives):
        problem = model_lifecycle.staleness(entry, rows()[-1].revision, curves_digest(objectives), subject().timing)
        return problem and problem.reason

    assert cause(first, between) is cause(between, first) is None
    changes = [(first,), (first, curve("InterTokenLatency", "60ms", 300)), (first, between, curve("Latency", "9s", 1))]
    assert [cause(*objectives) for objectives in changes] == ["CurveChanged"] * 3


@pytest.mark.slow
def test_a_model_that_starves_its_server_is_demoted():
    run, model = after_training(with_log=False), decode("chat-1", spec_of(candidate()))
    twin, tuning = model.weights.twin._replace(knee_offset=np.array([3.0])), model.weights.tuning
    deluded = model.weights._replace(twin=twin, tuning=tuning._replace(queueing_share=np.zeros(1)))
    run.policy.models = {"shop/chat": replace(model, weights=deluded, covered_load=100.0)}
    run.finish()
    assert run.policy.settings["demoted"] == [True]


@pytest.mark.slow
def test_steady_tokens_leave_nothing_to_forecast():
    log = [replace(row, figures=READING.figures(), ready_pods=2) for row in rows()[:1300]]
    (refusal,) = train_pool([read_log(subject(), log)], OPTIONS)
    assert "standard requests/s, so there is nothing to forecast" in refusal.message


@pytest.mark.slow
def test_a_model_server_and_a_request_app_are_replayed_side_by_side_as_each_is_alone():
    logs = read_log(subject(), rows()[-900:]), read_log(learning.subject(), learning.rows()[-900:])
    apps = [HeldOut.of(beliefs, fit_twin(beliefs).twin) for log in logs for beliefs in replay_beliefs([log])]

    def counts(own):
        return schedules(own, each_from_its_start(own), [Contender(place, None) for place in range(len(own))], 128)

    assert counts(apps).tolist() == [counts([app])[0].tolist() for app in apps]
    assert np.ptp(counts(apps), axis=1).all()
