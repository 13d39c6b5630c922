"""Compare routers on ten simulated clusters. Each learner trains on a log, and is scored on load it has not seen."""

import argparse
import json
import sys
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from apportion.terminal import show, table
from apportion_loadgen.jobs.background import Background, read_background
from apportion_loadgen.jobs.stream import Stream, read_stream
from apportion_models.errors import InputError
from apportion_models.routing.codec import decode
from apportion_models.routing.policy import HAND_POLICY, RoutingPolicy
from apportion_models.routing.records import JobRecord
from apportion_models.routing.trial import DEFAULT_BLOCK_WINDOWS, TRIAL_BLOCKS
from apportion_models.specs.routing import Trial
from apportion_models.training.routing.publish import routing_spec
from apportion_models.training.routing.runs import Runs, usable
from apportion_models.training.routing.trainer import train_router
from apportion_models.training.routing.verdict import judge
from apportion_testing.routing import policies
from apportion_testing.routing.cluster import CLASSES_PER_SITE, REQUEST_ERROR, Episode, JobCluster
from apportion_testing.routing.run import WINDOW_SECONDS, Choose, JobRun

LEARNERS = {"learned": "Constrained", "network": "Network", "sign": "Sign", "s-model": "SModel", "genetic": "Genetic"}
WITH_MARGIN = {"least-requested": policies.least_requested, "fewest-running": policies.fewest_running}
MARGINS = (0, 0.05, 0.1, 0.15, 0.2, 0.3, 0.4, 0.5, 0.7, 1)
# Margins, and every constant of the learners, were chosen on clusters from here on. None of them is scored.
FIRST_TUNING_SEED = 100
TUNING_CLUSTERS, TUNING_HOURS = 4, 12
BLOCK_SECONDS = DEFAULT_BLOCK_WINDOWS * WINDOW_SECONDS
# The trainer's default schedule.
LOOK_EVERY_BLOCKS = 6


@dataclass(frozen=True)
class World:
    sites: Background | None
    jobs: Stream | None
    request_error: float

    def cluster(self, seed: int) -> JobCluster:
        classes = int(self.jobs.classes.max()) + 1 if self.jobs else CLASSES_PER_SITE
        return JobCluster.draw(seed, classes, self.request_error)

    def episode(self, cluster: JobCluster, number: int, hours: float) -> Episode:
        return cluster.episode(number, hours * 3600, self.sites, self.jobs)

    def log(self, cluster: JobCluster, jobs: int) -> list[JobRecord]:
        """What an operator on the hand index would have logged."""
        hours = 6.0
        while len((episode := self.episode(cluster, 0, hours)).labelled) < jobs:
            hours *= 1.5
        run = JobRun(cluster, episode)
        run.finish(policies.routed(HAND_POLICY, logged=True))
        return list(run.log.values())[:jobs]


def trained(log: list[JobRecord], learner: str, seed: int) -> RoutingPolicy:
    """By way of the stored format, as the operator gets it."""
    runs, trial = Runs.of(usable(log)), Trial(start="1970-01-01T00:00:00Z", blockSeconds=BLOCK_SECONDS)
    spec = routing_spec("pool", learner, train_router("", runs, learner, seed), runs, WINDOW_SECONDS, trial)
    return decode(f"candidate-{seed}", spec)


def scores(cluster: JobCluster, episode: Episode, choosers: dict[str, Choose]) -> dict[str, list[float]]:
    at_home = JobRun(cluster, episode).finish(policies.local)
    slowdowns = {name: JobRun(cluster, episode).finish(choose) / at_home for name, choose in choosers.items()}
    return {n: [-np.log(s).mean(), np.percentile(s, 95), (s > 1.1).mean()] for n, s in slowdowns.items()}


def try_margins(world: World, seed: int) -> dict[str, list[float]]:
    cluster = world.cluster(seed)
    choosers = {f"{name} {margin}": build(margin) for name, build in WITH_MARGIN.items() for margin in MARGINS}
    return scores(cluster, world.episode(cluster, 1, TUNING_HOURS), choosers)


def trial_of(world: World, cluster: JobCluster, candidate: RoutingPolicy) -> dict[str, Any]:
    run = JobRun(cluster, world.episode(cluster, 2, TRIAL_BLOCKS * BLOCK_SECONDS / 3600))
    run.finish(policies.routed(HAND_POLICY, logged=True, trial=(candidate, BLOCK_SECONDS)))
    for blocks in range(LOOK_EVERY_BLOCKS, TRIAL_BLOCKS + 1, LOOK_EVERY_BLOCKS):
        now = blocks * BLOCK_SECONDS
        known = [
            r if r.ended <= now else replace(r, outcome=None, ended=None) for r in run.log.values() if r.time <= now
        ]
        if verdict := judge(candidate.name, known, blocks, now):
            break
    return {"passed": verdict.passed, "blocks": blocks, "gain": verdict.gain}


