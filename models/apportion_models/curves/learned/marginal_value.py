"""From a forecast to what each replica is worth, and from there to a count.

The first axis is the row: an app while serving, a tick while training. Worth is in prices of one replica, and
entry k is what the replica after the k-th adds.
"""

from typing import NamedTuple

import numpy as np

from apportion_models.arrays import LOGISTIC_VARIANCE, Floats, Ints, interpolate_rows, rows_of, sigmoid
from apportion_models.curves.interface import Basis
from apportion_models.curves.learned.model import AHEAD, COMPONENTS, HORIZONS, LATER, MEANWHILE, Tuning
from apportion_models.curves.learned.twin import CostTwin
from apportion_models.curves.scaling_rule import CHANGE_TICKS, Candidates
from apportion_models.curves.worth import best_count, net_values

# A network that has learned nothing gives these log scales: calm, restless and bursting.
LOG_SCALE_PRIORS = np.array([-4.0, -2.8, -1.6])
LOG_SCALE_RANGE = (-5.3, 0.5)
# The advantage network chooses among the base count moved by these many strides, of a tenth of it.
STRIDES = np.array([0.0, -2.0, -1.0, -0.4, 0.4, 1.0, 2.0, 5.0])
STRIDE_SHARE = 0.1
# A move must look good by this many standard deviations between the ensemble's members.
PESSIMISM = 2.0
# The network's outputs are in strides for this many intervals, which makes them of the order of 1.
ADVANTAGE_TICKS = 5.0
# A curve of this many equal steps, or fewer, is no smooth one.
FEW_STEPS = 4
# Counting adds to the blur a variance of this over an interval's requests, of which there are at least so many.
_COUNTING_VARIANCE, _MIN_COUNTED_REQUESTS = 1.2, 10


class _LoadMixture(NamedTuple):
    """This is the distribution of later log load as a mixture of logistics, with the members' components pooled.

    The arrays are [row, horizon, member, component]. The weights of one row and horizon sum to 1.
    """

    weights: Floats
    centres: Floats
    scales: Floats


def blur_at(twin: CostTwin, basis: Basis, log_load: Floats, interval_seconds: float) -> Floats:
    """Give the logistic scale, in log load, over which one interval loses its value. The arrays are [row].

    An interval holds fewer requests than the windows that the twin was fitted on, so more is left to chance. The
    queueing model's own range of knees follows the pods of today, and counts if it is wider.
    """
    requests = np.maximum(np.exp(log_load) * interval_seconds, _MIN_COUNTED_REQUESTS)
    return np.asarray(
        np.maximum(np.sqrt(twin.blur**2 + _COUNTING_VARIANCE / LOGISTIC_VARIANCE / requests), basis.knee_blur)
    )


def expected_losses(outputs: Floats, log_load: Floats, basis: Basis, twin: CostTwin, interval_seconds: float) -> Floats:
    """Give the share of the curve's range that each count is expected to lose, as [row, horizon, count].

    `outputs` are the forecast's, as [row, member, output], and `log_load` is [row]. For the later load L:

        lost(n) = mean over the curve's steps of P(L > n * knee)  +  E[max(1 - n * capacity / L, 0)]

    Both terms are worked out once for the middle knee, and then read at other counts for the other limits.
    """
    log_knee = basis.log_knee + twin.knee_offset
    mixture = _load_mixture(outputs, log_load - log_knee, blur_at(twin, basis, log_load, interval_seconds))
    counts = np.maximum(np.arange(basis.lost.shape[1]), 1e-9)
    missed = _chance_beyond(mixture, counts)
    unserved = _stretched(_share_beyond(missed, counts), np.maximum(basis.log_capacity - log_knee, 0))
    return np.asarray(_mean_over_steps(missed, mixture, counts, basis) + unserved)


def _load_mixture(outputs: Floats, log_load_in_knees: Floats, blur: Floats) -> _LoadMixture:
    """Read the networks' outputs, which tell of growth, as a distribution of load in units of one pod's knee."""
    by_part = outputs.reshape(len(log_load_in_knees), -1, HORIZONS, 3, COMPONENTS).transpose(3, 0, 2, 1, 4)
    logits, growth, log_scales = by_part
    members = logits.shape[2]
    weights = np.exp(logits - logits.max(axis=-1, keepdims=True))
    weights /= weights.sum(axis=-1, keepdims=True) * members
    scales = np.exp((log_scales + LOG_SCALE_PRIORS).clip(*LOG_SCALE_RANGE))
    centres = growth + log_load_in_knees[:, None, None, None]
    return _LoadMixture(weights, centres, np.hypot(scales, blur[:, None, None, None]))


