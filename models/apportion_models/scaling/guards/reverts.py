"""Notice that someone keeps undoing our writes, as a GitOps tool does when its manifest sets the count."""

import math
from dataclasses import dataclass

REVERTS_TO_NOTICE = 3
# Once it has been noticed, we write only this often.
BACK_OFF_WINDOWS = 10
FORGET_WINDOWS = 30


@dataclass(slots=True)
class RevertWatch:
    """Counts how often the replicas that we wrote to one workload were changed by someone else."""

    writer: str = ""
    """Who last reverted us."""
    _written: int | None = None
    _reverts: int = 0
    _last_revert: float = -math.inf

    def wrote(self, replicas: int) -> None:
        self._written = replicas

    def observe(self, replicas: int, writer: str, now: float, window_seconds: float) -> None:
        if now - self._last_revert > FORGET_WINDOWS * window_seconds:
            self._reverts = 0
        if self._written not in (None, replicas):
            self._written, self._reverts, self._last_revert, self.writer = None, self._reverts + 1, now, writer

    @property
    def contested(self) -> bool:
        return self._reverts >= REVERTS_TO_NOTICE

    def backs_off(self, now: float, window_seconds: float) -> bool:
        return self.contested and now - self._last_revert < BACK_OFF_WINDOWS * window_seconds
