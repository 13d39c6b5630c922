"""Load indices: a Job's log run time at each site, but for a constant. Lower is sooner."""

from typing import NamedTuple

import numpy as np

from apportion_models.arrays import Floats, Ints
from apportion_models.routing.inputs import FINISHED, INDEX_INPUTS, PROFILE, RUNNING, UNSEEN, load_input


class LinearIndex(NamedTuple):
    """One line for each resource that time is spent on, mixed by the class's profile."""

    weights: Floats
    """[resource, input]"""
    site_offsets: Floats
    """[site, resource]. The last row is for a site that the model does not know."""

    def of(self, inputs: Floats, sites: Ints, profile: Floats) -> Floats:
        return np.asarray(inputs @ (profile @ self.weights) + self.site_offsets.take(sites, axis=0) @ profile)


class NetworkIndex(NamedTuple):
    """One half of the paper's comparator. It ranks sites alike for every Job."""

    hidden: Floats
    """[input, unit]"""
    site_hidden: Floats
    """[site, unit], with a last row as above."""
    output: Floats
    bypass: Floats
    site_offsets: Floats

    def of(self, inputs: Floats, sites: Ints, profile: Floats) -> Floats:
        units = np.tanh(inputs @ self.hidden + self.site_hidden[sites])
        return np.asarray(units @ self.output + inputs @ self.bypass + self.site_offsets[sites])


Index = LinearIndex | NetworkIndex


def hand_index() -> LinearIndex:
    """What routes before there is a log, and what training is drawn towards."""
    weights = np.zeros((len(PROFILE), INDEX_INPUTS))
    for load, weight in (("cpu", 0.3), ("memory", 0.15), ("disk", 0.1), ("network", 0.1), ("gpu", 0.02)):
        weights[:, load_input(load)] = weight
    weights[PROFILE.index("gpu"), load_input("gpu")] = 0.8
    weights[:, [RUNNING, UNSEEN, FINISHED]] = 0.1, 0.4, -0.3
    return LinearIndex(weights, np.zeros((1, len(PROFILE))))
