"""How long a routing decision takes, and how soon the real operator releases a Job on the local cluster."""

import argparse
import asyncio
import json
import os
import subprocess
import sys
import threading
import time
from pathlib import Path
from statistics import median_low

import numpy as np

from apportion_loadgen.cluster.local import LocalCluster, local_cluster
from apportion_loadgen.endpoints import job_creator
from apportion_loadgen.jobs.stream import synthetic_stream
from apportion_loadgen.jobs.submit import submit
from apportion_loadgen.workloads import Json, sample_job
from apportion_models.allocation.node_constraints import Host, NodeConstraints, Requirement
from apportion_models.routing.fit import FreeCapacity, JobDemand, Obstacle, SiteMap
from apportion_models.routing.index import LinearIndex, hand_index
from apportion_models.routing.inputs import LOADS, PROFILE
from apportion_models.routing.policy import LEARNED_SCORE_WEIGHTS, RoutingPolicy
from apportion_models.routing.records import candidates_of
from apportion_models.routing.router import Job, Router, Site
from apportion_models.specs.routing import PlacementSiteSpec
from support.cluster import install_crds
from support.operator_process import Operator
from support.specs import resource

SITES, NODES_PER_SITE, RUNNING_JOBS, DECISIONS = 100, 10, 1000, 5000
NAMESPACE = "default"
SOURCE_ROOTS = ("benchmarks", "cli", "controller", "loadgen", "models", "tests")


def percentiles(seconds: list[float]) -> dict[str, float]:
    figures = np.percentile(seconds, [50, 95, 99, 100]).tolist()
    return {
        "count": len(seconds),
        **{f"{n}Seconds": round(v, 6) for n, v in zip(("p50", "p95", "p99", "max"), figures, strict=True)},
    }


def time_decisions() -> dict[str, float]:
    """Checking every node's room, scoring every site, choosing by price, and updating the ledger and the room."""
    random, names = np.random.default_rng(0), [f"site{row}" for row in range(SITES)]
    specs = {name: PlacementSiteSpec(poolRef={"name": "pool"}, nodeLabels={"pool": name}) for name in names}
    size = {"cpu": 64_000, "memory": 2**38, "pods": 110}
    hosts = [
        Host(f"{name}-{n}", {"pool": name, "os": "linux"}, (), size) for name in names for n in range(NODES_PER_SITE)
    ]
    site_map, router = SiteMap(specs, hosts), Router(60)
    prices = random.uniform(0.03, 0.05, SITES).tolist()
    router.set_sites([Site(n, site_map.allocatable_of(r), None, 12, {"cpu": prices[r]}) for r, n in enumerate(names)])
    index = LinearIndex(hand_index().weights, random.normal(0, 0.1, (SITES + 1, len(PROFILE))))
    policy = RoutingPolicy("model", index, LEARNED_SCORE_WEIGHTS, router.rows)
    # Every node runs pods of three priorities, of which the Jobs may preempt two.
    pods = {priority: {"cpu": 8000, "memory": 2**34, "pods": 8} for priority in (-10, 0, 1000)}
    used = {name: 3 * amount for name, amount in pods[0].items()}
    room, seconds = FreeCapacity(site_map, {h.name: used for h in hosts}, {h.name: pods for h in hosts}), []
    for number in range(RUNNING_JOBS + DECISIONS):
        now = number / 10
        if number % 150 == 0:
            router.filters.observe(np.full(SITES, now), random.uniform(0, 1, (SITES, len(LOADS))))
        needs = NodeConstraints((Requirement("os", "In", ("linux",)),))
        demand = JobDemand(needs, {"cpu": 500 * (1 + number % 8), "memory": 2**30}, 1, preempts_below=100)
        started = time.perf_counter()
        job = Job(str(number), "jobs/class", names[number % SITES], demand.size)
        placement = router.route(job, room.obstacles(demand) == Obstacle.NONE, policy, now)
        router.note_routed(job, candidates_of(router, job, placement)[0].site, now)
        room.take(placement.row, demand, demand.pods)
        seconds.append(time.perf_counter() - started)
        router.ledger.end(str(number - RUNNING_JOBS), now)
    return percentiles(seconds[RUNNING_JOBS:])


