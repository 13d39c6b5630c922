"""One app's transitions as arrays, with one entry for each tick, seen as the operator saw them."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from apportion_models.arrays import Flags, Floats, Ints
from apportion_models.curves.interface import Signals
from apportion_models.curves.learned.model import ServedModel
from apportion_models.domain.observation import App, DataQuality, Workload
from apportion_models.domain.problems import Problem
from apportion_models.domain.reasons import Reason
from apportion_models.domain.revision import identity, same_metrics
from apportion_models.domain.sla import Sla
from apportion_models.domain.timing import Timing
from apportion_models.kinds.requests.signals import gather_signals
from apportion_models.scaling.data_quality import DataQualityWatch
from apportion_models.scaling.transitions import Transition
from apportion_models.specs.app import ManagedAppSpec
from apportion_models.specs.pool import UNCAPPED
from apportion_models.training.logged_kinds import LoggedKind, logged_kind_of

# A break in the log is filled with this many unknown ticks at most, which is enough to part what it separates.
MAX_GAP_TICKS = 40
# A tick is a little late now and then. Rows further than this from the pool's interval were made with another.
INTERVAL_TOLERANCE = 1.5
# The newest part of a log, which is kept for the gate.
HELD_OUT_SHARE = 1 / 3
# A row may begin this share of an interval before the last one ends, and no sooner.
OVERLAP_SHARE = 0.1
# Timestamps end with the year 9999.
LATEST_TIME = 2.5e11
# An image that the log shows for this many windows has shown what its pods can do.
WELL_SHOWN_WINDOWS = 200
_UNKNOWN = DataQuality(Problem(Reason.NO_DATA, "The log has a gap here."))


@dataclass(frozen=True)
class Subject:
    """An app to train for, as it is declared now."""

    key: str
    spec: ManagedAppSpec
    objectives: tuple[Sla, ...]
    timing: Timing
    incumbent: ServedModel | None = None

    @property
    def kind(self) -> LoggedKind:
        return logged_kind_of(self.objectives)

    @property
    def range_per_hour(self) -> float:
        return sum(sla.range_per_hour for sla in self.objectives)

    @property
    def usual_limits(self) -> tuple[int, int]:
        """The fewest and the most replicas outside its schedules. A minimum of 0 applies only while one closes it."""
        return max(self.spec.min_replicas, 1), self.spec.max_replicas


@dataclass(frozen=True)
class AppLog:
    """One app's log as the trainer uses it. Each array has one entry for each tick."""

    subject: Subject
    revision: str
    """Of the newest row."""
    time: Floats
    traffic: Floats
    """[tick, column]: the rows that the policy of its kind takes."""
    table: Floats | None
    """The same shape, for the rows that `signals` is made of. A model server has them once its beliefs are replayed."""
    valid: Flags
    replicas: Floats
    actions: Floats
    prices: Floats
    loss_shares: Floats
    """What each tick's reading lost under today's curves."""
    measured: Flags
    """The tick shows latency by today's metrics, at today's percentile. Its images may be older ones."""
    revisions: list[str]
    revision_numbers: Ints
    """Each tick's place in `revisions`."""
    covered_seconds: float
    """The time that its rows were in force."""
    misplaced_rows: int
    """How many were left out because of their timestamps."""

    def __len__(self) -> int:
        return len(self.time)

    @property
    def split(self) -> int:
        """The first tick that is held out."""
        return round((1 - HELD_OUT_SHARE) * len(self))

    @cached_property
    def signals(self) -> Signals:
        """With a row for each tick."""
        assert self.table is not None
        return gather_signals(self.table, self.replicas.astype(np.int64), self.prices)

    def under(self, revision: str) -> Flags:
        """The ticks in which the app ran these images, with these metrics."""
        alike = np.array([identity(each) == identity(revision) for each in self.revisions], dtype=bool)
        return alike[self.revision_numbers]

    def of_present_images(self) -> "AppLog":
        """For a learner that cannot tell one image's pods from another's."""
        return replace(self, measured=self.measured & self.under(self.revision))

    @cached_property
    def reference_revision(self) -> str:
        """Of the pods that a model's absolute figures describe: the newest that are well shown, or the best shown."""
        ticks = np.bincount(self.revision_numbers[self.measured], minlength=len(self.revisions))
        shown = np.minimum(ticks, WELL_SHOWN_WINDOWS * self.subject.timing.ticks_per_window)[self.revision_numbers]
        return self.revisions[int(self.revision_numbers[shown == shown.max()][-1])]

    @property
    def reference_ticks(self) -> Flags:
        return self.measured & self.under(self.reference_revision)


