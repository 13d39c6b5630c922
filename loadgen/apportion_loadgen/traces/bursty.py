"""Seeded synthetic load: a level that wanders, with bursts that arrive at random and fade."""

import numpy as np

from apportion_loadgen.traces.trace import Trace


def bursty_trace(seconds: float, step_seconds: float, seed: int, *, bursts: float = 3.0, wander: float = 0.2) -> Trace:
    """Load around a level of 1, with `bursts` bursts on average. `wander` is the level's spread, in logs."""
    random = np.random.default_rng(seed)
    steps = max(round(seconds / step_seconds), 1)
    memory = np.exp(-10 / steps)
    level = np.empty(steps)
    state = random.normal()
    for step, shock in enumerate(random.normal(size=steps)):
        level[step] = state = memory * state + np.sqrt(1 - memory**2) * shock
    load = np.exp(wander * level)
    progress = np.arange(steps) / steps
    for _ in range(random.poisson(bursts)):
        age = (progress - random.uniform()) * bursts / random.uniform(0.1, 0.3)
        load += random.lognormal(0.5, 0.5) * np.clip(5 * age, 0, 1) * np.exp(-np.maximum(age - 1, 0) * 3)
    return Trace(seconds / steps, load)