def time_decisions_of(checkout: Path) -> dict[str, float]:
    """With that checkout's own packages and its own copy of this file, in a process of its own."""
    roots = os.pathsep.join(str(checkout / root) for root in SOURCE_ROOTS)
    program = "import json, routing_speed; print(json.dumps(routing_speed.time_decisions()))"
    command, environment = [sys.executable, "-c", program], os.environ | {"PYTHONPATH": roots}
    return json.loads(subprocess.check_output(command, cwd=checkout, env=environment))


def compare_decisions(other: Path, rounds: int) -> dict[str, dict[str, float]]:
    """The two take turns, so that a busy machine slows both alike. Each figure is the median over the rounds."""
    checkouts = {"decision": Path(__file__).resolve().parents[1], "beside": other.resolve()}
    runs = {name: [] for name in checkouts}
    for number in range(rounds):
        for name in sorted(checkouts, reverse=number % 2 == 1):
            runs[name].append(time_decisions_of(checkouts[name]))
    result = {name: {key: median_low(run[key] for run in own) for key in own[0]} for name, own in runs.items()}
    ratios = [round(ours["p50Seconds"] / theirs["p50Seconds"], 3) for ours, theirs in zip(*runs.values(), strict=True)]
    return result | {"ratio": {"rounds": rounds, "p50": median_low(ratios), "least": min(ratios), "most": max(ratios)}}


def time_releases(cluster: LocalCluster, seconds: float, rate: float) -> dict[str, float]:
    """From just before the request that creates a Job, to a watch showing it unsuspended."""
    install_crds(cluster)
    pool = {"capacity": {"cpu": "100"}, "prometheus": {"url": cluster.prometheus.url}}
    sites = [resource("PlacementSite", n, {"poolRef": {"name": "jobs"}, "nodeLabels": {"pool": n}}) for n in "ab"]
    cluster.apply([resource("CapacityPool", "jobs", pool), *sites])
    created, released, create = {}, {}, job_creator(cluster.kubeconfig)
    stream = synthetic_stream(seconds, rate, np.array([3.0]), np.ones(1), np.random.default_rng(0))

    def timed_create(job: Json) -> None:
        created[job["metadata"]["name"]] = time.monotonic()
        create(job)

    def watch() -> None:
        url = f"{cluster.api.admin.server}/apis/batch/v1/jobs?watch=true&resourceVersion=0"
        with cluster.api.session.get(url, stream=True, timeout=60) as reply:
            for job in (json.loads(line)["object"] for line in reply.iter_lines()):
                if not job["spec"]["suspend"]:
                    released.setdefault(job["metadata"]["name"], time.monotonic())
                if len(released) == len(stream.classes):
                    return

    with Operator(cluster):
        cluster.kubectl("wait", "--for=condition=Ready", "placementsites", "--all", "--timeout=60s")
        watcher = threading.Thread(target=watch, daemon=True)
        watcher.start()
        asyncio.run(
            submit(stream, lambda n, _, work: sample_job(NAMESPACE, f"job-{n}", "jobs", "a", work), timed_create)
        )
        watcher.join()
    return percentiles([released[name] - created[name] for name in created])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=120, help="how long Jobs arrive")
    parser.add_argument("--rate", type=float, default=2, help="Jobs per second, of which 30 %% come in bursts")
    parser.add_argument("--beside", type=Path, metavar="PATH", help="also time this checkout's decision, in turns")
    parser.add_argument("--rounds", type=int, default=5, help="how many turns each gets under --beside")
    parser.add_argument("--no-cluster", action="store_true", help="time only the decision")
    parser.add_argument("--json", action="store_true")
    options = parser.parse_args()
    if options.beside and not (options.beside / "benchmarks/routing_speed.py").is_file():
        parser.error(f"{options.beside} has no benchmarks/routing_speed.py")
    if options.rounds < 1:
        parser.error("--rounds must be at least 1")
    result = compare_decisions(options.beside, options.rounds) if options.beside else {"decision": time_decisions()}
    if not options.no_cluster:
        with local_cluster(lambda message: print(message, file=sys.stderr)) as cluster:
            result["release"] = time_releases(cluster, options.seconds, options.rate)
    print(json.dumps(result, indent=2) if options.json else "\n".join(f"{name}: {own}" for name, own in result.items()))


if __name__ == "__main__":
    main()
