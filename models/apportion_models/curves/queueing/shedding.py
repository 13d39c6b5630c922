"""Find the load at which pods start to refuse requests. Such pods are full although their latency is good.

Most apps fail a few requests whatever their load, and in a quiet app's window that share swings widely. So
every judgement here rests on counts, gathered over as many windows as it takes to rule out chance.

When too many requests fail, a probe cuts the load per pod. If the failures go with it, the ceiling on load stays and
slowly rises. If they do not, it is lifted, and their share is taken to be the app's background.
"""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from apportion_models.arrays import Flags, Floats
from apportion_models.curves.interface import Signals
from apportion_models.curves.queueing.adaptive_tuning import SheddingTuning
from apportion_models.curves.queueing.evidence import Steadied
from apportion_models.domain.timing import Timing

# The columns of an array of counts.
_FAILURES, _REQUESTS = 0, 1


class _FailureEvidence(NamedTuple):
    """This is what the counts say in one tick. The arrays are [app]."""

    steady: Flags
    """The reading may be learned from."""
    relieved: Flags
    """It was also taken under the lighter load that a probe asked for."""
    judged: Flags
    """The probe has seen enough of that load for a verdict."""
    share: Floats
    """This share of recent requests failed."""
    sure_share: Floats
    """So much of that share is beyond what chance explains."""
    tolerated_share: Floats
    failing: Flags
    """The reading is steady, and the sure share is more than is tolerated."""


