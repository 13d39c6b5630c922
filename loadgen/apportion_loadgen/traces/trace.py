"""A series of evenly spaced values, and ways to fit one to a shorter run."""

from dataclasses import dataclass

import numpy as np

from apportion_models.arrays import Floats


@dataclass(frozen=True)
class Trace:
    step_seconds: float
    values: Floats
    """NaN marks a gap. The first is always present."""

    @property
    def seconds(self) -> float:
        return self.step_seconds * len(self.values)

    @property
    def gaps(self) -> int:
        return int(np.isnan(self.values).sum())

    def held(self) -> Floats:
        """The values, with the last one held across each gap. A gap is unknown load, never no load."""
        present = np.where(np.isnan(self.values), 0, np.arange(len(self.values)))
        return self.values[np.maximum.accumulate(present)]

    def scaled_to(self, peak: float) -> "Trace":
        highest = np.nanmax(self.values)
        return Trace(self.step_seconds, self.values * (peak / highest)) if highest else self

    def means_over(self, edges_seconds: Floats) -> Floats:
        """The mean between each two edges. A value holds for its step: interpolating would leak the future."""
        area = np.concatenate([[0], np.cumsum(self.held())])
        edges = edges_seconds / self.step_seconds
        return np.asarray(np.maximum(np.diff(np.interp(edges, np.arange(len(area)), area)) / np.diff(edges), 0))

    def squeezed_into(self, seconds: float, steps: int) -> "Trace":
        """The same shape over another length of time."""
        return Trace(seconds / steps, self.means_over(np.linspace(0, self.seconds, steps + 1)))

    def around_peak(self, points: int, peak_at: float) -> tuple["Trace", float]:
        """The stretch that has the highest lasting load at this share of its length, and its start in seconds."""
        values = self.held()
        points = min(points, len(values))
        lasting = np.convolve(values, np.ones(max(points // 8, 1)), mode="same")
        start = int(np.clip(lasting.argmax() - peak_at * points, 0, len(values) - points))
        return Trace(self.step_seconds, values[start : start + points]), start * self.step_seconds