def read_log(subject: Subject, transitions: Iterable[Transition]) -> AppLog:
    """`transitions` are in order of time. Those made with another interval or window are left out.

    So is one that begins before the last has ended, since both cannot have covered that time.
    """
    timing, watch = subject.timing, DataQualityWatch(subject.timing)
    kind, objectives = subject.kind, subject.objectives
    best_per_hour = sum(sla.worst_and_best[1] for sla in objectives)
    ticks: list[tuple[float, ...]] = []
    numbers: dict[str, int] = {}
    revisions: dict[str, str] = {}
    revision, last_time, soonest, covered_seconds, misplaced = "", math.nan, 0.0, 0.0, 0
    for row in transitions:
        slowness = row.interval_seconds / timing.interval_seconds
        if row.window_seconds != timing.window_seconds or not 1 / INTERVAL_TOLERANCE <= slowness <= INTERVAL_TOLERANCE:
            continue
        if not soonest <= row.time < LATEST_TIME:
            misplaced += 1
            continue
        reading, measured = kind.reading(row, objectives)
        if reading is None or reading.flaw():
            continue
        workload = Workload(row.replicas, row.ready_pods, row.replicas, 0, {}, {}, row.startup_seconds)
        app = App(subject.key, subject.key, subject.spec, UNCAPPED, workload, objectives, reading)
        pods = (row.replicas, row.action_replicas, row.price_per_replica_hour)
        missed = (row.time - last_time) / timing.interval_seconds - 1
        if ticks and (row.boundary or missed > INTERVAL_TOLERANCE - 1):
            watch.assess(app, kind.work, -math.inf)  # Forget the pods from before the break.
            for back in range(min(max(round(missed), 1), MAX_GAP_TICKS), 0, -1):
                moment = row.time - back * timing.interval_seconds
                seen = kind.traffic(app, _UNKNOWN, watch.recent_ready, timing, moment)
                ticks.append((moment, *pods, 0.0, numbers[identity(revision)], False, False, *seen))
        revision, last_time = row.revision, row.time
        soonest = row.time + (1 - OVERLAP_SHARE) * row.interval_seconds
        covered_seconds += row.interval_seconds
        # A later row may name the metrics where an earlier one of the same revision did not.
        revisions[identity(revision)] = revision
        number = numbers.setdefault(identity(revision), len(numbers))
        quality = watch.assess(app, kind.work, row.time)
        seen = kind.traffic(app, quality, watch.recent_ready, timing, row.time)
        lost = (best_per_hour - kind.work.earned_per_hour(objectives, app)) / subject.range_per_hour
        ticks.append((row.time, *pods, lost, number, measured, not (quality.problem or quality.partial), *seen))
    columns = np.array(ticks, dtype=float).reshape(len(ticks), -1) if ticks else np.zeros((0, 8))
    time, replicas, actions, prices, loss_shares, places, at_percentile, complete = columns[:, :8].T
    comparable = np.array([same_metrics(each, revision) for each in revisions.values()], dtype=bool)
    return AppLog(
        subject=subject,
        revision=revision,
        time=time,
        traffic=columns[:, 8:],
        table=None if kind.batches else columns[:, 8:],
        valid=complete > 0,
        replicas=replicas,
        actions=actions,
        prices=prices,
        loss_shares=loss_shares,
        measured=(at_percentile > 0) & comparable[places.astype(np.int64)],
        revisions=list(revisions.values()),
        revision_numbers=places.astype(np.int64),
        covered_seconds=covered_seconds,
        misplaced_rows=misplaced,
    )
