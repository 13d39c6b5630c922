"""From a forecast to what each replica is worth, and from there to a count.

The first axis is the row: an app while serving, a tick while training. Worth is in prices of one replica, and
entry k is what the replica after the k-th adds.
"""

from typing import NamedTuple

import numpy as np

from apportion_models.arrays import Floats, Ints, interpolate_rows
from apportion_models.curves.interface import Basis
from apportion_models.curves.learned.model import AHEAD, COMPONENTS, HORIZONS, LATER, MEANWHILE, Tuning
from apportion_models.curves.learned.twin import CostTwin, cold_shift, sigmoid
from apportion_models.curves.queueing.forecast import COUNTING_BLUR

# A network that has learned nothing gives these log scales: calm, restless and bursting.
LOG_SCALE_PRIORS = np.array([-4.0, -2.8, -1.6])
LOG_SCALE_RANGE = (-5.3, 0.5)
# The advantage network chooses among the base count moved by these many strides, of a tenth of it.
STRIDES = np.array([0.0, -2.0, -1.0, -0.4, 0.4, 1.0, 2.0])
STRIDE_SHARE = 0.1
# A move must look good by this many standard deviations between the ensemble's members.
PESSIMISM = 2.0
_LOGISTIC_VARIANCE = np.pi**2 / 3


def blur_at(twin: CostTwin, log_load: Floats, interval_seconds: float) -> Floats:
    """One interval holds fewer requests than the windows that the twin was fitted on, so more is left to chance."""
    requests = np.maximum(np.exp(log_load) * interval_seconds, 10)
    return np.asarray(np.sqrt(twin.blur**2 + COUNTING_BLUR / _LOGISTIC_VARIANCE / requests))


def expected_losses(outputs: Floats, log_load: Floats, basis: Basis, twin: CostTwin, interval_seconds: float) -> Floats:
    """[row, horizon, count]: the share of the curve's range. `outputs` are the forecast's, as [row, member, output]."""
    rows, width = basis.lost.shape
    parts = outputs.reshape(rows, -1, HORIZONS, 3, COMPONENTS).transpose(3, 0, 2, 1, 4)
    weights = np.exp(parts[0] - parts[0].max(axis=-1, keepdims=True))
    weights /= weights.sum(axis=-1, keepdims=True) * weights.shape[2]
    scales = np.exp(np.clip(parts[2] + LOG_SCALE_PRIORS, *LOG_SCALE_RANGE))
    scales = np.hypot(scales, blur_at(twin, log_load, interval_seconds)[:, None, None, None])
    log_knee = basis.log_knee + twin.knee_offset
    centres = parts[1] + (log_load - log_knee)[:, None, None, None]

    # In single precision, since these are the largest arrays of a tick.
    weights, centres, scales = (x.reshape(rows, HORIZONS, -1, 1).astype(np.float32) for x in (weights, centres, scales))
    counts = np.maximum(np.arange(width), 1e-9)
    missed = (weights.swapaxes(2, 3) @ sigmoid((centres - np.log(counts, dtype=np.float32)) / scales))[:, :, 0]
    missed = missed.astype(float)

    # The share beyond n knees' worth of load is n times the integral of missed / k^2 from n on.
    beyond = np.zeros_like(missed)
    pieces = (missed[..., 1:-1] + missed[..., 2:]) / 2 * -np.diff(1 / counts[1:])
    pieces = np.concatenate([pieces, missed[..., -1:] / counts[-1]], axis=2)
    beyond[..., 0], beyond[..., 1:] = 1, counts[1:] * pieces[..., ::-1].cumsum(axis=2)[..., ::-1]
    unserved = _stretched(beyond, np.maximum(basis.log_capacity - log_knee, 0))
    steps = basis.log_knees - basis.log_knee[:, None]
    if steps.any():
        missed = sum(_stretched(missed, step) for step in steps.T) / steps.shape[1]
    return np.asarray(missed + unserved)


def _stretched(table: Floats, log_factor: Floats) -> Floats:
    """`table` is [row, horizon, count]. Read it as if each replica counted for more."""
    rows, horizons, width = table.shape
    position = np.exp(log_factor)[:, None, None] * np.arange(width, dtype=float)
    return interpolate_rows(table.reshape(-1, width), position, np.arange(rows * horizons).reshape(rows, horizons, 1))


