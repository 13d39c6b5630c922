"""The paper's feedback: what a speed-up is worth, and which decisions get the credit for it."""

import numpy as np

from apportion_models.arrays import Floats, Ints

# A Job that takes 10 % longer costs 0.1.
STEEPNESS = 2.0


def goodness(speedup: Floats) -> Floats:
    """G(s). The paper says that it has no lower bound, but it never goes under 1 - exp(STEEPNESS)."""
    return np.asarray(1 - np.exp(-STEEPNESS * (speedup - 1) / (speedup + 1)))


def assign_credit(sites: Ints, released: Floats, ended: Floats, feedback: Floats) -> Floats:
    """Split each Job's feedback among the decisions that could have caused it.

    The causal scope is the Job's site, and a decision's temporal scope is the life of the Job that it placed. Its
    eligibility falls from 1 to 0 over that life. It is read where the overlap starts: read at the feedback, as in the
    paper, it would give a Job's own decision nothing.
    """
    credit, lives = np.zeros(len(sites)), np.maximum(ended - released, 1e-9)
    for site in np.unique(sites):
        here = np.flatnonzero(sites == site)
        starts, ends, spans = released[here], ended[here], lives[here]
        for job in here:
            eligibility = np.maximum(ends - np.maximum(starts, released[job]), 0) / spans * (starts < ended[job])
            credit[here] += feedback[job] * eligibility / max(eligibility.sum(), 1e-9)
    return credit
