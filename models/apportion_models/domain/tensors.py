"""Arrays as text that fits in a resource: a safetensors file in base64, with a checksum."""

import base64
import hashlib
from collections.abc import Mapping
from typing import Any

import numpy as np
from safetensors import SafetensorError
from safetensors.numpy import load, save

from apportion_models.arrays import Floats
from apportion_models.domain.problems import Problem
from apportion_models.domain.reasons import Reason

# What reading a damaged model raises.
DAMAGE = (ValueError, KeyError, TypeError, SafetensorError)


def pack(tensors: dict[str, Any]) -> tuple[str, str]:
    """The text and its checksum."""
    data = save(tensors)
    return base64.b64encode(data).decode(), hashlib.sha256(data).hexdigest()


def unpack(text: str, checksum: str) -> dict[str, Floats]:
    data = base64.b64decode(text, validate=True)
    if hashlib.sha256(data).hexdigest() != checksum:
        raise ValueError("its weights do not match its checksum")
    tensors = load(data)
    if not all(np.isfinite(array).all() for array in tensors.values()):
        raise ValueError("a weight is not a finite number")
    return tensors


def shaped(tensors: Mapping[str, Floats], name: str, shape: tuple[int, ...]) -> Floats:
    if tensors[name].shape != shape:
        raise ValueError(f"{name} has the shape {tensors[name].shape}, not {shape}")
    return tensors[name]


def corrupt(title: str, error: Exception) -> Problem:
    cause = f"it has no tensor {error}" if isinstance(error, KeyError) else error
    return Problem(Reason.MODEL_CORRUPT, f"{title} is corrupt: {cause}. Train again.")


def unknown_format(title: str, learner: str, version: int) -> Problem:
    return Problem(
        Reason.UNKNOWN_FORMAT,
        f"{title} is {learner} in format {version}, which this version cannot serve. "
        "Upgrade the operator, or train again.",
    )
