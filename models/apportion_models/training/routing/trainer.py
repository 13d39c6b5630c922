"""From a pool's log of Jobs to a routing policy."""

import numpy as np

from apportion_models.routing.index import Index
from apportion_models.routing.policy import LEARNED_SCORE_WEIGHTS, JobClass, RoutingPolicy
from apportion_models.routing.run_times import RunTimes
from apportion_models.training.routing.constrained import fit_constrained
from apportion_models.training.routing.policy_learners import PolicyLearner
from apportion_models.training.routing.runs import Runs


def train_router(name: str, runs: Runs, learner: str = "Constrained", seed: int = 0) -> RoutingPolicy:
    index: Index
    weights = LEARNED_SCORE_WEIGHTS
    if learner == "Network":
        from apportion_models.training.routing.network import fit_network  # It alone needs torch.

        index, profiles = fit_network(runs, seed), runs.requested_profiles
    else:
        index, profiles = fit_constrained(runs)
        if learner == "Genetic":
            weights = PolicyLearner(runs, index, profiles).genetic(seed)
        elif learner == "Sign":
            weights = PolicyLearner(runs, index, profiles).sign_based()
        elif learner == "SModel":
            weights = PolicyLearner(runs, index, profiles).s_model()
    times = [RunTimes()] * len(runs.class_names)
    for row, seconds in zip(runs.classes.tolist(), np.exp(runs.log_seconds).tolist(), strict=True):
        times[row] = times[row].with_run(seconds)
    typical_seconds = [own.typical_seconds for own in times]
    return RoutingPolicy(
        name,
        index,
        weights,
        {site: row for row, site in enumerate(runs.site_names)},
        dict(zip(runs.class_names, map(JobClass, profiles, typical_seconds), strict=True)),
        runs.typical_millicores,
    )
