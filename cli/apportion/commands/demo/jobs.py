"""The demo's Jobs: a stream of them, routed between two sites of different speed."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np
from rich.table import Table

from apportion.commands.demo.plan import NAMESPACE, resource
from apportion.terminal import table
from apportion_controller.kube.jobs import BatchJob
from apportion_loadgen.jobs.stream import Stream, synthetic_stream
from apportion_loadgen.workloads import Json, sample_job

# A pool of their own. Jobs take only what replicas leave, and the batch app leaves nothing.
POOL = "jobs"
JOBS_PER_SECOND = 0.3
WORK_SECONDS = {"thumbnails": 3.0, "invoices": 5.0}
# Each site's node label, and how much longer a Job takes there.
SITES = {"fast": ("a", 1), "slow": ("b", 2)}
MAX_JOBS = 4


def manifests(prometheus_url: str) -> list[Json]:
    pool = {"capacity": {"cpu": "8"}, "interval": "2s", "prometheus": {"url": prometheus_url, "window": "6s"}}
    site = {"poolRef": {"name": POOL}, "maxJobs": MAX_JOBS, "slots": MAX_JOBS}
    sites = [
        resource("PlacementSite", name, site | {"nodeLabels": {"pool": label}}) for name, (label, _) in SITES.items()
    ]
    return [resource("CapacityPool", POOL, pool), *sites]


def job_stream(seconds: float) -> Stream:
    work = np.array(list(WORK_SECONDS.values()))
    return synthetic_stream(seconds, JOBS_PER_SECOND, work, np.ones(len(work)), np.random.default_rng(3))


def job_name(number: int) -> str:
    return f"job-{number}"


def job_manifest(number: int, kind: int, work_seconds: float) -> Json:
    name = list(WORK_SECONDS)[kind]
    slowdowns = {f"worker-{label}": slowdown for label, slowdown in SITES.values()}
    return sample_job(NAMESPACE, job_name(number), POOL, name, work_seconds, slowdowns, cpu="1")


def summary(jobs: Sequence[BatchJob]) -> Json:
    seconds = defaultdict(list)
    for job in jobs:
        if job.note and job.ended:
            seconds[job.site].append(job.ended - job.note.seconds)
    sites = {
        site: {
            "running": sum(job.holds_site and job.site == site for job in jobs),
            "finished": len(seconds[site]),
            "meanSeconds": round(float(np.mean(seconds[site])), 1) if seconds[site] else None,
        }
        for site in SITES
    }
    return {
        "routed": sum(job.note is not None for job in jobs),
        "waiting": sum(job.awaits_routing for job in jobs),
        "sites": sites,
    }


def sites_table(jobs: Json) -> Table:
    rows = table("Site", "Jobs running", ">Finished", ">Mean time")
    for name, site in jobs["sites"].items():
        running = f"{site['running']:2} {'■' * site['running']}{'·' * (MAX_JOBS - site['running'])}"
        rows.add_row(name, running, str(site["finished"]), f"{site['meanSeconds']}s" if site["meanSeconds"] else "-")
    rows.add_row("waiting", f"{jobs['waiting']:2} {'□' * min(jobs['waiting'], 20)}", "", "")
    return rows
