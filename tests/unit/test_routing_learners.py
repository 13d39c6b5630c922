import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from apportion_models.routing import inputs
from apportion_models.routing.codec import decode
from apportion_models.routing.policy import HAND_POLICY, LEARNED_SCORE_WEIGHTS
from apportion_models.routing.trial import TRIAL_BLOCKS, is_candidates_turn
from apportion_models.specs.routing import RoutingModelSpec, Trial
from apportion_models.training.routing.credit import assign_credit, goodness
from apportion_models.training.routing.publish import routing_spec
from apportion_models.training.routing.runs import Runs, usable
from apportion_models.training.routing.trainer import train_router
from apportion_models.training.routing.verdict import judge
from apportion_testing.routing import policies
from apportion_testing.routing.run import JobRun
from support.routing import CLUSTER, log, run_log, trained

UNSEEN = CLUSTER.episode(1, 3 * 3600)
STORED = json.loads((Path(__file__).parents[1] / "data" / "routing_model_v1.json").read_text())


def mean_log_seconds(choose):
    return np.log(JobRun(CLUSTER, UNSEEN).finish(choose)).mean()


@pytest.mark.slow
@pytest.mark.parametrize("learner", ["Constrained", "Network", "Sign", "SModel", "Genetic"])
def test_each_learner_beats_least_requested_on_unseen_load_after_being_stored(learner):
    trial = Trial(start="2027-01-01T00:00:00Z", blockSeconds=60)
    served = decode("m", routing_spec("pool", learner, trained(learner), Runs.of(usable(log())), 60, trial))
    assert mean_log_seconds(policies.routed(served)) < mean_log_seconds(policies.least_requested(0.2)) - 0.03
    assert np.allclose(served.score_weights, LEARNED_SCORE_WEIGHTS) == (learner in ("Constrained", "Network"))


def test_the_same_policy_meets_the_same_world_and_the_oracle_does_best():
    learned = mean_log_seconds(policies.routed(trained()))
    assert mean_log_seconds(policies.oracle) < learned == mean_log_seconds(policies.routed(trained()))


def test_classes_with_the_same_requests_learn_to_prefer_different_sites():
    def preferred(record):
        return int(record.job_class[-1]) % 2

    records = [replace(r, requests={"cpu": 1000}) for r in usable(log())]
    records = [replace(r, ended=r.time + r.run_seconds / (1 + (r.site == f"site{preferred(r)}"))) for r in records]
    policy = train_router("m", Runs.of(records))
    idle, rows = np.zeros((2, inputs.INPUTS)), policy.rows_of(["site0", "site1"])
    leanings = [[], []]
    for record in records:
        leanings[preferred(record)] += np.diff(
            policy.index_of(idle, rows, policy.profile_of(record.job_class, {}))
        ).tolist()
    assert np.mean(leanings[0]) - np.mean(leanings[1]) > 0.6


def test_more_load_never_lowers_the_index_even_when_the_log_says_so():
    cpu = inputs.load_input("cpu")
    upside_down = [replace(r, ended=r.time + 100 * np.exp(-2 * r.candidates[0].inputs[cpu])) for r in log()]
    weights = train_router("m", Runs.of(usable(upside_down))).index.weights
    assert np.delete(weights, inputs.FINISHED, axis=1).min() >= -1e-9
    assert weights[:, inputs.FINISHED].max() <= 1e-9


def test_a_few_hung_jobs_barely_move_the_fit():
    hung = [replace(r, ended=r.ended + 1e5) if n % 10 == 0 and r.site == "site0" else r for n, r in enumerate(log())]
    offsets = train_router("m", Runs.of(usable(hung))).index.site_offsets
    assert abs((offsets - trained().index.site_offsets)[0, :3].mean()) < 0.1


