"""Recorded Jobs, with the deadlines and penalties that the recordings lack."""

import csv
from collections import defaultdict
from pathlib import Path
from typing import NamedTuple

import numpy as np

from apportion_models.domain.sla import Sla
from apportion_models.errors import InputError
from apportion_models.specs.curve import SLACurveSpec

DAY_SECONDS = 86_400
# Longer pods are services, and not Jobs.
LONGEST_SECONDS = 12 * 3600
# At full size, the largest Jobs would fit beside the apps at no hour of the day.
MILLICORES_PER_CPU = 500
# The operator has measured the Jobs of this many days before the stretch.
HISTORY_DAYS = 3
# Each Job draws one of each. Its deadline is that slack beyond what nine in ten of its class took before the stretch.
SLACKS_SECONDS = (1800, 7200, 28_800)
PENALTIES_PER_HOUR = (0.5, 2, 8, 32)
_REQUEST_COLUMNS = ("cpus", "memory_mib", "gpus", "qos")


class RecordedJob(NamedTuple):
    """Only the world may read `run_seconds`, until the Job has ended."""

    uid: str
    job_class: str
    """Jobs with equal requests are of one class."""
    created: float
    run_seconds: float
    millicores: int
    sla: Sla


class Stretch(NamedTuple):
    history: list[tuple[str, float]]
    jobs: list[RecordedJob]


def read_stretch(path: Path, first_day: int, start: float, seconds: float, seed: int) -> Stretch:
    """The Jobs that were submitted from `first_day` on, moved to begin at `start`."""
    try:
        with path.open() as lines:
            rows = [row for row in csv.DictReader(lines) if float(row["duration_seconds"]) <= LONGEST_SECONDS]
        found = sorted(
            (
                float(row["submit_seconds"]) - first_day * DAY_SECONDS,
                float(row["duration_seconds"]),
                round(float(row["cpus"]) * MILLICORES_PER_CPU),
                "/".join(row.get(column, "") for column in _REQUEST_COLUMNS),
            )
            for row in rows
        )
    except (OSError, KeyError, ValueError) as error:
        raise InputError(f"Cannot read submit_seconds, duration_seconds and cpus from {path}: {error}.") from error
    history = [(name, run) for time, run, _, name in found if -HISTORY_DAYS * DAY_SECONDS <= time <= -run]
    if not history:
        raise InputError(f"{path} has no Jobs in the {HISTORY_DAYS} days before day {first_day}.")
    runs = defaultdict(list)
    for name, run in history:
        runs[name].append(run)

    random, slas, jobs = np.random.default_rng([seed, first_day]), {}, []
    for time, run, millicores, name in found:
        if 0 <= time < seconds:
            usual = np.percentile(runs.get(name) or [run for _, run in history], 90)
            terms = round(usual + random.choice(SLACKS_SECONDS)), float(random.choice(PENALTIES_PER_HOUR))
            spec = {"objective": {"latency": f"{terms[0]}s", "penaltyPerHour": terms[1]}}
            sla = slas.setdefault(terms, Sla(SLACurveSpec.model_validate(spec)))
            jobs.append(RecordedJob(f"{len(jobs):05}", name, start + time, run, millicores, sla))
    return Stretch(history, jobs)
