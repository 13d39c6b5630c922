"""Apply `spec.schedules`: give each app that has any the fewest and the most replicas of this moment."""

from collections.abc import Sequence
from dataclasses import replace

from apportion_models.domain.cron import Period
from apportion_models.domain.observation import App, ScheduledLimits, startup_seconds
from apportion_models.domain.problems import Problem
from apportion_models.domain.reasons import Reason
from apportion_models.domain.timing import timing_of
from apportion_models.specs.app import ManagedAppSpec
from apportion_models.specs.pool import CapacityPoolSpec

# Start-up time is a median, and a floor's slowest pod must be Ready too.
SLOWEST_STARTUP_FACTOR = 1.5
# A floor allows at most this long for a neighbour to give way, so that one slow team does not make all floors dear.
MAX_RELEASE_WINDOWS = 10


def schedule_problem(spec: ManagedAppSpec) -> Problem | None:
    """The API server can check neither the numbers in a cron expression nor the name of a zone."""
    for position, schedule in enumerate(spec.schedules or ()):
        if flaw := Period.of(schedule).flaw():
            return Problem(Reason.INVALID_SPEC, f"spec.schedules[{position}] is invalid: {flaw}.")
    return None


def with_schedules(apps: list[App], pool: CapacityPoolSpec, now: float) -> list[App]:
    """An app with a schedule that makes no sense is held, since it may be meant to have a floor."""
    if not any(app.spec.schedules for app in apps):
        return apps
    timing, room_seconds = timing_of(pool), _seconds_to_make_room(apps, pool)

    def scheduled(app: App) -> App:
        if problem := schedule_problem(app.spec):
            return replace(app, problem=app.problem or problem)
        lead_seconds = room_seconds + SLOWEST_STARTUP_FACTOR * startup_seconds(app, timing)
        return replace(app, scheduled=limits_at(app, now, lead_seconds))

    return [scheduled(app) if app.spec.schedules else app for app in apps]


def limits_at(app: App, now: float, lead_seconds: float) -> ScheduledLimits:
    """Where they disagree, a schedule's floor beats a schedule's ceiling, which beats the spec's minimum."""
    spec, floor, ceiling = app.spec, 0, app.spec.max_replicas
    for schedule in spec.schedules or ():
        period = Period.of(schedule)
        in_force = period.holds_at(now)
        if in_force and schedule.max_replicas is not None:
            ceiling = min(ceiling, schedule.max_replicas)
        if (fewest := schedule.min_replicas or 0) > floor:
            # Pods that already run are kept for longer, as their own start may have shortened the measured lead.
            ahead_seconds = lead_seconds * (2 if app.workload.replicas >= fewest else 1)
            if in_force or period.starts_between(now, now + ahead_seconds):
                floor = min(fewest, spec.max_replicas)
    needs_a_pod = spec.metrics is not None and not spec.metrics.seen_without_pods
    usual = max(spec.min_replicas, int(needs_a_pod))
    return ScheduledLimits(fewest=max(floor, min(usual, ceiling)), most=max(floor, ceiling))


def _seconds_to_make_room(apps: Sequence[App], pool: CapacityPoolSpec) -> float:
    """How long it may take until a neighbour's pods have gone or a rented node has come, and the room is granted."""
    window = pool.prometheus.window_seconds
    release = min(max(map(_seconds_to_give_way, apps)), MAX_RELEASE_WINDOWS * window)
    return window + max([release, *(tier.startup_seconds for tier in pool.burst or ())])


def _seconds_to_give_way(app: App) -> float:
    rules = app.spec.behavior and app.spec.behavior.scale_down
    return app.workload.grace_seconds + (rules.stabilization_window_seconds if rules else 0)