def test_only_sound_finished_runs_of_a_class_are_learned_from():
    good = next(record for record in log() if record.job_class)
    blind = replace(good, candidates=(good.candidates[0]._replace(sample_time=None),))
    others = [replace(good, outcome=outcome) for outcome in (None, "Failed", "Deleted")]
    others += [replace(good, job_class=None), replace(good, job_class="only/once"), replace(good, candidates=())]
    assert usable([good, good, blind, *others]) == [good, good]
    assert usable([blind, blind]) == [blind, blind]


def test_goodness_is_as_printed_and_bounded_on_both_sides():
    assert goodness(np.array([0, 0.5, 1 / 1.1, 1, 2, 1e9])) == pytest.approx(
        [-6.39, -0.95, -0.1, 0, 0.49, 0.86], abs=0.01
    )


def test_credit_goes_only_to_overlapping_decisions_on_the_same_site():
    sites, released, ended = np.array([0, 0, 1, 0]), np.array([0.0, 5, 5, 30]), np.array([10.0, 15, 15, 40])
    credit = assign_credit(sites, released, ended, np.array([0.0, 3, 0, 0]))
    assert credit == pytest.approx([1, 2, 0, 0])


def test_each_pair_of_blocks_has_one_turn_for_each_and_the_order_varies():
    turns = np.array([is_candidates_turn("m", block) for block in range(TRIAL_BLOCKS)]).reshape(-1, 2)
    assert (turns.sum(axis=1) == 1).all()
    assert 4 < turns[:, 0].sum() < 20


def verdict(incumbent, candidate, blocks=TRIAL_BLOCKS):
    records = run_log(2, blocks / 4, incumbent, (candidate, 900))
    return judge(candidate.name, records, blocks, blocks * 900)


def test_a_trial_passes_a_better_router_and_no_other():
    won = verdict(HAND_POLICY, trained())
    assert (won.passed, won.incumbent_name, won.pairs >= 20) == (True, "hand-index", True)
    assert 0 < won.least_gain < won.gain < 0.2
    assert not verdict(trained(), HAND_POLICY).passed
    assert not verdict(HAND_POLICY, replace(HAND_POLICY, name="same")).passed


def test_a_trial_ends_early_only_on_a_clear_result():
    herding = replace(HAND_POLICY, name="herding", score_weights=np.array([0, -0.1, 0, 0, 0, 0]))
    assert verdict(HAND_POLICY, replace(HAND_POLICY, name="same"), 16) is None
    assert verdict(HAND_POLICY, herding, 4) is None
    assert not verdict(HAND_POLICY, replace(herding, score_weights=np.array([-1, 1.5, 0, 0, 0, 0])), 24).passed


@pytest.mark.parametrize("outcome", ["Failed", None])
def test_a_router_gains_nothing_from_slow_jobs_that_fail_or_never_end(outcome):
    records = run_log(2, 12, HAND_POLICY, (replace(HAND_POLICY, name="m"), 900))
    spoiled = [
        replace(r, outcome=outcome, ended=outcome and r.time + 1) if r.model == "m" and r.run_seconds > 300 else r
        for r in records
    ]
    assert judge("m", spoiled, TRIAL_BLOCKS, 50_000).gain < 0


@pytest.mark.parametrize("learner", ["Constrained", "Network"])
def test_a_model_of_format_1_scores_as_it_did(learner):
    policy = decode("m", RoutingModelSpec.model_validate(STORED[learner]["spec"]))
    seen = np.linspace(0, 1, 3 * inputs.INPUTS).reshape(3, -1)
    index = policy.index_of(seen, policy.rows_of(["site0", "site5", "new"]), policy.profile_of("jobs/class1", {}))
    assert index == pytest.approx(STORED[learner]["index"], abs=1e-6)


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        ({"formatVersion": 2}, "UnknownFormat"),
        ({"weights": "AAAA"}, "ModelCorrupt"),
        ({"trainedOn": STORED["Constrained"]["spec"]["trainedOn"] | {"sites": ["one"]}}, "ModelCorrupt"),
    ],
)
def test_a_damaged_model_is_a_problem(change, reason):
    assert decode("m", RoutingModelSpec.model_validate(STORED["Constrained"]["spec"] | change)).reason == reason
