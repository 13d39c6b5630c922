"""An app's demand in replicas, and the count that a HorizontalPodAutoscaler would propose for it."""

import math
from dataclasses import dataclass

from apportion_models.domain.observation import App, PublishedReading, Reading
from apportion_models.domain.problems import Problem
from apportion_models.domain.samples import MAX_MEASUREMENT

# As in an HPA, a count stays while the demand is within this share of it.
TOLERANCE = 0.1
# A demand that is a whole number of replicas but for rounding must not call for one more.
_ROUNDING = 1 - 1e-9


@dataclass(frozen=True, slots=True)
class DemandReading(Reading):
    """What the app's load comes to, in replicas that each carry what they should."""

    replicas: float
    """What was measured. This is what the app grows on."""
    unmeasured_replicas: float = 0.0
    """What the pods that could not be measured may carry. It must be safe to shrink with this added."""
    doubt: Problem | None = None

    @property
    def arrivals_per_second(self) -> float:
        return self.replicas  # The collapse guard compares it only with itself, so any unit will do.

    def flaw(self) -> str | None:
        if self.replicas > MAX_MEASUREMENT:
            return "they call for an absurd number of replicas, so check the unit of what one should carry"
        return None

    def published(self) -> PublishedReading:
        return PublishedReading(demanded_replicas=self.replicas)

    def needed(self, current: int) -> int:
        """The count that it calls for, in an app that has `current` replicas."""
        least, most = self.replicas * _ROUNDING, self.replicas + self.unmeasured_replicas
        if least > (1 + TOLERANCE) * current:
            return math.ceil(least)
        if most < (1 - TOLERANCE) * current * _ROUNDING:
            return math.ceil(most * _ROUNDING)
        return current


def demand_reading(app: App) -> DemandReading | None:
    return app.reading if isinstance(app.reading, DemandReading) else None
