"""Find out whether replicas help a slow app, before it is given ever more of them.

When an app is late, its load per pod may be cut by one bounded step. If that brings latency no nearer to
the objective, the cause is elsewhere, such as in a slow dependency, and the step is undone. A saturated app
never looks like that: its pods stay full however many there are, so their load does not fall.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from apportion_models.arrays import Flags, Floats
from apportion_models.curves.interface import Signals
from apportion_models.domain.timing import Timing

# A step puts the knee at this share of the load per pod, so with headroom it adds a third to two thirds.
STEP = 0.9
# It has not helped if it leaves this share of the excess latency.
UNIMPROVED = 0.8
# Latency this much worse than when the probe began is a new problem.
WORSENED = 1.5
# The knee, relative to a load per pod, at which the usual headroom gives about that load.
HEADROOM = 1.25
RETRY_WINDOWS = 60
# Lateness that outlasts a start-up by this many windows is no passing burst.
LASTING_WINDOWS = 3


@dataclass
class Probe:
    late_ticks: Floats
    healthy_log_knee: Floats
    """From before the app became late."""
    load: Floats
    """Successes per pod where the present step began. 0 while there is no probe."""
    excess_seconds: Floats
    relieved_ticks: Floats
    unhelped_ticks: Floats

    @classmethod
    def unknown(cls, apps: int) -> Self:
        return cls(np.zeros(apps), np.full(apps, np.inf), *np.zeros((4, apps)))

    @property
    def replicas_do_not_help(self) -> Flags:
        return self.unhelped_ticks > 0

    def log_floor(self, signals: Signals, excess_seconds: Floats, log_knee: Floats, timing: Timing) -> Floats | None:
        """Learn from this tick, and give the lowest knee that may be believed, if there is one."""
        late = excess_seconds > 0
        self.late_ticks = np.where(signals.complete, late * (self.late_ticks + 1), self.late_ticks)
        calm = self.late_ticks == 0
        self.healthy_log_knee = np.where(calm & (signals.successes_per_pod > 0), log_knee, self.healthy_log_knee)
        if calm.all() and not self.load.any():
            return None

        # Only a whole window of lateness, on pods that have all warmed up, is a fair reading.
        steady = signals.complete & (self.late_ticks > timing.ticks_per_window) & (signals.pod_churn == 0)
        # A burst that has passed still fills the window's percentile while its mean load falls, so relief counts only
        # once it has lasted a window.
        lighter = signals.successes_per_pod <= STEP * self.load
        self.relieved_ticks = late * lighter * (self.relieved_ticks + 1)
        relieved = steady & ~self.replicas_do_not_help & (self.relieved_ticks > timing.ticks_per_window)
        unhelped = relieved & (excess_seconds > UNIMPROVED * self.excess_seconds)
        expired = self.unhelped_ticks > RETRY_WINDOWS * timing.ticks_per_window
        begins = late & (self.load == 0)
        begins |= ~self.replicas_do_not_help & late & (self.late_ticks <= timing.ticks_per_window + 1)
        begins |= steady & ((relieved & ~unhelped) | expired | (excess_seconds > WORSENED * self.excess_seconds))
        self.load = np.where(begins, signals.successes_per_pod, self.load) * ~calm
        self.relieved_ticks *= ~begins
        self.excess_seconds = np.where(begins, excess_seconds, self.excess_seconds)
        self.unhelped_ticks = (self.replicas_do_not_help | unhelped) * ~begins * ~calm * (self.unhelped_ticks + 1)

        log_load = np.log(np.maximum(self.load, 1e-30))
        probing = np.minimum(log_load + np.log(STEP), self.healthy_log_knee)
        return np.asarray(np.where(self.replicas_do_not_help, log_load + np.log(HEADROOM), probing))

    def log_ceiling(self, signals: Signals, timing: Timing) -> Floats:
        """The highest knee that may be believed. An app that stays late is past its knee, until a step says not."""
        passing_ticks = signals.startup_seconds / timing.interval_seconds + LASTING_WINDOWS * timing.ticks_per_window
        log_load = np.log(np.maximum(np.maximum(self.load, signals.successes_per_pod), 1e-30))
        return np.where(
            (self.late_ticks > passing_ticks) & (self.load > 0) & ~self.replicas_do_not_help, log_load, np.inf
        )
