"""Keep a violation from being counted for as long as it stays in the window of the readings."""

from collections.abc import Sequence

from apportion_models.accounting.usage import Usage
from apportion_models.domain.timing import Timing


class LingeringViolations:
    """One very slow interval spoils a percentile for a whole window, so such a violation reads too long.

    The excess is the window less one interval, whatever the violation's length, and it is taken off once. A milder
    violation is also diluted by the rest of the window, and is counted as it reads.
    """

    def __init__(self) -> None:
        self._excess_seconds: dict[str, float] = {}
        """For each app in such a violation: how much is still to be taken off."""

    def corrected(self, usages: Sequence[Usage], seconds: float, timing: Timing) -> list[Usage]:
        """Take in one tick, which stands for this many seconds."""
        before, self._excess_seconds = self._excess_seconds, {}
        corrected = list(usages)
        for place, usage in enumerate(usages):
            if usage.over_slo and usage.key in before:
                self._excess_seconds[usage.key] = before[usage.key] - seconds
                if before[usage.key] >= seconds / 2:
                    corrected[place] = usage._replace(over_slo=False, loss_per_hour=0.0)
            elif usage.over_slo and usage.lingers:
                self._excess_seconds[usage.key] = timing.window_seconds - timing.interval_seconds
        return corrected
