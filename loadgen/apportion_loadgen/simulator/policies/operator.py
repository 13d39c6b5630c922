"""The operator's own Decider, shown only what Prometheus and the API server would show it."""

from dataclasses import replace

import numpy as np

from apportion_loadgen.simulator.policies.base import SimulatedPolicy
from apportion_loadgen.simulator.policies.pending_pods import with_pending_pods
from apportion_loadgen.simulator.policies.queue_readings import queue_reading_of
from apportion_loadgen.simulator.policies.token_readings import token_reading_of
from apportion_loadgen.simulator.scenario import Scenario
from apportion_loadgen.simulator.world import record
from apportion_loadgen.simulator.world.compiled import compiled
from apportion_loadgen.simulator.world.conditions import Conditions
from apportion_loadgen.simulator.world.fleet import Fleet, ready_by
from apportion_models.arrays import Floats, Ints
from apportion_models.curves.learned.model import ServedModel
from apportion_models.domain.histogram import Histogram
from apportion_models.domain.observation import STARTUP_SAMPLE, App, Reading, Workload
from apportion_models.domain.problems import Problem
from apportion_models.domain.reasons import Reason
from apportion_models.domain.revision import revision_of
from apportion_models.domain.timing import timing_of
from apportion_models.kinds.requests.presets import counts_failures
from apportion_models.kinds.requests.reading import RequestReading
from apportion_models.scaling.decider import Decider
from apportion_models.scaling.decision import PoolDecision
from apportion_models.specs.app import Queueing

_NOT_SCRAPED_YET = Problem(Reason.NO_DATA, "Nothing has been scraped yet.")
# Columns of what is visible of an app. The first is the number of intervals that have been scraped.
_RATES = 6
_SEEN, _READY, _DRAINING, _STARTUP, _LATEST_SERVED, _LATEST_FAILED = range(_RATES)


@compiled
def _visible(conditions: Conditions, fleet: Fleet, rows: Floats, ticks_done: int, window_ticks: int) -> Floats:
    """Per app: a few facts, then the record's columns averaged over the scraped window, with buckets as shares."""
    visible = np.zeros((len(conditions.apps), _RATES + rows.shape[2]))
    now = ticks_done * conditions.interval_seconds
    for index, app in enumerate(conditions.apps):
        end = record.newest_sample(conditions, index, ticks_done)
        start = max(end - max(window_ticks, app.scrape_ticks), 0)
        for tick in range(start, end):
            visible[index, _RATES:] += rows[tick, index] / (end - start)
            if tick >= end - app.scrape_ticks:
                visible[index, _LATEST_SERVED] += rows[tick, index, record.SERVED] / app.scrape_ticks
                visible[index, _LATEST_FAILED] += rows[tick, index, record.FAILED] / app.scrape_ticks
        buckets = visible[index, _RATES + record.BUCKETS :]
        buckets[:] = np.round(buckets / max(visible[index, _RATES + record.SERVED], 1e-12), 9)
        visible[index, _SEEN], visible[index, _READY] = end, ready_by(fleet, index, now)
        visible[index, _DRAINING] = (fleet.draining_until[index, : fleet.draining[index]] > now).sum()
        # The operator takes the median over its newest Ready pods.
        finished = fleet.started[index] - (fleet.placed[index] - visible[index, _READY])
        draws = np.arange(int(finished) - STARTUP_SAMPLE, int(finished)) % conditions.jitter.shape[1]
        visible[index, _STARTUP] = np.rint(app.startup_seconds * np.median(conditions.jitter[index][draws]))
    return visible