def _chance_beyond(mixture: _LoadMixture, counts: Floats) -> Floats:
    """Give P(L > n) = sum of weight * sigmoid((centre - log n) / scale), as [row, horizon, count]."""
    # In single precision, since these are the largest arrays of a tick.
    weights, centres, scales = (part.reshape(len(part), HORIZONS, -1, 1).astype(np.float32) for part in mixture)
    by_component = sigmoid(np.asarray((centres - np.log(counts, dtype=np.float32)) / scales))
    return np.asarray((weights.swapaxes(2, 3) @ by_component)[:, :, 0].astype(float))


def _share_beyond(chance_beyond: Floats, counts: Floats) -> Floats:
    """Give E[max(1 - n / L, 0)], which is n times the integral of P(L > k) / k^2 from n on.

    It and `chance_beyond` are [row, horizon, count]. The integral is by trapezoids in 1 / k, and past the last count
    the chance is taken to stay as it is.
    """
    between = (chance_beyond[..., 1:-1] + chance_beyond[..., 2:]) / 2 * -np.diff(1 / counts[1:])
    pieces = np.concatenate([between, chance_beyond[..., -1:] / counts[-1]], axis=2)
    share = np.empty_like(chance_beyond)
    share[..., 0] = 1
    share[..., 1:] = counts[1:] * pieces[..., ::-1].cumsum(axis=2)[..., ::-1]
    return share


def _mean_over_steps(missed: Floats, mixture: _LoadMixture, counts: Floats, basis: Basis) -> Floats:
    """Turn the chance of passing the middle knee into the mean chance of passing the knee of each step.

    A smooth curve has many steps, which are read between the counts of `missed`. That would badly overstate the risk of
    a few replicas before a few large steps, such as a model server's objectives, so those are worked out one by one.
    """
    log_offsets = basis.log_knees - basis.log_knee[:, None]
    if not log_offsets.any():
        return missed
    # Beside an app with a smooth curve, each of the few steps is repeated.
    parts = np.array_split(log_offsets, min(FEW_STEPS, log_offsets.shape[1]), axis=1)
    few, mean = np.all([(part == part[:, :1]).all(axis=1) for part in parts], axis=0), np.empty_like(missed)
    if few.any():
        own = rows_of(mixture, np.flatnonzero(few))
        moved = (own._replace(centres=own.centres - part[few, 0, None, None, None]) for part in parts)
        mean[few] = sum(_chance_beyond(each, counts) for each in moved) / len(parts)
    if not few.all():
        mean[~few] = sum(_stretched(missed[~few], each) for each in log_offsets[~few].T) / log_offsets.shape[1]
    return mean


def _stretched(table: Floats, log_factor: Floats) -> Floats:
    """Read `table`, [row, horizon, count], as if each replica counted for exp(`log_factor`) replicas."""
    rows, horizons, width = table.shape
    position = np.exp(log_factor)[:, None, None] * np.arange(width, dtype=float)
    return interpolate_rows(table.reshape(-1, width), position, np.arange(rows * horizons).reshape(rows, horizons, 1))


def blended_costs(losses: Floats, basis: Basis, range_in_prices: Floats, queueing_share: Floats) -> Floats:
    """Mix `losses` with the queueing model's, and give the expected loss in prices, as [row, horizon, count]."""
    share = queueing_share[:, None, None]
    return np.asarray(range_in_prices[:, None, None] * ((1 - share) * losses + share * basis.lost[:, None]))


def worth_to_start_and_hold(costs: Floats) -> tuple[Floats, Floats]:
    """Give what each replica saves if it must be started, and if it is running. Both are [row, replica].

    A replica that is let go now is missed until one could be started again, so it counts at either distance.
    """
    worth = costs[..., :-1] - costs[..., 1:]
    return worth[:, AHEAD], np.maximum(worth[:, MEANWHILE], worth[:, AHEAD])