@dataclass
class Shedding:
    """This keeps a ceiling on the load per pod of each app that sheds load. The first axis is the app."""

    log_ceiling: Floats
    """The load per pod to stay under, so that it refuses nothing. It is infinite if the pods never did."""
    background_share: Floats
    """The share of failures that more replicas did not cure."""
    probe_load: Floats
    """The offered load per pod that relief is measured from. It is 0 while there is no probe."""
    probe_share: Floats
    """The share that surely failed when the probe began."""
    cured_load: Floats
    """The offered load per pod whose failures a probe has cured in this tick, or else 0."""
    last_load: Floats
    """The offered load per pod in the last tick."""
    memory_ticks: Floats
    """How long it is until the ceiling is forgotten, if nothing more fails."""
    recent: Floats
    """[app, column]: failures and requests since the share that fails last changed."""
    under_relief: Floats
    """[app, column]: failures and requests since the probe cut the load."""

    @classmethod
    def unknown(cls, apps: int) -> Self:
        return cls(np.full(apps, np.inf), *np.zeros((6, apps)), *np.zeros((2, apps, 2)))

    def learn(
        self,
        signals: Signals,
        seen: Steadied,
        late: Flags,
        noticeable_share: Floats,
        timing: Timing,
        tuning: SheddingTuning,
    ) -> bool:
        """Learn from one tick. Return False if no app has a ceiling.

        `late` apps are skipped: their queues already show the pod model where the limit is.
        """
        offered = np.where(seen.new_share < 1, seen.load, signals.requests_per_second) / signals.serving_pods
        steady = self._steady(signals, late, offered, tuning)
        self.last_load = offered

        window = _window_counts(signals, timing)
        self._count_recent(window, steady, timing, tuning)
        relieved = steady & (offered < tuning.probe_load_share * self.probe_load)
        judged = self._count_under_relief(window, relieved, timing, tuning)
        evidence = self._evidence(steady, relieved, judged, noticeable_share, tuning)
        self._lower_background(evidence, timing, tuning)
        if not evidence.failing.any() and not self.memory_ticks.any():
            return False

        uncured = self._uncured(evidence, tuning)
        np.copyto(self.background_share, evidence.share, where=uncured)
        self.cured_load = self.probe_load * (evidence.judged & ~uncured)
        full_memory = tuning.memory_windows * timing.ticks_per_window
        self.memory_ticks = np.where(evidence.failing, full_memory, np.maximum(self.memory_ticks - 1, 0.0))
        lifted = uncured | (self.memory_ticks == 0)
        self._begin_and_end_probes(evidence, offered, uncured, lifted)
        self._move_ceiling(seen.signals, evidence, lifted, timing, tuning)
        return True

    def _steady(self, signals: Signals, late: Flags, offered: Floats, tuning: SheddingTuning) -> Flags:
        # While load moves, the window's failures may belong to a load that has passed. A load of 0 fails this too.
        same_load = np.abs(offered - self.last_load) < tuning.steady_load_share * offered
        return np.asarray(signals.complete & ~late & (signals.pod_churn == 0) & same_load)

    def _count_recent(self, window: Floats, steady: Flags, timing: Timing, tuning: SheddingTuning) -> None:
        """Add the window to the fading counts, or start afresh from it if it fails at another rate than they do."""
        expected = _failed_share(self.recent) * window[:, _REQUESTS]
        by_chance = tuning.change_failures + tuning.change_deviations * np.sqrt(expected)
        changed = np.abs(window[:, _FAILURES] - expected) >= by_chance
        # Windows overlap, so each tick brings only its part of one.
        added = self.recent + (window - self.recent / tuning.recent_windows) / timing.ticks_per_window
        np.copyto(self.recent, np.where(changed[:, None], window, added), where=steady[:, None])

    def _count_under_relief(self, window: Floats, relieved: Flags, timing: Timing, tuning: SheddingTuning) -> Flags:
        """Add the window to the probes' counts. Give the probes that are ready for a verdict, to be based on those."""
        if not relieved.any():
            return relieved
        self.under_relief += relieved[:, None] * window / timing.ticks_per_window
        judged = relieved & (self.under_relief[:, _REQUESTS] * self.probe_share >= tuning.verdict_failures)
        self.recent[judged] = self.under_relief[judged]
        return judged

    def _evidence(
        self, steady: Flags, relieved: Flags, judged: Flags, noticeable_share: Floats, tuning: SheddingTuning
    ) -> _FailureEvidence:
        """A count of failures is taken to be Poisson's, so its standard deviation is its square root."""
        failures, requests = self.recent[:, _FAILURES], np.maximum(self.recent[:, _REQUESTS], 1e-9)
        sure_share = (failures - tuning.doubt_deviations * np.sqrt(failures)) / requests
        tolerated_share = noticeable_share + tuning.background_factor * self.background_share
        failing = steady & (sure_share > tolerated_share)
        return _FailureEvidence(steady, relieved, judged, failures / requests, sure_share, tolerated_share, failing)

    def _lower_background(self, evidence: _FailureEvidence, timing: Timing, tuning: SheddingTuning) -> None:
        """The background follows the share that fails downwards. Only a verdict raises it."""
        gain = evidence.steady / (tuning.recent_windows * timing.ticks_per_window)
        self.background_share += gain * np.minimum(evidence.share - self.background_share, 0.0)

    def _uncured(self, evidence: _FailureEvidence, tuning: SheddingTuning) -> Flags:
        """Give the apps whose failures have been shown not to come from load."""
        probed_in_vain = evidence.judged & (evidence.share > tuning.uncured_share * self.probe_share)
        return probed_in_vain | (evidence.failing & (evidence.share > tuning.outage_share))

    def _begin_and_end_probes(self, evidence: _FailureEvidence, offered: Floats, uncured: Flags, lifted: Flags) -> None:
        """A failing app is probed anew if the last probe helped but not enough, or if its load has risen since."""
        begins = evidence.failing & ~uncured & (evidence.judged | (offered > self.probe_load))
        passed_by_itself = evidence.steady & ~evidence.relieved & (evidence.share <= evidence.tolerated_share)
        self.probe_load[evidence.judged | lifted | passed_by_itself] = 0
        np.copyto(self.probe_load, offered, where=begins)
        np.copyto(self.probe_share, evidence.sure_share, where=begins)
        self.under_relief[begins] = 0

    def _move_ceiling(
        self, signals: Signals, evidence: _FailureEvidence, lifted: Flags, timing: Timing, tuning: SheddingTuning
    ) -> None:
        """The ceiling creeps up, and jumps to any load that is carried well, but a probe holds it down."""
        log_served = np.log(np.maximum(signals.successes_per_pod, 1e-9))
        relaxed = self.log_ceiling + tuning.relaxation_per_window / timing.ticks_per_window
        relaxed = np.where(evidence.steady & ~evidence.failing, np.maximum(relaxed, log_served), relaxed)
        log_relief = np.log(np.maximum(tuning.probe_load_share * self.probe_load, 1e-9))
        probed = np.where(self.probe_load > 0, log_relief, np.inf)
        self.log_ceiling = np.where(lifted, np.inf, np.minimum(relaxed, probed))


def _window_counts(signals: Signals, timing: Timing) -> Floats:
    """Give the failures and requests in each app's window, as [app, column]."""
    requests = signals.requests_per_second * timing.window_seconds
    counts = np.empty((len(requests), 2))
    counts[:, _FAILURES], counts[:, _REQUESTS] = signals.failed_share * requests, requests
    return counts


def _failed_share(counts: Floats) -> Floats:
    return np.asarray(counts[:, _FAILURES] / np.maximum(counts[:, _REQUESTS], 1e-9))
