"""Train ensembles in torch, many apps' at once."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from apportion_models.arrays import Flags, Floats, Ints
from apportion_models.curves.learned.network import MEMBERS, Ensemble
from apportion_models.training.habits import IGNORED_INPUT_SCALE

LEAST_INPUT_SCALE = 0.01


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
    muted_inputs: tuple[tuple[range, float], ...] = ()
    """As in `Habits`."""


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
    """Every app gets the random numbers that it would get alone, so it ends with the same weights in any company."""
    generator, features = torch.Generator().manual_seed(seed), sets[0].inputs.shape[-1]
    blanks = [_standardised(Ensemble.blank(features, recipe.outputs), examples, recipe) for examples in sets]
    inputs = _joined([blank.scaled(own.inputs.reshape(1, -1, features)).reshape(own.inputs.shape)
                      for blank, own in zip(blanks, sets, strict=True)])  # fmt: skip
    targets = _joined([examples.targets for examples in sets])
    starts = np.cumsum([0, *(len(examples.inputs) for examples in sets)])
    drawn = [start + _drawn_rows(own, recipe, seed) for start, own in zip(starts, sets, strict=False)]
    batches = torch.from_numpy(np.concatenate(drawn, axis=1))

    def for_every_app(shape: Sequence[int]) -> Tensor:
        return torch.randn(MEMBERS, *shape, generator=generator).repeat(len(sets), *[1] * len(shape))

    store = _WeightStore(len(sets) * MEMBERS, [array.shape[2:] for array in blanks[0][2:]])
    with torch.no_grad():
        # The output layers start at 0, so a network that learns nothing changes nothing.
        for layer in store.weights()[0:3:2]:
            layer.copy_(for_every_app(layer.shape[1:]) / math.sqrt(layer.shape[1]))
    groups = [
        {"params": [store.matrices], "weight_decay": recipe.weight_decay},
        {"params": [store.biases], "weight_decay": 0.0},
    ]
    optimizer, parameters = torch.optim.AdamW(groups, fused=True), [store.matrices, store.biases]
    for step, batch in enumerate(batches):
        for group in optimizer.param_groups:
            group["lr"] = recipe.rate * min((step + 1) / 20, 1 - step / recipe.steps)
        scaled = inputs[batch]
        if recipe.input_noise:
            scaled += recipe.input_noise * for_every_app(scaled.shape[1:])
        outputs = forward(store.weights(), scaled.flatten(1, -2)).view(*scaled.shape[:-1], -1)
        error = recipe.error(outputs, targets[batch]).sum() / recipe.batch_rows
        for tensor, gradient in zip(parameters, torch.autograd.grad(error, parameters), strict=True):
            tensor.grad = gradient
        optimizer.step()
    arrays = [
        each.detach().double().reshape(len(sets), 1, MEMBERS, *each.shape[1:]).numpy() for each in store.weights()
    ]
    return [Ensemble(*blank[:2], *(array[app] for array in arrays)) for app, blank in enumerate(blanks)]


def _drawn_rows(examples: Examples, recipe: Recipe, seed: int) -> Ints:
    """[step, member, row]"""
    random, shape = np.random.default_rng(seed), (recipe.steps, recipe.batch_rows)
    return np.stack([random.choice(np.flatnonzero(shown), shape) for shown in examples.shown], axis=1)


class _WeightStore:
    """Holds each network's weights in rows that are a whole number of the processor's vectors long.

    torch rounds the odd end of a tensor differently, and that end would belong to whichever app came last.
    """

    _VECTOR = 64

    def __init__(self, networks: int, shapes: Sequence[tuple[int, ...]]) -> None:
        self._shapes = shapes
        sizes = [[math.prod(shape) for shape in shapes if (shape[0] == 1) == bias] for bias in (False, True)]
        self._sizes = [[*own, -sum(own) % self._VECTOR] for own in sizes]
        self.matrices, self.biases = (torch.zeros(networks, sum(own), requires_grad=True) for own in self._sizes)

    def weights(self) -> list[Tensor]:
        """Views, in the order of the shapes."""
        flats = (self.matrices, self.biases)
        parts = [iter(flat.split_with_sizes(own, dim=1)) for flat, own in zip(flats, self._sizes, strict=True)]
        return [next(parts[shape[0] == 1]).view(-1, *shape) for shape in self._shapes]


def _standardised(blank: Ensemble, examples: Examples, recipe: Recipe) -> Ensemble:
    rows = examples.inputs[examples.shown.any(axis=0)].reshape(1, -1, examples.inputs.shape[-1])
    spread = rows.std(axis=1, keepdims=True)
    # Nothing can be learned of an input that never varied, such as yesterday's load in the first day of a log. It will
    # vary while the model serves, so it is scaled down to nothing.
    spread = np.where(spread > 1e-9, np.maximum(spread, LEAST_INPUT_SCALE), IGNORED_INPUT_SCALE)
    for inputs, factor in recipe.muted_inputs:
        spread[..., inputs] *= factor
    return blank._replace(input_mean=rows.mean(axis=1, keepdims=True), input_scale=spread)


def _joined(arrays: Sequence[Floats]) -> Tensor:
    return torch.from_numpy(np.concatenate(arrays, dtype=np.float32))
