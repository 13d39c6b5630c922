"""What each tier's penalty buys, on the built-in scenario of `apportion simulate`.

With room, all four apps have the same multiple. In the short pool, checkout has it and its neighbours stay normal.
"""

import argparse
import json
from collections.abc import Sequence
from dataclasses import replace

from apportion.penalties import TIER_MULTIPLES, USUAL_TIER
from apportion_loadgen.simulator.builtin import builtin_scenario
from apportion_loadgen.simulator.policies.registry import build_policy
from apportion_loadgen.simulator.run import simulate
from apportion_loadgen.simulator.scenario import Scenario
from apportion_loadgen.simulator.scoring import Score
from apportion_loadgen.simulator.world.conditions import build_conditions
from apportion_models.domain.sla import Sla
from apportion_models.units import price_of

# The short pool has this share of the cores that the apps use on average when they have room.
SHORT_SHARE = 0.9


def with_cores(scenario: Scenario, cores: int) -> Scenario:
    return replace(scenario, pool=scenario.pool.model_copy(update={"capacity": {"cpu": 1000 * cores}}))


def with_penalties(scenario: Scenario, penalties_per_hour: Sequence[float]) -> Scenario:
    apps = []
    for app, penalty in zip(scenario.apps, penalties_per_hour, strict=True):
        objective = app.sla.spec.objective.model_copy(update={"penalty_per_hour": penalty})
        apps.append(replace(app, objectives=(Sla(app.sla.spec.model_copy(update={"objective": objective})),)))
    return replace(scenario, apps=apps)


def scored(scenario: Scenario, seed: int) -> Score:
    conditions = build_conditions(scenario, seed)
    return simulate(scenario, conditions, build_policy("queueing", scenario, conditions), "fluid", seed)


def figures(score: Score, apps: slice) -> dict[str, float]:
    """Each app counts alike here, since weighting them by their penalties would move with the tier."""
    return {
        "replicaHours": round(score.summary(apps)["replicaHours"], 1),
        "violationShare": round(float(score.violated[:, apps].mean()), 5),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--hours", type=float, default=4, help="how long to score, after an hour to settle")
    options = parser.parse_args()
    builtin = builtin_scenario()
    periods = {"train_seconds": 3600, "test_seconds": 3600 * options.hours}
    builtin = replace(builtin, spec=builtin.spec.model_copy(update=periods))
    roomy = with_cores(builtin, sum(app.spec.max_replicas for app in builtin.apps))
    pods = scored(roomy, options.seed).pods
    peaks, short_cores = pods.max(axis=0), round(SHORT_SHARE * float(pods.sum(axis=1).mean()))
    costs = [
        float(peak) * price_of(app.size, roomy.pool.price_per_hour) for peak, app in zip(peaks, roomy.apps, strict=True)
    ]
    print(json.dumps({"peakReplicas": peaks.tolist(), "shortCores": short_cores}), flush=True)
    for multiple in (1, *sorted(TIER_MULTIPLES.values())):
        score = scored(with_penalties(roomy, [multiple * cost for cost in costs]), options.seed)
        print(json.dumps({"pool": "room", "multiple": multiple, "all": figures(score, slice(None))}), flush=True)
    for multiple in sorted(TIER_MULTIPLES.values()):
        penalties = [multiple * costs[0], *(TIER_MULTIPLES[USUAL_TIER] * cost for cost in costs[1:])]
        score = scored(with_penalties(with_cores(builtin, short_cores), penalties), options.seed)
        row = {"checkout": figures(score, slice(1)), "neighbours": figures(score, slice(1, None))}
        print(json.dumps({"pool": "short", "multiple": multiple} | row), flush=True)


if __name__ == "__main__":
    main()