class SimulatedOperator(SimulatedPolicy):
    """Turns the simulated world into `App` records, and lets a `Decider` set the counts."""

    def __init__(self, scenario: Scenario, conditions: Conditions, model: str | None = None) -> None:
        """`model` replaces the queueing model of each app that serves requests."""
        super().__init__(conditions)
        self._scenario = scenario
        self.pool = scenario.pool.model_copy(update={"suspend": False})
        active = {"mode": "Active"}
        changes = active | ({"queueing": Queueing.model_validate({"model": model})} if model else {})
        self._apps = [
            replace(app, spec=app.spec.model_copy(update=changes if app.workload.web_pod else active))
            for app in scenario.apps
        ]
        # Failures that the metrics cannot tell apart are taken never to have been counted.
        self._counted = [bool(app.spec.metrics and counts_failures(app.spec.metrics)) for app in scenario.apps]
        self._sizes = [app.size for app in scenario.apps]
        self._scrape_ticks: list[int] = conditions.apps.scrape_ticks.tolist()
        self._window_ticks = scenario.ticks_in(scenario.pool.prometheus.window_seconds)
        self.decider = Decider(timing_of(scenario.pool))
        self.models: dict[str, ServedModel] = {}
        # The operator keeps what it last measured while a queue has no workers.
        self._startups: dict[int, float] = {}
        self._revisions: dict[tuple[int, int], str] = {}

    def decide(self, ticks_done: int, fleet: Fleet, rows: Floats) -> Ints:
        return np.array([decision.granted for decision in self.tick(ticks_done, fleet, rows).decisions])

    def tick(self, ticks_done: int, fleet: Fleet, rows: Floats) -> PoolDecision:
        visible = _visible(self.conditions, fleet, rows, ticks_done, self._window_ticks).tolist()
        interval = self.conditions.interval_seconds
        apps, now = [], ticks_done * interval
        for index, (app, seen, replicas) in enumerate(zip(self._apps, visible, fleet.replicas.tolist(), strict=True)):
            size, revision = self._sizes[index], self.revision(index, ticks_done)
            ready, draining = int(seen[_READY]), int(seen[_DRAINING])
            occupied = {name: amount * (replicas + draining) for name, amount in size.items()}
            if ready:
                self._startups[index] = seen[_STARTUP]
            startup = self._startups.get(index) if app.workload.worker else seen[_STARTUP]
            workload = Workload(replicas, ready, replicas, draining, size, occupied, startup, revision)
            if self.pool.burst and (placed := fleet.placed[index]) < replicas:
                workload = with_pending_pods(workload, now - fleet.created_at[index, placed:replicas], self.pool)
            reading: Reading | None = None
            if (end := int(seen[_SEEN])) and app.workload.worker:
                window = rows[max(end - max(self._window_ticks, self._scrape_ticks[index]), 0) : end, index]
                reading = queue_reading_of(app, window, interval, (ticks_done - end) * interval)
            elif end and app.workload.engine:
                ticks = self._window_ticks, self._scrape_ticks[index]
                reading = token_reading_of(rows[:end, index], *ticks, interval, (ticks_done - end) * interval)
            elif end:
                reading = self._reading(index, seen)
            problem = None if reading else _NOT_SCRAPED_YET
            apps.append(App(app.key, app.key, app.spec, app.tenant, workload, app.objectives, reading, problem))
        return self.decider.decide(self.pool, self.pool.capacity or {}, apps, now, models=self.models)

    def revision(self, index: int, ticks_done: int) -> str:
        app = self._scenario.apps[index]
        key = index, self._scenario.releases_by(app, ticks_done)
        if key not in self._revisions:
            self._revisions[key] = revision_of(f"image:{key[1]}", app.spec.metrics)
        return self._revisions[key]

    def _reading(self, index: int, seen: list[float]) -> RequestReading:
        app, means, interval = self._apps[index], seen[_RATES:], self.conditions.interval_seconds
        counted, served = self._counted[index], means[record.SERVED]
        failures = means[record.FAILED] / interval if counted else None
        mean_seconds = latency = histogram = None
        if served > 0:
            mean_seconds, edges = means[record.LATENCY_SUM] / served, app.workload.buckets
            shares = means[record.BUCKETS : record.BUCKETS + len(edges)]
            histogram = Histogram(edges, tuple(shares), mean_seconds)
            latency = mean_seconds if app.sla.quantile is None else histogram.quantile(app.sla.quantile)
        return RequestReading(
            served / interval + (failures or 0.0),
            failures,
            mean_seconds,
            latency,
            histogram,
            latest_requests_per_second=(seen[_LATEST_SERVED] + counted * seen[_LATEST_FAILED]) / interval,
            reporting_pods=means[record.READY_PODS],
        )
