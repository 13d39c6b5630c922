"""Find out whether replicas help a slow app, before it is given ever more of them.

When an app is late, its load per pod may be cut by one bounded step. If that brings latency no nearer to
the objective, the cause is elsewhere, such as in a slow dependency, and the step is undone. A saturated app
never looks like that: its pods stay full however many there are, so their load does not fall.

Each app is in one of three states: it is `resting`, it is `stepping`, or its `replicas_do_not_help`.

    Transition    From                  When                                            To
    turns_late    resting               it is late                                      stepping
    still_early   stepping              it has been late for about a window at most     stepping, anew
    helped        stepping              a window of lighter load has cut the excess     stepping, anew
    did_not_help  stepping              a window of lighter load has left the excess    replicas_do_not_help
    retry_is_due  replicas_do_not_help  it has been there for long                      stepping, anew
    worsened      any                   the excess is far above that at the start       stepping, anew
    recovers      any                   its last complete reading was on time           resting

If several apply, `recovers` wins, and then any that begins a step.
"""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from apportion_models.arrays import Flags, Floats
from apportion_models.curves.interface import Signals
from apportion_models.curves.queueing.adaptive_tuning import ProbeTuning
from apportion_models.domain.timing import Timing


class _ProbeTransitions(NamedTuple):
    """These are the apps to which each transition in the module's table applies in this tick."""

    turns_late: Flags
    still_early: Flags
    helped: Flags
    did_not_help: Flags
    retry_is_due: Flags
    worsened: Flags
    recovers: Flags

    @property
    def begins_step(self) -> Flags:
        return self.turns_late | self.still_early | self.helped | self.retry_is_due | self.worsened


@dataclass
class Probe:
    """This follows each late app through its steps, and bounds the knee that may be believed. Arrays are [app]."""

    late_ticks: Floats
    """How many complete readings in a row have been late."""
    healthy_log_knee: Floats
    """The knee from before the app became late."""
    load: Floats
    """Successes per pod where the present step began. It is 0 while the app is resting."""
    excess_seconds: Floats
    """How far latency was over the objective where the present step began."""
    relieved_ticks: Floats
    """How long the app has been late under the lighter load that the step asked for."""
    unhelped_ticks: Floats
    """How long ago the step was found not to help. It is 0 in the other states."""

    @classmethod
    def unknown(cls, apps: int) -> Self:
        return cls(np.zeros(apps), np.full(apps, np.inf), *np.zeros((4, apps)))

    @property
    def resting(self) -> Flags:
        return np.asarray(self.load == 0)

    @property
    def stepping(self) -> Flags:
        return np.asarray((self.load > 0) & (self.unhelped_ticks == 0))

    @property
    def replicas_do_not_help(self) -> Flags:
        return self.unhelped_ticks > 0

    def learn(
        self, signals: Signals, excess_seconds: Floats, log_knee: Floats, timing: Timing, tuning: ProbeTuning
    ) -> bool:
        """Move each app to its next state. Return False if all were resting and on time, so no bound applies."""
        late = excess_seconds > 0
        np.copyto(self.late_ticks, late * (self.late_ticks + 1), where=signals.complete)
        on_time = self.late_ticks == 0
        np.copyto(self.healthy_log_knee, log_knee, where=on_time & (signals.successes_per_pod > 0))
        if on_time.all() and not self.load.any():
            return False

        lighter = signals.successes_per_pod <= tuning.step_load_share * self.load
        self.relieved_ticks = np.where(late & lighter, self.relieved_ticks + 1, 0.0)
        self._apply(self._transitions(signals, excess_seconds, late, on_time, timing, tuning), signals, excess_seconds)
        return True

    def log_floor(self, tuning: ProbeTuning) -> Floats:
        """Give the lowest knee that may be believed. It bounds a step, or undoes one that did not help."""
        log_load = np.log(np.maximum(self.load, 1e-30))
        one_step_down = np.minimum(log_load + np.log(tuning.step_load_share), self.healthy_log_knee)
        step_undone = log_load + np.log(tuning.headroom_factor)
        return np.asarray(np.where(self.replicas_do_not_help, step_undone, one_step_down))

    def log_ceiling(self, signals: Signals, timing: Timing, tuning: ProbeTuning) -> Floats:
        """Give the highest knee that may be believed. An app that stays late is past its knee until a step says not."""
        startup_ticks = signals.startup_seconds / timing.interval_seconds
        lasting = self.late_ticks > startup_ticks + tuning.lasting_windows * timing.ticks_per_window
        log_load = np.log(np.maximum(np.maximum(self.load, signals.successes_per_pod), 1e-30))
        return np.where(lasting & self.stepping, log_load, np.inf)

    def _transitions(
        self, signals: Signals, excess_seconds: Floats, late: Flags, on_time: Flags, timing: Timing, tuning: ProbeTuning
    ) -> _ProbeTransitions:
        per_window, stepping = timing.ticks_per_window, self.stepping
        # Only a whole window of lateness, on pods that have all warmed up, is a fair reading.
        fair = signals.complete & (self.late_ticks > per_window) & (signals.pod_churn == 0)
        # A burst that has passed still fills the window's percentile while its mean load falls, so relief counts only
        # once it has lasted a window.
        in_flight_ticks = tuning.verdict_latencies * signals.latency_seconds / timing.interval_seconds
        judged = stepping & fair & (self.relieved_ticks > per_window + in_flight_ticks)
        unimproved = excess_seconds > tuning.unimproved_share * self.excess_seconds
        return _ProbeTransitions(
            turns_late=self.resting & late,
            still_early=stepping & late & (self.late_ticks <= per_window + 1),
            helped=judged & ~unimproved,
            did_not_help=judged & unimproved,
            retry_is_due=fair & (self.unhelped_ticks > tuning.retry_windows * per_window),
            worsened=fair & (excess_seconds > tuning.worsened_factor * self.excess_seconds),
            recovers=on_time,
        )

    def _apply(self, transitions: _ProbeTransitions, signals: Signals, excess_seconds: Floats) -> None:
        """Later assignments overrule earlier ones, which gives the transitions their order of precedence."""
        self.unhelped_ticks += self.replicas_do_not_help | transitions.did_not_help

        begins = transitions.begins_step
        np.copyto(self.load, signals.successes_per_pod, where=begins)
        np.copyto(self.excess_seconds, excess_seconds, where=begins)
        self.relieved_ticks[begins] = self.unhelped_ticks[begins] = 0

        self.load[transitions.recovers] = self.unhelped_ticks[transitions.recovers] = 0