def candidates(start: Floats, hold: Floats, tuning: Tuning) -> Candidates:
    """Give the best counts at the base policy's three prices, each as [row]."""
    priced = ((start, tuning.start_price_share), (start, tuning.fill_price_share), (hold, tuning.keep_price_share))
    return Candidates._make(best_count(worth / share[:, None]).astype(float) for worth, share in priced)


def base_worth(start: Floats, hold: Floats, baseline: Ints, tuning: Tuning) -> Floats:
    """Give each replica's worth beside the base policy's thresholds, as [row, replica], for the advantage network."""
    running = np.arange(start.shape[1]) < baseline[:, None]
    discount, surcharge = 1 - tuning.keep_price_share, tuning.start_price_share - 1
    return np.where(running, hold + discount[:, None], start - surcharge[:, None])


class PodCounts(NamedTuple):
    """This is what the advantage network is told of an app's pods. The arrays are [row]."""

    baseline: Ints
    ready: Floats
    cold_share: Floats


def stride_of(base: Ints | Floats) -> Floats:
    """Give the replicas in one stride from this count."""
    return np.asarray(np.maximum(STRIDE_SHARE * base, 0.5))


def actions_around(base: Ints, baseline: Ints, tuning: Tuning, width: int) -> Ints:
    """Give the counts to choose from, as [row, action]. The base count is first, and the least change last."""
    moves = np.round(stride_of(base)[:, None] * np.minimum(STRIDES, tuning.most_strides[:, None])).astype(np.int64)
    actions = np.column_stack(
        [base[:, None] + moves, np.clip(baseline, base + moves.min(axis=1), base + moves.max(axis=1))]
    )
    return np.asarray(np.clip(actions, np.minimum(base, 1)[:, None], width - 1))


def action_features(actions: Ints, pods: PodCounts, costs: Floats, worth: Floats, twin: CostTwin) -> Floats:
    """Give the advantage network's inputs, as [row, action, feature]. Stored models depend on their order.

    `actions` is [row, action], `costs` is [row, horizon, count] and `worth` is [row, replica]. Amounts are
    differences from the base count's, per stride, so that apps of all sizes compare.
    """
    rows, base = np.arange(len(actions))[:, None], actions[:, :1]
    stride, baseline = stride_of(base), pods.baseline[:, None]
    ready = np.minimum(pods.ready[:, None], baseline)
    new_share = np.maximum(actions - ready, 0) / np.maximum(actions, 1)
    warm_equivalent: Floats = actions.astype(float) * np.exp(-twin.cold_shift(new_share))

    net_value = net_values(worth)[rows, actions]
    cost_until_ready = costs[rows, MEANWHILE, np.minimum(actions, ready).astype(np.int64)]
    cost_while_cold = interpolate_rows(costs[:, AHEAD].copy(), warm_equivalent, rows)
    stopped, started = np.maximum(ready - actions, 0), np.maximum(actions - baseline, 0)
    starting_share = (baseline - ready) / np.maximum(baseline, 1)

    def against_base(amounts: Floats) -> Floats:
        return np.asarray(np.arcsinh((amounts - amounts[:, :1]) / stride))

    features = [
        (actions - base) / stride,
        against_base(net_value),
        against_base(cost_until_ready),
        against_base(costs[rows, AHEAD, actions]),
        against_base(costs[rows, LATER, actions]),
        against_base(cost_while_cold),
        against_base(stopped),
        against_base(started),
        new_share,
        np.arcsinh((base - baseline) / stride),
        starting_share,
        pods.cold_share[:, None],
    ]
    return np.stack(np.broadcast_arrays(*features), axis=2)


def chosen_action(actions: Ints, baseline: Ints, values: Floats) -> Ints:
    """Give the count of each row with the best advantage over the base count, less the members' disagreement.

    `values` are the advantage network's, as [row, member, action].
    """
    advantages = values - values[..., :1]
    cautious = advantages.mean(axis=1) - PESSIMISM * advantages.std(axis=1)
    change_cost = CHANGE_TICKS * actions / stride_of(actions[:, :1]) / ADVANTAGE_TICKS
    # A network that answers 0 to everything must leave the base count alone, so no change is ever a saving.
    cautious -= change_cost * (actions != baseline[:, None]) * (actions[:, :1] == baseline[:, None])
    return np.asarray(actions[np.arange(len(actions)), cautious.argmax(axis=1)])
