"""Compare a driving model's live results with what it predicted."""

import math
from dataclasses import dataclass

from apportion_models.curves.learned.model import ServedModel
from apportion_models.domain.timing import Timing

# A model may lose this many times what it predicted, and this share of the range on top.
TOLERANCE_FACTOR = 2.0
TOLERANCE_SHARE = 0.03
# Losses beyond that add up, and good ticks wear them off again. At this many windows' worth, it is demoted.
DEMOTION_WINDOWS = 20


@dataclass(slots=True)
class DemotionWatch:
    """A cumulative sum, so one bad burst is forgiven and a lasting shortfall is not."""

    model: ServedModel
    demotion: str | None = None
    _excess_ticks: float = 0.0
    _lost_ticks: float = 0.0
    _ticks: int = 0
    _excused_until: float = -math.inf

    def follows(self, model: ServedModel) -> bool:
        return self.model.version == model.version and self.model.name == model.name

    def excuse(self, now: float, startup_seconds: float, timing: Timing) -> None:
        """The app did not get what the model asked for, so the readings that follow are not the model's doing."""
        self._excused_until = now + startup_seconds + 2 * timing.window_seconds

    def observe(self, loss_share: float, now: float, timing: Timing) -> None:
        if self.demotion or now <= self._excused_until:
            return
        predicted, loss_share = self.model.predicted_loss_share, min(loss_share, 1.0)
        self._excess_ticks += loss_share - TOLERANCE_FACTOR * predicted - TOLERANCE_SHARE
        self._lost_ticks, self._ticks = self._lost_ticks + loss_share, self._ticks + 1
        if self._excess_ticks <= 0:
            self._excess_ticks, self._lost_ticks, self._ticks = 0.0, 0.0, 0
        elif self._excess_ticks > DEMOTION_WINDOWS * timing.ticks_per_window:
            self.demotion = (
                f"over {self._ticks} intervals the app lost {self._lost_ticks / self._ticks:.0%} of its curve's range, "
                f"where the model predicted {predicted:.1%}"
            )