def blended_costs(losses: Floats, basis: Basis, range_in_prices: Floats, queueing_share: Floats) -> Floats:
    """[row, horizon, count]: the expected loss in prices."""
    share = queueing_share[:, None, None]
    return np.asarray(range_in_prices[:, None, None] * ((1 - share) * losses + share * basis.lost[:, None]))


def worth_to_start_and_hold(costs: Floats) -> tuple[Floats, Floats]:
    """A replica that is let go now is missed until one could be started again, so it counts at either distance."""
    worth = costs[..., :-1] - costs[..., 1:]
    return worth[:, AHEAD], np.maximum(worth[:, MEANWHILE], worth[:, AHEAD])


def base_worth(start: Floats, hold: Floats, baseline: Ints, tuning: Tuning) -> Floats:
    """The thresholds move the price and leave the worth alone, so that apps compare fairly in a short pool."""
    running = np.arange(start.shape[1]) < baseline[:, None]
    return np.where(
        running, hold + (1 - tuning.keep_price_share)[:, None], start - (tuning.start_price_share - 1)[:, None]
    )


def best_count(worth: Floats) -> Ints:
    totals = np.zeros((len(worth), worth.shape[1] + 1))
    np.cumsum(worth - 1, axis=1, out=totals[:, 1:])
    return np.asarray(totals.argmax(axis=1))


def steered(worth: Floats, fewest: Ints, most: Ints) -> Floats:
    """Change worth as little as it takes for the best count to lie between these. A neighbour can still outbid it."""
    replica = np.arange(worth.shape[1])
    worth = np.where(replica < fewest[:, None], np.maximum(worth, 1.01), worth)
    return np.where(replica >= most[:, None], np.minimum(worth, 0.99), worth)


class PodCounts(NamedTuple):
    baseline: Ints
    ready: Floats
    cold_share: Floats


def stride_of(base: Ints | Floats) -> Floats:
    return np.asarray(np.maximum(STRIDE_SHARE * base, 0.5))


def actions_around(base: Ints, width: int) -> Ints:
    """[row, action]: the counts to choose from. The first is the base count."""
    moves = np.round(stride_of(base)[:, None] * STRIDES).astype(np.int64)
    return np.asarray(np.clip(base[:, None] + moves, np.minimum(base, 1)[:, None], width - 1))


def action_features(actions: Ints, pods: PodCounts, costs: Floats, worth: Floats, twin: CostTwin) -> Floats:
    """[row, action, feature]: the advantage network's inputs. Amounts are per stride, so that sizes compare."""
    rows, base = np.arange(len(actions))[:, None], actions[:, :1]
    stride, baseline = stride_of(base), pods.baseline[:, None]
    ready = np.minimum(pods.ready[:, None], baseline)
    new_share = np.maximum(actions - ready, 0) / np.maximum(actions, 1)
    while_cold: Floats = actions.astype(float) * np.exp(
        -cold_shift(twin.cold_drag[:, None], twin.cold_step[:, None], new_share)
    )
    totals = np.concatenate([np.zeros((len(worth), 1)), (worth - 1).cumsum(axis=1)], axis=1)

    def against_base(amounts: Floats) -> Floats:
        return np.asarray(np.arcsinh((amounts - amounts[:, :1]) / stride))

    features = [
        (actions - base) / stride,
        against_base(totals[rows, actions]),
        against_base(costs[rows, MEANWHILE, np.minimum(actions, ready).astype(np.int64)]),
        against_base(costs[rows, AHEAD, actions]),
        against_base(costs[rows, LATER, actions]),
        against_base(interpolate_rows(costs[:, AHEAD].copy(), while_cold, rows)),
        against_base(np.maximum(ready - actions, 0)),
        against_base(np.maximum(actions - baseline, 0)),
        new_share,
        np.arcsinh((base - baseline) / stride),
        (baseline - ready) / np.maximum(baseline, 1),
        pods.cold_share[:, None],
    ]
    return np.stack(np.broadcast_arrays(*features), axis=2)


def chosen_action(actions: Ints, values: Floats) -> Ints:
    """`values` are the advantage network's, as [row, member, action]."""
    advantages = values - values[..., :1]
    cautious = advantages.mean(axis=1) - PESSIMISM * advantages.std(axis=1)
    return np.asarray(actions[np.arange(len(actions)), cautious.argmax(axis=1)])
