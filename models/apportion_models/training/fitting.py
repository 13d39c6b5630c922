"""Train ensembles in torch, many apps' at once."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from apportion_models.arrays import Flags, Floats
from apportion_models.curves.learned.network import MEMBERS, Ensemble


@dataclass(frozen=True)
class Recipe:
    outputs: int
    steps: int
    batch_rows: int
    rate: float
    weight_decay: float
    input_noise: float
    error: Callable[[Tensor, Tensor], Tensor]
    """From outputs and targets to each example's error."""


@dataclass(frozen=True)
class Examples:
    inputs: Floats
    """[example, input], or [example, action, input]."""
    targets: Floats
    shown: Flags
    """[member, example]"""


def forward(weights: Sequence[Tensor], scaled: Tensor) -> Tensor:
    """As `Ensemble.outputs`, with one axis for apps and members together."""
    first, first_bias, second, second_bias, last, last_bias, bypass = weights
    # torch's own asinh is several times slower.
    squashed = scaled.sign() * (scaled.abs() + (scaled.square() + 1).sqrt()).log()
    hidden = torch.baddbmm(first_bias, squashed, first).relu()
    hidden = torch.baddbmm(second_bias, hidden, second).relu()
    return torch.baddbmm(last_bias, hidden, last).baddbmm(scaled, bypass)


def fit_ensembles(sets: Sequence[Examples], recipe: Recipe, seed: int) -> list[Ensemble]:
    generator, features = torch.Generator().manual_seed(seed), sets[0].inputs.shape[-1]
    blanks = [_standardised(Ensemble.blank(features, recipe.outputs), examples) for examples in sets]
    inputs = _joined([blank.scaled(own.inputs.reshape(1, -1, features)).reshape(own.inputs.shape)
                      for blank, own in zip(blanks, sets, strict=True)])  # fmt: skip
    targets = _joined([examples.targets for examples in sets])
    starts = np.cumsum([0, *(len(examples.inputs) for examples in sets)])
    pools = [start + np.flatnonzero(shown) for start, own in zip(starts, sets, strict=False) for shown in own.shown]
    random = np.random.default_rng(seed)
    batches = torch.from_numpy(np.stack([random.choice(pool, (recipe.steps, recipe.batch_rows)) for pool in pools], 1))

    weights = [torch.zeros(len(pools), *array.shape[2:], requires_grad=True) for array in blanks[0][2:]]
    with torch.no_grad():
        # The output layers start at 0, so a network that learns nothing changes nothing.
        for layer in (weights[0], weights[2]):
            layer.normal_(0, math.sqrt(1 / layer.shape[1]), generator=generator)
    groups = [
        {"params": [w for w in weights if w.shape[1] > 1], "weight_decay": recipe.weight_decay},
        {"params": [w for w in weights if w.shape[1] == 1], "weight_decay": 0.0},
    ]
    optimizer = torch.optim.AdamW(groups, fused=True)
    for step, batch in enumerate(batches):
        for group in optimizer.param_groups:
            group["lr"] = recipe.rate * min((step + 1) / 20, 1 - step / recipe.steps)
        scaled = inputs[batch]
        if recipe.input_noise:
            scaled += recipe.input_noise * torch.randn(scaled.shape, generator=generator)
        outputs = forward(weights, scaled.flatten(1, -2)).view(*scaled.shape[:-1], -1)
        error = recipe.error(outputs, targets[batch]).sum() / recipe.batch_rows
        for tensor, gradient in zip(weights, torch.autograd.grad(error, weights), strict=True):
            tensor.grad = gradient
        optimizer.step()
    arrays = [tensor.detach().double().view(len(sets), 1, MEMBERS, *tensor.shape[1:]).numpy() for tensor in weights]
    return [Ensemble(*blank[:2], *(array[app] for array in arrays)) for app, blank in enumerate(blanks)]


def _standardised(blank: Ensemble, examples: Examples) -> Ensemble:
    rows = examples.inputs[examples.shown.any(axis=0)].reshape(1, -1, examples.inputs.shape[-1])
    spread = np.maximum(rows.std(axis=1, keepdims=True), 0.01)
    return blank._replace(input_mean=rows.mean(axis=1, keepdims=True), input_scale=spread)


def _joined(arrays: Sequence[Floats]) -> Tensor:
    return torch.from_numpy(np.concatenate(arrays, dtype=np.float32))
