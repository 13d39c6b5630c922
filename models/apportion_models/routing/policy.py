"""A routing policy: an index, what it knows of each class of Job, and the weights that turn both into a score."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from apportion_models.arrays import Floats, Ints
from apportion_models.routing.index import Index, hand_index
from apportion_models.routing.inputs import AWAY, INDEX_INPUTS, OWN_SHARE, RUNNING, TRANSFER, UNSEEN
from apportion_models.specs.routing import HAND_INDEX
from apportion_models.units import Resources

# A score is a weighted sum of the index and these inputs.
SCORED_INPUTS = np.array([RUNNING, UNSEEN, OWN_SHARE, TRANSFER, AWAY])
# The weight on running Jobs charges for the harm done to them, which the Job's own run time does not show.
LEARNED_SCORE_WEIGHTS = np.array([1, 0.6, 0, 0, 1, 0.1])
# Its margin for staying is smaller, since only a Job that moves shows how fast another site is.
HAND_SCORE_WEIGHTS = np.array([1, 0.2, 0, 0.5, 1, 0.05])


class JobClass(NamedTuple):
    profile: Floats
    typical_seconds: float


def requested_profile(size: Resources, typical_millicores: float) -> Floats:
    """A guess from requests alone: more CPU than most, or a GPU, suggests that the time goes there."""
    cpu = min(max(size.get("cpu", 0) / typical_millicores, 0.1), 10) if size.get("cpu") else 1
    gpu = any(amount and "gpu" in name for name, amount in size.items())
    return _guessed_profile(cpu, gpu)


@lru_cache(maxsize=256)
def _guessed_profile(relative_cpu: float, gpu: bool) -> Floats:
    shares = np.array([2 * relative_cpu**1.5, 1, 1, 12 * gpu], dtype=float)
    shares /= shares.sum()
    shares.flags.writeable = False  # Every caller gets the same array.
    return shares


def score_terms(index: Floats, inputs: Floats) -> Floats:
    return np.concatenate([index[..., None], inputs[..., SCORED_INPUTS]], axis=-1)


@dataclass(frozen=True, eq=False)
class RoutingPolicy:
    """Scores sites for a Job. It is either the hand index or a decoded RoutingModel."""

    name: str
    index: Index
    score_weights: Floats
    sites: Mapping[str, int] = field(default_factory=dict)
    """Each site's row in the index."""
    classes: Mapping[str, JobClass] = field(default_factory=dict)
    typical_millicores: float = 1000.0

    def rows_of(self, sites: list[str]) -> Ints:
        return np.array([self.sites.get(name, -1) for name in sites], dtype=np.int64)

    def profile_of(self, job_class: str | None, size: Resources) -> Floats:
        known = self.classes.get(job_class or "")
        return known.profile if known else requested_profile(size, self.typical_millicores)

    def index_of(self, inputs: Floats, rows: Ints, profile: Floats) -> Floats:
        return self.index.of(inputs[..., :INDEX_INPUTS], rows, profile)


HAND_POLICY = RoutingPolicy(HAND_INDEX, hand_index(), HAND_SCORE_WEIGHTS)
