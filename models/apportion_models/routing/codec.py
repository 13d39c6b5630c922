"""A routing policy to and from a RoutingModel. What a released version wrote must decode in every later one."""

from collections.abc import Mapping

import numpy as np

from apportion_models.arrays import Floats
from apportion_models.domain.problems import Problem
from apportion_models.domain.tensors import DAMAGE, corrupt, pack, shaped, unknown_format, unpack
from apportion_models.routing.index import Index, LinearIndex, NetworkIndex
from apportion_models.routing.inputs import INDEX_INPUTS, PROFILE
from apportion_models.routing.policy import LEARNED_SCORE_WEIGHTS, JobClass, RoutingPolicy
from apportion_models.specs.routing import RoutingModelSpec

FORMAT_VERSION = 1


def encode(policy: RoutingPolicy) -> tuple[str, str]:
    """The text and its checksum. The names of the sites and classes go into the spec, in the policy's order."""
    arrays = {
        **{f"index.{name}": array for name, array in policy.index._asdict().items()},
        "score_weights": policy.score_weights,
        "profiles": [known.profile for known in policy.classes.values()],
        "typical_seconds": [known.typical_seconds for known in policy.classes.values()],
        "typical_millicores": [policy.typical_millicores],
    }
    return pack({name: np.ascontiguousarray(array, np.float32) for name, array in arrays.items()})


def decode(name: str, spec: RoutingModelSpec) -> RoutingPolicy | Problem:
    if spec.format_version != FORMAT_VERSION:
        return unknown_format(f"RoutingModel {name}", spec.learner, spec.format_version)
    sites, classes = spec.trained_on.sites, spec.trained_on.classes
    try:
        tensors = {key: array.astype(float) for key, array in unpack(spec.weights, spec.checksum).items()}
        profiles = shaped(tensors, "profiles", (len(classes), len(PROFILE)))
        seconds, millicores = (
            shaped(tensors, "typical_seconds", (len(classes),)),
            shaped(tensors, "typical_millicores", (1,)),
        )
        if np.concatenate([seconds, millicores]).min() <= 0:
            raise ValueError("a scale is not positive")
        return RoutingPolicy(
            name,
            _index(tensors, len(sites) + 1),
            shaped(tensors, "score_weights", LEARNED_SCORE_WEIGHTS.shape),
            {site: row for row, site in enumerate(sites)},
            dict(zip(classes, map(JobClass, profiles, seconds.tolist()), strict=True)),
            millicores.item(),
        )
    except DAMAGE as error:
        return corrupt(f"RoutingModel {name}", error)


def _index(tensors: Mapping[str, Floats], sites: int) -> Index:
    kind: type[Index] = LinearIndex
    shapes: list[tuple[int, ...]] = [(len(PROFILE), INDEX_INPUTS), (sites, len(PROFILE))]
    if "index.output" in tensors:
        kind, units = NetworkIndex, tensors["index.output"].size
        shapes = [(INDEX_INPUTS, units), (sites, units), (units,), (INDEX_INPUTS,), (sites,)]
    return kind(*(shaped(tensors, f"index.{name}", shape) for name, shape in zip(kind._fields, shapes, strict=True)))
