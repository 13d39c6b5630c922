"""The load that sites carry besides routed Jobs: made up, or recorded in a file."""

import csv
from dataclasses import dataclass
from pathlib import Path
from typing import TextIO

import numpy as np

from apportion_loadgen.jobs.columns import read_columns
from apportion_loadgen.traces.trace import Trace
from apportion_models.arrays import Floats
from apportion_models.errors import InputError

RESOURCES = ("cpu", "memory", "disk", "network")
MEAN_LOAD = 0.4
# Correlation times in seconds, each with its deviation in log load.
_WANDERS = {"memory": ((1800, 0.25),), "other": ((15, 0.2), (150, 0.25), (1200, 0.35))}
DAILY_SWING = 0.2
# CPU is load per core. In any other column, a value above this shows that it is no percentage.
MAX_PERCENT = 150
MAX_STEPS = 1_000_000


@dataclass(frozen=True)
class Background:
    step_seconds: float
    sites: list[str]
    loads: Floats
    """[step, site, resource], where 1 is fully busy."""

    def write(self, file: TextIO) -> None:
        """In percent, as `read_background` takes it. What is not known is left blank."""
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow(["time", "site", *RESOURCES])
        for step, by_site in enumerate(self.loads):
            for site, loads in zip(self.sites, by_site, strict=True):
                cells = ("" if np.isnan(load) else f"{100 * load:.2f}" for load in loads)
                writer.writerow([f"{step * self.step_seconds:.10g}", site, *cells])


def synthetic_background(levels: Floats, seconds: float, step_seconds: float, seed: list[int]) -> Background:
    """Log-normal around `levels`, which is [site, resource], with a daily cycle."""
    random, steps = np.random.default_rng(seed), int(seconds / step_seconds)
    day = 2 * np.pi * np.arange(steps) * step_seconds / 86_400
    logs = np.zeros((steps, *levels.shape))
    for column, resource in enumerate(RESOURCES):
        for span_seconds, deviation in _WANDERS.get(resource, _WANDERS["other"]):
            logs[..., column] += deviation * _wander(random, steps, len(levels), span_seconds / step_seconds)
            logs[..., column] -= deviation**2 / 2
    cycle = 1 + DAILY_SWING * np.sin(day[:, None] + random.uniform(0, 2 * np.pi, len(levels)))
    return Background(step_seconds, [f"site{n}" for n in range(len(levels))], levels * np.exp(logs) * cycle[..., None])


def _wander(random: np.random.Generator, steps: int, sites: int, span_steps: float) -> Floats:
    """Unit variance, as white noise under an exponential kernel."""
    kernel = np.exp(-np.arange(int(8 * span_steps) + 1) / span_steps)
    length = steps + len(kernel)
    spectrum = np.fft.rfft(random.normal(size=(sites, length))) * np.fft.rfft(kernel / np.linalg.norm(kernel), length)
    return np.fft.irfft(spectrum, length)[:, len(kernel) :].T


def read_background(path: Path) -> Background:
    """A value holds until its site's next one. Disk and network in other units are scaled to their 99th percentile."""
    table = read_columns(path, "time", ["cpu"], RESOURCES[1:], label="site")
    times = table.times_seconds - table.times_seconds.min()
    moves = np.diff(np.unique(times))
    step_seconds = float(np.median(moves)) if len(moves) else 1.0
    steps, sites = np.round(times / step_seconds).astype(np.int64), sorted(set(table.labels))
    if (steps.max() + 1) * len(sites) > MAX_STEPS:
        raise InputError(
            f"{path}: it spans over {MAX_STEPS:,} steps of {step_seconds:g}s for its sites. Check the times."
        )
    loads, rows = np.zeros((steps.max() + 1, len(sites), len(RESOURCES))), np.searchsorted(sites, table.labels)
    for column, resource in enumerate(RESOURCES):
        values = table.numbers[resource]
        if (values < 0).any():
            raise InputError(f"{path}: line {table.lines[int((values < 0).argmax())]} has a negative {resource}.")
        in_percent = resource == "cpu" or not (values > MAX_PERCENT).any()
        for row in range(len(sites)):
            if (known := (rows == row) & ~np.isnan(values)).any():
                series = np.full(len(loads), np.nan)
                series[0] = values[known][steps[known].argmin()]
                series[steps[known]] = values[known]
                full = 100 if in_percent else max(float(np.percentile(values[known], 99)), 1e-9)
                if (clash := series[steps[known]] != values[known]).any():
                    line = np.array(table.lines)[known][clash][0]
                    raise InputError(f"{path}: {sites[row]} has two values for the time of line {line}. Remove one.")
                held = Trace(step_seconds, series).held() / full
                loads[:, row, column] = held if in_percent else np.minimum(held, 1)
    return Background(step_seconds, sites, loads)
