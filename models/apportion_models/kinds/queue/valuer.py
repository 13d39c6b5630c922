"""Value all of a pool's queues, and keep what is learned about their workers."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

import numpy as np

from apportion_models.arrays import MAX_SAVED_MAGNITUDE, Floats, in_row_chunks
from apportion_models.domain.timing import Timing
from apportion_models.kinds.interface import AssessedApp, Learned, ValueCurves, Valuer
from apportion_models.kinds.queue.reading import queue_reading
from apportion_models.kinds.queue.state import spans_of, state_of
from apportion_models.kinds.queue.tuning import DEFAULT_QUEUE_TUNING, QueueTuning
from apportion_models.kinds.queue.value import value_curves
from apportion_models.kinds.queue.watch import QueueWatch

# It holds the messages and the worker-seconds behind a worker's rate, and the messages that a worker holds at once.
_SAVED = "queue.workers"
# The largest array of `value_curves` has about this many entries for each count.
_ENTRIES_PER_COUNT = 21


class QueueValuer(Valuer):
    """Follows each queue by itself, and then draws all of their curves at once."""

    def __init__(self, timing: Timing, learned: Learned, tuning: QueueTuning = DEFAULT_QUEUE_TUNING) -> None:
        self._timing, self._tuning = timing, tuning
        self._watches: dict[str, QueueWatch] = {}
        self._restored: Learned = learned
        self._refusals: dict[str, str] = {}

    def appraise(self, apps: Sequence[AssessedApp], prices_per_hour: Floats, width: int, now: float) -> ValueCurves:
        self._watches = {each.app.identity: self._watch(each.app.identity) for each in apps}
        self._restored = {}
        rows, states, readings = [], [], {}
        curves = ValueCurves.of(np.zeros((len(apps), width)))
        for row, (each, watch) in enumerate(zip(apps, self._watches.values(), strict=True)):
            if each.quality.problem is None and (reading := queue_reading(each.app)):
                spans = spans_of(each, reading, self._timing, self._tuning)
                watch.observe(each, reading, spans, now)
                state = state_of(watch, each, reading, spans, now)
                readings[row] = replace(
                    reading, published_per_second=watch.arrivals.present, wait_seconds=state.ages_seconds[0]
                )
                rows.append(row)
                states.append(state)
                curves.knee_requests_per_second[row] = watch.rate.per_second or np.nan
                curves.replicas_do_not_help[row] = state.workers_do_not_help
        if rows:
            ranges, prices = np.array([apps[row].app.range_per_hour for row in rows]), prices_per_hour[rows]
            own_width = min(width, max(apps[row].app.spec.max_replicas for row in rows) + 2)
            window, tuning = self._timing.window_seconds, self._tuning
            values = in_row_chunks(
                lambda part: value_curves(states[part], ranges[part], prices[part], own_width, window, tuning),
                len(rows),
                own_width * _ENTRIES_PER_COUNT,
            )
            curves.values_per_hour[rows, :own_width], curves.values_per_hour[rows, own_width:] = values, values[:, -1:]
        return curves._replace(readings=readings)

    def save(self, identities: Collection[str] | None = None) -> Learned:
        return {
            identity: {_SAVED: np.array([watch.rate.messages, watch.rate.worker_seconds, watch.in_flight.places])}
            for identity in (self._watches if identities is None else identities)
            if (watch := self._watches.get(identity))
        }

    def restore(self, learned: Learned) -> None:
        self._restored = {**self._restored, **learned}

    def take_refusals(self) -> Mapping[str, str]:
        refusals, self._refusals = self._refusals, {}
        return refusals

    def _watch(self, identity: str) -> QueueWatch:
        watch = self._watches.get(identity) or QueueWatch(self._timing, self._tuning)
        if arrays := self._restored.get(identity):
            saved = arrays.get(_SAVED)
            if saved is None or saved.shape != (3,) or not ((saved >= (0, 0, 1)) & (saved < MAX_SAVED_MAGNITUDE)).all():
                self._refusals[identity] = "it is not what is saved of a queue"
            else:
                watch.rate.messages, watch.rate.worker_seconds, watch.in_flight.places = map(float, saved)
        return watch
