"""Check an app's schedules, and say when each next starts, which shows a wrong zone or a wrong field."""

from collections.abc import Mapping
from datetime import datetime
from zoneinfo import ZoneInfo

from cronsim import CronSim

from apportion.commands.check.findings import CheckedResource
from apportion_models.domain.cron import Period
from apportion_models.domain.observation import App
from apportion_models.domain.problems import Explanation, Problem
from apportion_models.domain.reasons import Reason
from apportion_models.scaling.guards.schedules import schedule_problem
from apportion_models.specs.app import ManagedAppSpec


def check_schedules(subject: CheckedResource, spec: ManagedAppSpec, now: float) -> None:
    if problem := schedule_problem(spec):
        subject.add("error", problem)
        return
    for position, schedule in enumerate(spec.schedules or ()):
        subject.add(
            "note", Explanation(Reason.SCHEDULED, f"spec.schedules[{position}] {_when(Period.of(schedule), now)}.")
        )


def floor_beyond_capacity(app: App, capacities: Mapping[str, float]) -> Problem | None:
    floor = max((schedule.min_replicas or 0 for schedule in app.spec.schedules or ()), default=0)
    for name, capacity in capacities.items():
        if floor * app.workload.size.get(name, 0) > capacity:
            message = f"A schedule's minReplicas of {floor} needs more {name} than the whole pool has."
            return Problem(Reason.FLOORS_EXCEED_CAPACITY, message)
    return None


def _when(period: Period, now: float) -> str:
    def after(expression: str, moment: datetime) -> datetime:
        return next(CronSim(expression, moment), moment)

    def shown(moment: datetime) -> str:
        return f"{moment:%a %Y-%m-%d %H:%M %Z}"

    local = datetime.fromtimestamp(now, ZoneInfo(period.zone))
    if period.holds_at(now):
        return f"holds now, until {shown(after(period.end, local))}"
    start = after(period.start, local)
    return f"next holds from {shown(start)} until {shown(after(period.end, start))}"
