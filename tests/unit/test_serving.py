"""A trained model in charge: its bounds, its demotion, its stored form, and who succeeds it."""

import base64
import hashlib
import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import load, save

from apportion_models.curves.learned.codec import decode
from apportion_models.curves.learned.sarsa import ValueNetwork
from apportion_models.domain import model_lifecycle
from apportion_models.domain.model_lifecycle import ModelRecord
from apportion_models.domain.timing import Timing
from apportion_models.specs.model import ScalingModelSpec
from support.learning import served, serving

pytestmark = pytest.mark.xdist_group("trained model")

DATA = Path(__file__).parents[1] / "data"
STORED = json.loads((DATA / "model_v1.json").read_text())
SPEC = ScalingModelSpec.model_validate(STORED["spec"])


def decided(model, slowdown=1.0):
    run, decisions = serving(model)
    run.conditions.service_seconds[run.scenario.train_ticks :] *= slowdown
    run.finish()
    return decisions


def driven(decisions):
    found = [decision for decision in decisions if decision.policy == "Hybrid"]
    assert len(found) > 50
    return np.array([(decision.wanted, decision.alternative.wanted) for decision in found]).T


def mad(slope, **changes):
    """It believes that every replica gains, or loses, a fortune."""
    weights = np.array([[0.0], [0.0], [1.0]])
    network = ValueNetwork(np.zeros(3), np.full(3, 1000.0), weights, np.zeros(1), np.array([slope]), 0, 0, 1e6)
    return replace(served(), weights=network, **changes)


def test_a_model_watches_before_it_decides_and_then_names_the_alternative():
    decisions = decided(served())
    assert [decision.policy for decision in decisions].index("Hybrid") == 20
    assert {(d.model, d.alternative[:2], d.demotion) for d in decisions[20:]} == {
        ("timed-1", ("Queueing", "Adaptive"), None)
    }


def test_a_model_that_only_advises_changes_nothing():
    advised, plain = decided(replace(served(), drives=False)), decided(None)
    assert [decision.granted for decision in advised] == [decision.granted for decision in plain]
    assert any(decision.alternative.wanted != decision.wanted for decision in advised[20:])


def test_a_greedy_model_stays_within_the_stated_distance():
    wanted, queueing = driven(decided(mad(1)))
    assert (wanted == np.minimum(np.maximum(3 * queueing, queueing + 10), 80)).all()


def test_a_model_stays_near_the_load_that_its_log_covered():
    wanted, queueing = driven(decided(mad(-1, covered_load=5.0)))
    assert (wanted == queueing).all()


def test_a_starving_model_is_bounded_and_then_demoted_for_good():
    decisions = decided(mad(-1, covered_load=1000.0, predicted_loss_share=0.01))
    wanted, queueing = driven(decisions)
    held = np.array([decision.app.workload.replicas for decision in decisions if decision.policy == "Hybrid"])
    assert (wanted >= np.minimum(queueing / 2, held)).all()
    assert (wanted < queueing).any()
    first = next(place for place, decision in enumerate(decisions) if decision.demotion)
    assert "the model predicted 1.0%" in decisions[first].demotion
    assert {decision.policy for decision in decisions[first + 1 :]} == {"Queueing"}


@pytest.mark.slow
def test_the_knee_is_refitted_beneath_a_model():
    usual, slower = (decided(served(), slowdown)[-240:] for slowdown in (1, 1.28))
    assert slower[-1].policy == "Hybrid"
    assert slower[-1].knee_requests_per_second < 0.85 * usual[-1].knee_requests_per_second
    assert driven(slower)[0].mean() > 1.1 * driven(usual)[0].mean()


def test_a_model_whose_arithmetic_fails_leaves_the_decision_to_queueing():
    assert {decision.policy for decision in decided(mad(np.nan))} == {"Queueing"}


