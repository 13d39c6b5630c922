"""The log of routed Jobs as arrays."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy import sparse

from apportion_models.arrays import Flags, Floats, Ints
from apportion_models.routing.inputs import INPUTS
from apportion_models.routing.policy import requested_profile
from apportion_models.routing.records import LOGGED_CANDIDATES, JobRecord
from apportion_models.specs.routing import MAX_MODEL_CLASSES, MAX_MODEL_SITES

# More add nothing, and older ones describe sites and classes as they no longer are.
MAX_JOBS = 30_000


def usable(records: Sequence[JobRecord]) -> list[JobRecord]:
    """Finished Jobs that can be compared with others of their class."""
    finished = [r for r in records if r.outcome == "Finished" and r.job_class and r.candidates][-MAX_JOBS:]
    # A site that is never measured is learned from its ledger. One that usually is had an outage.
    measured = Counter[str]()
    for record in finished:
        measured[record.site] += -1 if record.candidates[0].sample_time is None else 1
    sound = [r for r in finished if r.candidates[0].sample_time is not None or measured[r.site] <= 0]
    classes = dict(Counter(record.job_class for record in sound).most_common(MAX_MODEL_CLASSES))
    sites = dict(Counter(record.site for record in sound).most_common(MAX_MODEL_SITES))
    return [record for record in sound if classes.get(record.job_class, 0) > 1 and record.site in sites]


@dataclass(frozen=True)
class Runs:
    """One row for each Job, in order of release. Its first candidate is where it ran."""

    site_names: list[str]
    class_names: list[str]
    typical_millicores: float
    requested_profiles: Floats
    """[class, resource]"""
    classes: Ints
    released: Floats
    ended: Floats
    log_seconds: Floats
    inputs: Floats
    """[job, candidate, input]"""
    sites: Ints
    """[job, candidate], with -1 for a site that never ran a Job."""
    offered: Flags
    """[job, candidate]"""

    @classmethod
    def of(cls, records: Sequence[JobRecord]) -> Self:
        site_rows = {name: row for row, name in enumerate(sorted({record.site for record in records}))}
        requests = dict(sorted({record.job_class or "": record.requests for record in records}.items()))
        class_rows = {name: row for row, name in enumerate(requests)}
        typical = float(np.median([size["cpu"] for size in requests.values() if size.get("cpu")] or [1000]))
        shape = (len(records), LOGGED_CANDIDATES)
        inputs, sites, offered = np.zeros((*shape, INPUTS)), np.full(shape, -1), np.zeros(shape, dtype=bool)
        for row, record in enumerate(records):
            for place, candidate in enumerate(record.candidates):
                inputs[row, place], offered[row, place] = candidate.inputs, True
                sites[row, place] = site_rows.get(candidate.site, -1)
        return cls(
            site_names=list(site_rows),
            class_names=list(class_rows),
            typical_millicores=typical,
            requested_profiles=np.array([requested_profile(size, typical) for size in requests.values()]),
            classes=np.array([class_rows[record.job_class or ""] for record in records]),
            released=np.array([record.time for record in records]),
            ended=np.array([record.ended for record in records]),
            log_seconds=np.log([record.run_seconds for record in records]),
            inputs=inputs,
            sites=sites,
            offered=offered,
        )

    def class_means(self, values: Floats, weights: Floats | None = None) -> Floats:
        """From [job, ...] to [class, ...]."""
        weights = np.ones(len(values)) if weights is None else weights
        shares = weights / np.bincount(self.classes, weights)[self.classes]
        return np.asarray(sparse.csr_array((shares, (self.classes, np.arange(len(values))))) @ values)

    def centred(self, values: Floats, weights: Floats | None = None) -> Floats:
        """A fit to these is the comparator's fit to every pair of runs of a class, with no pairs to build."""
        return np.asarray(values - self.class_means(values, weights)[self.classes])