def measure(world: World, options: argparse.Namespace, margins: dict[str, float], seed: int) -> dict[str, Any]:
    cluster = world.cluster(seed)
    log, wanted = world.log(cluster, options.logged_jobs), options.policy or [*FIXED, *WITH_MARGIN, *LEARNERS]
    models = {name: trained(log, learner, seed) for name, learner in LEARNERS.items() if name in wanted}
    choosers = FIXED | {name: build(margins[name]) for name, build in WITH_MARGIN.items()}
    choosers |= {name: policies.routed(model) for name, model in models.items()}
    result = {
        "scores": scores(cluster, world.episode(cluster, 1, options.hours), {name: choosers[name] for name in wanted}),
        "trial": trial_of(world, cluster, models["learned"]) if options.trial and "learned" in models else None,
    }
    print(f"Cluster {seed} is done.", file=sys.stderr, flush=True)
    return result


FIXED: dict[str, Choose] = {
    "local": policies.local,
    "random": policies.at_random,
    "round-robin": policies.round_robin,
    "least-cpu": policies.least_cpu,
    "two-choices": policies.two_choices,
    "hand-index": policies.routed(HAND_POLICY),
    "oracle": policies.oracle,
}


def summarised(results: list[dict[str, Any]]) -> dict[str, dict[str, float]]:
    by_policy = {name: np.array([result["scores"][name] for result in results]) for name in results[0]["scores"]}
    summary = {}
    for name, figures in sorted(by_policy.items(), key=lambda item: item[1][:, 0].mean()):
        log_speedup, p95, slowed = figures.mean(axis=0)
        own = {"geomeanSpeedup": np.exp(log_speedup), "p95Slowdown": p95, "slowedShare": slowed}
        if "least-requested" in by_policy:
            gains = figures[:, 0] - by_policy["least-requested"][:, 0]
            own |= {"ofLeastRequested": np.exp(gains.mean()), "ofLeastRequestedAtWorst": np.exp(gains.min())}
        summary[name] = {key: round(float(value), 4) for key, value in own.items()}
    return summary


def build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sites", type=Path, help="recorded background load, as a CSV file; the default is synthetic")
    parser.add_argument("--job-trace", type=Path, help="recorded arrivals and lengths, as a CSV file")
    parser.add_argument(
        "--policy", action="append", choices=[*FIXED, *WITH_MARGIN, *LEARNERS], help="the default is all"
    )
    parser.add_argument("--clusters", type=int, default=10)
    parser.add_argument("--hours", type=float, default=24, help="how long each cluster is scored")
    parser.add_argument("--logged-jobs", type=int, default=3000)
    parser.add_argument("--request-error", type=float, default=REQUEST_ERROR, help="in logs, against true use")
    parser.add_argument("--trial", action="store_true", help="also put each learned model through its trial")
    parser.add_argument("--seed", type=int, default=0, help="of the first cluster")
    parser.add_argument("--jobs", type=int, default=1, help="how many clusters to run at once")
    parser.add_argument("--json", action="store_true")
    return parser


def read(parser: argparse.ArgumentParser, reader: Callable[[Path], Any], path: Path | None) -> Any:
    try:
        return reader(path) if path else None
    except InputError as error:
        parser.exit(2, f"Error: {error}\n")


def main() -> None:
    parser = build_parser()
    options = parser.parse_args()
    recorded = read(parser, read_background, options.sites), read(parser, read_stream, options.job_trace)
    world = World(*recorded, options.request_error)
    with ProcessPoolExecutor(options.jobs) as pool:
        tried = list(
            pool.map(partial(try_margins, world), range(FIRST_TUNING_SEED, FIRST_TUNING_SEED + TUNING_CLUSTERS))
        )
        margins = {n: max(MARGINS, key=lambda m: sum(t[f"{n} {m}"][0] for t in tried)) for n in WITH_MARGIN}
        seeds = range(options.seed, options.seed + options.clusters)
        results = list(pool.map(partial(measure, world, options, margins), seeds))
    summary, trials = summarised(results), [result["trial"] for result in results if result["trial"]]
    if options.json:
        print(json.dumps({"policies": summary, "margins": margins, "trials": trials}, indent=2))
        return
    rows = table("Policy", ">Speed-up", ">p95 slowdown", ">Slowed", ">Of least-requested", ">At worst")
    for name, figures in summary.items():
        rows.add_row(name, *(f"{value:.3f}" for value in figures.values()))
    show(rows, f"Margins: {margins}", *(f"Trial: {trial}" for trial in trials))


if __name__ == "__main__":
    main()