@pytest.mark.parametrize("version", [1, 2])
def test_a_model_stored_in_a_released_format_still_decides_as_it_did(version):
    """The files must serve in every later version, so never edit them."""
    stored = json.loads((DATA / f"model_v{version}.json").read_text())
    model = decode("old", ScalingModelSpec.model_validate(stored["spec"]))
    for part, expected in stored["outputsAtMeanPlusScale"].items():
        network = getattr(model.weights, part)
        outputs = network.outputs(network.input_mean + network.input_scale)
        np.testing.assert_allclose(outputs.ravel(), expected, atol=1e-5)
    wanted, queueing = driven(decided(model))
    assert wanted.mean() < queueing.mean()


def resealed(change):
    tensors = load(base64.b64decode(SPEC.weights))
    data = save({name: array for name, array in (tensors | change(tensors)).items() if array is not None})
    return {"weights": base64.b64encode(data).decode(), "checksum": hashlib.sha256(data).hexdigest()}


@pytest.mark.parametrize(
    ("changes", "reason", "words"),
    [
        ({"format_version": 3}, "UnknownFormat", "format 3"),
        ({"learner": "Oracle"}, "UnknownFormat", "Oracle"),
        ({"weights": SPEC.weights[:4000]}, "ModelCorrupt", "checksum"),
        ({"weights": "not base64!"}, "ModelCorrupt", "corrupt"),
        ({"weights": "", "checksum": hashlib.sha256().hexdigest()}, "ModelCorrupt", "corrupt"),
        ({"learner": "Sarsa"}, "ModelCorrupt", "no tensor"),
        (resealed(lambda t: {"twin.blur": None}), "ModelCorrupt", "twin.blur"),
        (resealed(lambda t: {"twin.blur": np.zeros(2, np.float32)}), "ModelCorrupt", "shape"),
        (resealed(lambda t: {"twin.blur": t["twin.blur"] * np.nan}), "ModelCorrupt", "finite"),
        (resealed(lambda t: {"twin.blur": t["twin.blur"] * 0}), "ModelCorrupt", "positive"),
    ],
    ids=range(10),
)
def test_a_corrupt_or_unknown_model_is_named(changes, reason, words):
    problem = decode("bad", SPEC.model_copy(update=changes))
    assert problem.reason == reason
    assert words in problem.message


def entry(day, promoted=None, passed=True, **changes):
    changes["trained_on"] = SPEC.trained_on.model_copy(update={"end": f"2027-01-{day:02}T00:00:00Z"})
    changes["evidence"] = SPEC.evidence.model_copy(update={"passed": passed})
    changes["promoted_at"] = promoted and f"2027-02-{promoted:02}T00:00:00Z"
    return ModelRecord(f"m{day}", SPEC.model_copy(update=changes))


def test_a_model_is_unfit_once_what_it_was_trained_on_changes():
    same = (SPEC.trained_on.revision, SPEC.trained_on.curve, Timing(15, 60))
    assert model_lifecycle.staleness(entry(1), *same) is None
    assert model_lifecycle.staleness(entry(1), "other", *same[1:]).reason == "ImageChanged"
    assert model_lifecycle.staleness(entry(1), same[0], "other", same[2]).reason == "CurveChanged"
    assert model_lifecycle.staleness(entry(1), *same[:2], Timing(30, 60)).reason == "TimingChanged"
    assert model_lifecycle.staleness(replace(entry(1), demotion="it lost"), *same).reason == "Demoted"


def test_the_last_promotion_leads_unless_it_is_rolled_back_or_there_is_a_pin():
    entries = [entry(1, promoted=5), entry(2, promoted=3), entry(3, promoted=9, rolled_back=True), entry(4)]
    leaders = [model_lifecycle.in_charge(entries, pinned) for pinned in (None, "m4", "queueing")]
    assert leaders == [entries[0], entries[3], None]


def test_pruning_keeps_the_newest_the_leader_its_fallback_the_pin_and_the_waiting_candidate():
    entries = [entry(1), entry(2, 2), entry(3, 3), entry(4, 4), entry(5), entry(6)]
    entries += [entry(day, passed=False) for day in range(7, 11)]
    assert [doomed.name for doomed in model_lifecycle.expendable(entries, "m1")] == ["m2", "m5", "m7"]
