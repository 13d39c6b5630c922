"""One step of a Kalman filter for many rows at once, which a single wild reading cannot throw off."""

import numpy as np

from apportion_models.arrays import Floats

# An error counts as at most this many standard deviations.
MAX_DEVIATIONS = 3.0
# Errors, in standard deviations, are averaged over this many windows. Chance seldom takes that average past 1.
BIAS_WINDOWS = 4.0
# While it is past 1, the model is taken to have changed, and its doubt grows by this share of its first doubt.
RELEARN_SHARE_PER_WINDOW = 0.01


def correct(
    estimate: Floats, covariance: Floats, gradient: Floats, error: Floats, variance: Floats, windows: Floats
) -> Floats:
    """Change `estimate` and `covariance` by one reading, and give its error in standard deviations.

    `variance` is that of a whole window's reading. Windows overlap, so a reading counts as only so many `windows`.
    """
    spread = (covariance @ gradient[..., None])[..., 0]
    doubt = (spread * gradient).sum(axis=-1)
    deviation = np.sqrt(doubt + variance)
    deviations = np.minimum(np.maximum(error / deviation, -MAX_DEVIATIONS), MAX_DEVIATIONS)
    gain = spread * (windows / (windows * doubt + variance))[..., None]
    estimate += gain * (deviations * deviation)[..., None]
    covariance -= gain[..., :, None] * spread[..., None, :]
    return np.asarray(deviations)


def loosen(covariance: Floats, bias: Floats, deviations: Floats, windows: Floats, drift: Floats, first: Floats) -> None:
    """Let doubt grow: by `drift` in a window, and faster while errors keep one sign, as after a new model's rollout.

    `bias` is the average of those errors, which this updates. `drift` and `first` are covariances.
    """
    bias += windows / BIAS_WINDOWS * (deviations - bias)
    surprise = np.maximum(np.abs(bias) - 1, 0)[..., None, None]
    # Doubt about what the readings never show must not grow for ever.
    room = (covariance.diagonal(0, -2, -1) < first.diagonal(0, -2, -1)).all(axis=-1)
    covariance += (windows * room)[..., None, None] * (drift + RELEARN_SHARE_PER_WINDOW * surprise * first)
