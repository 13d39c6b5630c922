"""Weights to and from a ScalingModel. What a released version wrote must decode in every later one."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import fields
from typing import Any

import numpy as np

from apportion_models.arrays import Floats, map_arrays
from apportion_models.curves.learned.model import DelayAware, ServedModel, Weights
from apportion_models.curves.learned.sarsa import ValueNetwork
from apportion_models.domain.problems import Problem
from apportion_models.domain.tensors import DAMAGE, corrupt, pack, shaped, unknown_format, unpack
from apportion_models.specs.model import ScalingModelSpec

FORMAT_VERSION = 2
# The profiles are half of a model's numbers, and need no more than three digits.
_HALF_PRECISION = ("history.daily", "history.hourly")
# These never change while they serve, so they are held as they are stored, in half the memory.
_NETWORKS = ("forecast.", "advantage.")


def _named(tree: Any, prefix: str = "") -> Iterator[tuple[str, Floats]]:
    for name, part in tree._asdict().items():
        yield from _named(part, f"{prefix}{name}.") if isinstance(part, tuple) else [(prefix + name, part)]


def encode(weights: Weights) -> tuple[str, str]:
    """The text and its checksum."""
    if isinstance(weights, ValueNetwork):
        tensors = {name: np.array(value, np.float64, order="C") for name, value in vars(weights).items()}
    else:
        tensors = {
            name: np.ascontiguousarray(array, np.float16 if name.startswith(_HALF_PRECISION) else np.float32)
            for name, array in _named(weights)
        }
    return pack(tensors)


def decode(name: str, spec: ScalingModelSpec) -> ServedModel | Problem:
    if spec.format_version not in (1, FORMAT_VERSION) or spec.learner not in ("DelayAware", "Sarsa"):
        return unknown_format(f"ScalingModel {name}", spec.learner, spec.format_version)
    try:
        tensors = unpack(spec.weights, spec.checksum)
        weights = _sarsa(tensors) if spec.learner == "Sarsa" else _delay_aware(_upgraded(tensors, spec.format_version))
    except DAMAGE as error:
        return corrupt(f"ScalingModel {name}", error)
    covered, knee = spec.trained_on.covered_requests_per_second, spec.trained_on.knee_requests_per_second
    return ServedModel(name, weights, covered, spec.evidence.predicted_loss_share, usual_knee=knee)


def _upgraded(tensors: Mapping[str, Floats], format_version: int) -> Mapping[str, Floats]:
    """Format 1 has one threshold for growth, and had these as constants."""
    if format_version > 1:
        return tensors
    constants = {"twin.lead_factor": 1, "twin.cold_late": 0, "tuning.most_strides": 2}
    added = {name: np.array([value], float) for name, value in constants.items()}
    return {**tensors, **added, "tuning.fill_price_share": shaped(tensors, "tuning.start_price_share", (1,))}


def _delay_aware(tensors: Mapping[str, Floats]) -> DelayAware:
    blank = DelayAware.blank()
    arrays = (
        shaped(tensors, name, like.shape).astype(np.float32 if name.startswith(_NETWORKS) else like.dtype)
        for name, like in _named(blank)
    )
    model = map_arrays(lambda _: next(arrays), blank)
    divisors = (model.forecast.input_scale, model.advantage.input_scale, model.twin.blur, *model.tuning[1:])
    if min(array.min() for array in divisors) <= 0:
        raise ValueError("a scale is not positive")
    return model


def _sarsa(tensors: Mapping[str, Floats]) -> ValueNetwork:
    units = math.prod(tensors["hidden_bias"].shape)
    shapes = [(3,), (3,), (3, units), (units,), (units,), (), (), (), ()]
    arrays: list[Any] = [shaped(tensors, f.name, shape) for f, shape in zip(fields(ValueNetwork), shapes, strict=True)]
    if arrays[1].min() <= 0:
        raise ValueError("a scale is not positive")
    return ValueNetwork(*arrays)
