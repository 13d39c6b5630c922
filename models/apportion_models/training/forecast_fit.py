"""Learn, by likelihood, the distribution of an app's load at each horizon."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from apportion_models.arrays import Floats, Ints
from apportion_models.curves.learned.delay_aware import horizon_ticks
from apportion_models.curves.learned.marginal_value import LOG_SCALE_PRIORS, LOG_SCALE_RANGE
from apportion_models.curves.learned.model import COMPONENTS, HORIZONS
from apportion_models.curves.learned.network import MEMBERS, Ensemble
from apportion_models.curves.learned.twin import CostTwin
from apportion_models.training.belief_replay import BeliefReplay, Inputs
from apportion_models.training.fitting import Examples, Recipe, fit_ensembles
from apportion_models.training.habits import Habits

# The log is cut into this many stretches, and each member is kept from every third.
STRETCHES = 39
# Only the upper tail decides a count. Falls beyond this, in logs, all count alike, so they use up no component.
DEEPEST_FALL = -1.5
_PRIORS = torch.from_numpy(LOG_SCALE_PRIORS).float()


def _surprise(outputs: Tensor, growth: Tensor) -> Tensor:
    # The components go first, since torch is slow to reduce a short last axis.
    parts = outputs.view(*outputs.shape[:2], HORIZONS, 3, COMPONENTS)
    logits, centres, log_scales = parts.permute(3, 4, 0, 1, 2).contiguous().unbind()
    log_scales = (log_scales + _PRIORS[:, None, None, None]).clamp(*LOG_SCALE_RANGE)
    distance = (growth - centres) * (-log_scales).exp()
    below = torch.nn.functional.logsigmoid(distance)
    log_density = torch.where(growth <= DEEPEST_FALL, below, 2 * below - distance - log_scales)
    return logits.logsumexp(dim=0) - (logits + log_density).logsumexp(dim=0)


def recipe_of(habits: Habits) -> Recipe:
    return Recipe(
        outputs=HORIZONS * COMPONENTS * 3,
        steps=habits.forecast_steps,
        batch_rows=64,
        rate=0.006,
        weight_decay=habits.forecast_weight_decay,
        input_noise=0.1,
        error=_surprise,
        muted_inputs=habits.muted_inputs,
    )


def _unseen_by(ticks: int) -> Ints:
    """For each tick, the member that is not trained on it."""
    return np.arange(ticks) * STRETCHES // ticks % MEMBERS


def fit_forecasts(
    all_beliefs: Sequence[BeliefReplay], twins: Sequence[CostTwin], inputs: Sequence[Inputs], seed: int
) -> list[Ensemble]:
    sets = [_examples(*own, np.random.default_rng(seed)) for own in zip(all_beliefs, twins, inputs, strict=True)]
    return fit_ensembles(sets, recipe_of(all_beliefs[0].log.subject.kind.habits), seed)


def _examples(beliefs: BeliefReplay, twin: CostTwin, inputs: Inputs, random: np.random.Generator) -> Examples:
    ticks, ahead = np.arange(beliefs.log.split), round(horizon_ticks(twin).item())
    soonest, furthest = 1 + round(twin.lag_ticks.item()), 3 * ahead
    # Drawn afresh for each tick, so that a horizon's distribution is that of load at any time within it.
    meanwhile = random.integers(soonest, max(ahead, soonest + 1), len(ticks))
    distances = np.column_stack([meanwhile, np.full(len(ticks), ahead), random.integers(ahead, furthest, len(ticks))])
    later = np.minimum(ticks[:, None] + distances, beliefs.log.split - 1)
    growth = np.maximum(inputs.log_load[later] - inputs.log_load[ticks, None], DEEPEST_FALL)
    valid = beliefs.log.valid[: beliefs.log.split] & (ticks < beliefs.log.split - ahead)
    unbroken = valid & beliefs.log.valid[later].all(axis=1)
    shown = unbroken & (_unseen_by(beliefs.log.split) != np.arange(MEMBERS)[:, None])
    return Examples(inputs.features[: beliefs.log.split], growth, shown)


def unseen_outputs(forecast: Ensemble, features: Floats) -> Floats:
    """[tick, 1, output], each from the member that was not trained on it. The others would seem surer than they are."""
    outputs = forecast.outputs(features[None])[0]
    return np.asarray(outputs[_unseen_by(len(features)), np.arange(len(features)), None])
