"""Judge a trial: did Jobs finish sooner in the candidate's blocks than in the incumbent's?"""

import math
from collections import Counter, defaultdict
from collections.abc import Sequence

import numpy as np
from scipy.stats import t as student

from apportion_models.routing.records import JobRecord
from apportion_models.routing.trial import TRIAL_BLOCKS, is_candidates_turn
from apportion_models.specs.routing import Verdict

MIN_PAIRS = 6
# Each look at a running trial is another chance to be fooled, so an early verdict needs much more confidence.
CONFIDENCE, EARLY_CONFIDENCE = 0.95, 0.995
# A Job that failed counts as having taken this many times as long as its class does.
FAILURE_FACTOR = 2


def judge(name: str, records: Sequence[JobRecord], blocks_over: int, now: float) -> Verdict | None:
    """None while the trial must go on."""
    records = [r for r in records if r.trial == name and r.block is not None and r.block < blocks_over // 2 * 2]
    gains, jobs = _paired_gains(name, records, now)
    final = blocks_over >= TRIAL_BLOCKS
    gain, margin = float(np.mean(gains)) if gains else 0.0, math.inf
    if len(gains) >= MIN_PAIRS:
        error = float(np.std(gains, ddof=1)) / math.sqrt(len(gains))
        margin = error * student.ppf(CONFIDENCE if final else EARLY_CONFIDENCE, len(gains) - 1)
    if not final and abs(gain) <= margin:
        return None
    incumbents = Counter(record.model for record in records if record.model != name)
    return Verdict.model_validate(
        {
            "passed": bool(gain > margin),
            "incumbentName": max(incumbents, key=incumbents.__getitem__, default=""),
            "pairs": len(gains),
            "jobs": jobs,
            "gain": round(gain, 4),
            "leastGain": round(max(gain - margin, -9.0), 4),
        }
    )


def _paired_gains(name: str, records: Sequence[JobRecord], now: float) -> tuple[list[float], int]:
    """Each Job is compared with its class. One that still runs counts with its time so far, if that is already long."""
    by_class = defaultdict(list)
    for record in records:
        if record.job_class and record.outcome != "Deleted":
            by_class[record.job_class].append((record, math.log(max((record.ended or now) - record.time, 0.1))))
    by_block = defaultdict(list)
    for runs in by_class.values():
        finished = [log_seconds for record, log_seconds in runs if record.outcome == "Finished"]
        if len(finished) < 2:
            continue
        usual = sum(finished) / len(finished)
        for record, log_seconds in runs:
            floor = {"Finished": -math.inf, "Failed": math.log(FAILURE_FACTOR), None: 0.0}[record.outcome]
            by_block[record.block].append(max(log_seconds - usual, floor))
    gains, jobs = [], 0
    for first in range(0, TRIAL_BLOCKS, 2):
        pair = [by_block[first], by_block[first + 1]]
        if all(pair):
            candidate, incumbent = pair if is_candidates_turn(name, first) else pair[::-1]
            gains.append(float(np.mean(incumbent) - np.mean(candidate)))
            jobs += len(candidate) + len(incumbent)
    return gains, jobs
