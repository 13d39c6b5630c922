"""What was learned of an app's load outlives its image."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from apportion_loadgen.simulator.world.conditions import build_conditions
from apportion_models.curves.learned.delay_aware import horizon_ticks
from apportion_models.domain import model_lifecycle
from apportion_models.domain.digest import digest
from apportion_models.domain.model_lifecycle import ModelRecord
from apportion_models.domain.revision import revision_of
from apportion_models.domain.timing import Timing
from apportion_models.specs.app import Metrics
from apportion_models.specs.model import ScalingModelSpec
from apportion_models.training.logs import read_log
from apportion_models.training.publish import spec_of
from support.learning import candidate, rows, served, serving, subject, trained

pytestmark = pytest.mark.xdist_group("trained model")

SPEC = ScalingModelSpec.model_validate(
    json.loads((Path(__file__).parents[1] / "data/model_v1.json").read_text())["spec"]
)
METRICS, OTHER_METRICS = (Metrics.model_validate({"histogram": name}) for name in ("seconds", "other_seconds"))
FIRST, NEXT, REMEASURED = revision_of("v1", METRICS), revision_of("v2", METRICS), revision_of("v1", OTHER_METRICS)
RELEASED_FIRST = digest("v1", METRICS)


def entry(revision, **changes):
    trained_on = SPEC.trained_on.model_copy(update={"revision": revision})
    return ModelRecord("m", SPEC.model_copy(update={"trained_on": trained_on, **changes}))


def staleness(record, revision):
    return model_lifecycle.staleness(record, revision, SPEC.trained_on.curve, Timing(15, 60))


def test_a_delay_aware_model_outlives_an_image_but_not_its_metrics():
    assert staleness(entry(FIRST), NEXT) is None
    assert "before the app's metrics changed" in staleness(entry(FIRST), REMEASURED).message


def test_a_sarsa_model_does_not_outlive_an_image():
    assert staleness(entry(FIRST, learner="Sarsa"), FIRST) is None
    assert staleness(entry(FIRST, learner="Sarsa"), NEXT).reason == "ImageChanged"


def test_a_released_model_outlives_an_image_once_its_metrics_are_known():
    released = entry(RELEASED_FIRST)
    assert staleness(released, FIRST) is None
    assert staleness(model_lifecycle.having_seen(released, NEXT), NEXT).reason == "ImageChanged"
    known = model_lifecycle.having_seen(released, FIRST)
    assert staleness(known, NEXT) is None
    assert staleness(known, REMEASURED).reason == "ImageChanged"


def test_rows_of_older_images_show_the_pods_unless_the_metrics_were_or_may_have_been_others():
    revisions = [digest("v0", METRICS), REMEASURED, RELEASED_FIRST, FIRST, NEXT]
    log = read_log(subject(), [replace(row, revision=each) for row, each in zip(rows(), revisions, strict=False)])
    assert log.measured.tolist() == [False, False, True, True, True]


def test_a_models_figures_describe_the_newest_image_that_is_well_shown():
    def reference(new_rows):
        log = [replace(row, revision=NEXT if back < new_rows else FIRST) for back, row in enumerate(rows()[::-1])]
        return read_log(subject(), log[::-1]).reference_revision

    assert (reference(20), reference(900)) == (FIRST, NEXT)


@pytest.mark.slow
def test_an_app_that_ships_every_hour_is_trained():
    result = trained([replace(row, revision=revision_of(f"v{row.time // 3600}", METRICS)) for row in rows()])
    assert result.passed
    assert result.model.covered_load == pytest.approx(candidate().model.covered_load, rel=0.1)


def served_pods(model, **factors):
    run, decisions = serving(model)
    run.conditions.service_seconds[run.scenario.train_ticks :] *= factors.get("service", 1)
    run.conditions.apps.startup_seconds *= factors.get("startup", 1)
    return run, decisions


@pytest.mark.slow
def test_under_other_images_the_covered_load_follows_the_live_knee():
    """With thresholds that start nothing, only the covered load keeps a peak's count above half of queueing's."""
    weights = served().weights
    dear = np.array([1e9])
    tuning = weights.tuning._replace(start_price_share=dear, fill_price_share=dear, keep_price_share=dear)
    loads = []
    for other_images in (False, True):
        model = replace(served(), weights=weights._replace(tuning=tuning), predicted_loss_share=1.0)
        run, decisions = served_pods(replace(model, other_images=other_images), service=1.4)
        run.until(run.scenario.train_ticks + 300)
        loads.append(np.median([600 / d.wanted for d in decisions[-200:] if d.app.reading.requests_per_second > 550]))
    assert loads[1] < 0.95 * loads[0]


@pytest.mark.parametrize(("other_images", "factor"), [(False, 1), (True, 3)])
def test_under_other_images_it_looks_as_far_ahead_as_the_pods_now_take(other_images, factor, monkeypatch):
    startups = []

    def recording(twin):
        startups.append(twin.startup_ticks.item())
        return horizon_ticks(twin)

    run, _ = served_pods(replace(served(), other_images=other_images), startup=3)
    monkeypatch.setattr("apportion_models.curves.learned.delay_aware.horizon_ticks", recording)
    run.until(run.scenario.train_ticks + 5)
    assert startups[-1] == pytest.approx(3 * factor, rel=0.25)


@pytest.mark.parametrize(("learner", "policy"), [("DelayAware", "Hybrid"), ("Sarsa", "Queueing")])
def test_the_simulator_serves_by_the_operators_rule_and_a_release_brings_no_new_warm_up(learner, policy):
    run, decisions = serving(None)
    scenario = run.scenario
    run.policy._scenario = scenario.released_every(scenario.spec.train_seconds + 30 * 15)
    spec = spec_of(candidate()).model_copy(update={"learner": learner})
    run.policy.promoted = {"shop/timed": (ModelRecord("timed-1", spec), served())}
    run.until(scenario.train_ticks + 35)
    assert [decision.policy for decision in decisions[28:]] == ["Hybrid"] * 2 + [policy] * 6


def test_a_release_changes_the_service_time_and_nothing_else_in_the_world():
    scenario = serving(None)[0].scenario
    usual, released = (build_conditions(each, 0) for each in (scenario, scenario.released_every(600)))
    log_factors = np.log(released.service_seconds / usual.service_seconds).reshape(-1, 40, 2)
    assert np.ptp(log_factors, axis=1).max() < 1e-12
    assert log_factors[:, 0].std() == pytest.approx(0.1, abs=0.02)
    assert (released.noise == usual.noise).all()
    assert (released.jitter == usual.jitter).all()
