"""Batch Sarsa(0) over logged intervals: Algorithm 1 of Tesauro, Jong, Das and Bennani (2006)."""

import math
from collections.abc import Iterator
from itertools import islice
from typing import Literal

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from apportion_models.arrays import Floats, Ints
from apportion_models.curves.learned.sarsa import ValueNetwork
from apportion_models.errors import InputError

Optimizer = Literal["backprop", "adam"]

DISCOUNT = 0.5
HIDDEN_UNITS = 12
MIN_TRANSITIONS = 100

# The paper's rate is per row. Gradients are summed over a batch, so each row still moves the weights by that much.
BACKPROP_RATE = 0.005
ADAM_RATE = 0.02
BATCH_ROWS = {"backprop": 32, "adam": 256}

# The error has levelled off when this many checks in a row fail to lower it by this share.
PATIENCE_CHECKS = 8
MIN_IMPROVEMENT = 0.002
# Counted in steps, since a pass over a short log is too few of them to show progress.
STEPS_PER_CHECK = {"backprop": 600, "adam": 150}
MAX_CHECKS = 200
# On a short log the error never levels off, because the network goes on to learn the noise.
MAX_PASSES = 1000


def train_sarsa(
    demand: ArrayLike,
    previous: ArrayLike,
    action: ArrayLike,
    reward: ArrayLike,
    continues: ArrayLike,
    *,
    seed: int,
    optimizer: Optimizer = "adam",
) -> ValueNetwork:
    """Learn what the logged policy's choices were worth. Each argument has one entry per logged interval.

    `demand` and `previous` are what was known when the count `action` was chosen, and `reward` is what followed.
    `continues[i]` says that row i + 1 follows on from row i. Where it does not, row i has no target.
    """
    inputs, rewards, rows = _checked_log(demand, previous, action, reward, continues)
    input_mean, input_scale = inputs.mean(axis=0), _spread(inputs)
    reward_mean, reward_scale = float(rewards[rows].mean()), float(_spread(rewards[rows]))
    scaled = (inputs - input_mean) / input_scale
    transitions = np.column_stack([scaled[rows], scaled[rows + 1], (rewards[rows] - reward_mean) / reward_scale])

    weights = _fit(torch.from_numpy(transitions), optimizer, torch.Generator().manual_seed(seed))
    hidden_weights, hidden_bias, output_weights, output_bias = (tensor.numpy() for tensor in weights)
    return ValueNetwork(
        input_mean=input_mean,
        input_scale=input_scale,
        hidden_weights=hidden_weights,
        hidden_bias=hidden_bias,
        output_weights=output_weights,
        output_bias=output_bias.item(),
        value_mean=reward_mean / (1 - DISCOUNT),  # The mean was taken off every term of the discounted sum.
        value_scale=reward_scale,
        value_ceiling=float(rewards.max()) / (1 - DISCOUNT),  # The best logged reward, for ever.
    )


def forward(weights: list[Tensor], scaled_inputs: Tensor) -> Tensor:
    """The network's output before scaling, for each row of inputs."""
    hidden_weights, hidden_bias, output_weights, output_bias = weights
    hidden = torch.addmm(hidden_bias, scaled_inputs, hidden_weights).sigmoid()
    return torch.addmv(output_bias, hidden, output_weights)


def _checked_log(*columns: ArrayLike) -> tuple[Floats, Floats, Ints]:
    """The inputs, the rewards, and the rows that have a successor."""
    arrays = [np.asarray(column, dtype=float) for column in columns]
    if any(array.ndim != 1 or array.shape != arrays[0].shape for array in arrays):
        shapes = ", ".join(str(array.shape) for array in arrays)
        raise InputError(f"the log's columns have the shapes {shapes}; give each one entry per interval")
    if not np.isfinite(arrays).all():
        raise InputError("the log holds a missing or infinite number; leave that interval out")
    *inputs, rewards, continues = arrays
    rows = np.flatnonzero(continues[:-1])
    if len(rows) < MIN_TRANSITIONS:
        raise InputError(
            f"the log has {len(rows)} intervals that another follows, and training needs {MIN_TRANSITIONS}; "
            "let it grow and train again"
        )
    return np.column_stack(inputs), rewards, rows


def _spread(columns: Floats) -> Floats:
    """The standard deviation, or 1 for a constant, whose computed deviation is rounding error."""
    return np.where(np.ptp(columns, axis=0) > 0, columns.std(axis=0), 1.0)


def _fit(transitions: Tensor, optimizer: Optimizer, generator: torch.Generator) -> list[Tensor]:
    """The weights with the lowest squared error that was seen before it levelled off."""
    weights = _random_layer(3, (HIDDEN_UNITS,), generator) + _random_layer(HIDDEN_UNITS, (), generator)
    stepper = (
        torch.optim.Adam(weights, lr=ADAM_RATE, fused=True)
        if optimizer == "adam"
        else torch.optim.SGD(weights, lr=BACKPROP_RATE, fused=True)
    )
    batches = _shuffled_batches(transitions, BATCH_ROWS[optimizer], generator)
    best, lowest_error, error_to_beat, idle_checks = weights, math.inf, math.inf, 0
    most_steps = MAX_PASSES * math.ceil(len(transitions) / BATCH_ROWS[optimizer])
    for _ in range(min(MAX_CHECKS, math.ceil(most_steps / STEPS_PER_CHECK[optimizer]))):
        for batch in islice(batches, STEPS_PER_CHECK[optimizer]):
            values = forward(weights, batch[:, :3])
            # The gradient of half the squared error. The target counts as a constant, as Sarsa requires.
            gradients = torch.autograd.grad(values, weights, values.detach() - _targets(weights, batch))
            for tensor, gradient in zip(weights, gradients, strict=True):
                tensor.grad = gradient
            stepper.step()
        snapshot = [tensor.detach().clone() for tensor in weights]
        error = float((forward(snapshot, transitions[:, :3]) - _targets(snapshot, transitions)).square().mean())
        if error < lowest_error:
            best, lowest_error = snapshot, error
        if error < error_to_beat:
            error_to_beat, idle_checks = error * (1 - MIN_IMPROVEMENT), 0
        elif (idle_checks := idle_checks + 1) == PATIENCE_CHECKS:
            break
    return best


def _random_layer(inputs: int, outputs: tuple[int, ...], generator: torch.Generator) -> list[Tensor]:
    """Weights and bias, drawn as `torch.nn.Linear` draws them but leaving the global generator alone."""
    reach = 1 / math.sqrt(inputs)
    return [
        torch.empty(shape, dtype=torch.float64).uniform_(-reach, reach, generator=generator).requires_grad_()
        for shape in ((inputs, *outputs), outputs)
    ]


def _targets(weights: list[Tensor], transitions: Tensor) -> Tensor:
    """A transition is a row's three inputs, its successor's three, and the reward."""
    with torch.no_grad():
        return torch.add(transitions[:, 6], forward(weights, transitions[:, 3:6]), alpha=DISCOUNT)


def _shuffled_batches(transitions: Tensor, batch_rows: int, generator: torch.Generator) -> Iterator[Tensor]:
    """Endless passes, each in a new order. Batches are near equal in size, since Adam weighs a small one in full."""
    while True:
        shuffled = transitions[torch.randperm(len(transitions), generator=generator)]
        yield from shuffled.tensor_split(math.ceil(len(transitions) / batch_rows))
