"""KEDA's cron triggers as `spec.schedules`."""

from datetime import datetime
from itertools import islice, pairwise
from typing import Any

from cronsim import CronSim
from pydantic import ValidationError

from apportion.commands.importing.notes import Notes, Topic
from apportion.commands.importing.triggers import Trigger, Unconvertible
from apportion_models.domain.cron import Period
from apportion_models.specs.schedule import AppSchedule

# Enough starts and ends to cover a year of a daily schedule, from any date.
_COMPARED_TIMES, _ANY_DATE = 400, datetime(2020, 1, 1)


def floor_of(trigger: Trigger, max_replicas: int, notes: Notes) -> dict[str, Any]:
    wanted = int(trigger.number("desiredReplicas"))
    start, end = (" ".join(trigger.require(key).split()) for key in ("start", "end"))
    floor = {"start": start, "end": end, "timeZone": trigger.require("timezone")}
    floor_with_count = floor | {"minReplicas": min(wanted, max_replicas)}
    try:
        period = Period.of(AppSchedule.model_validate(floor_with_count))
    except ValidationError:
        raise Unconvertible("it needs a start and another end in cron's five fields, and a zone's name") from None
    if flaw := period.flaw():
        raise Unconvertible(flaw)
    if wanted > max_replicas:
        notes.add(Topic.CHANGED, "A cron trigger's desiredReplicas was lowered to the maximum, as KEDA does.")
    if wanted and not _alternates(period):
        notes.add(
            Topic.CHANGED,
            "A cron trigger's starts and ends do not take turns. Its schedule holds from a start until the next end, "
            "while KEDA's holds whenever an end comes before the next start.",
            f"{start} to {end}",
        )
    return floor_with_count


def closing_of(floor: dict[str, Any]) -> dict[str, Any]:
    """No replicas whenever this floor does not hold."""
    return {"start": floor["end"], "end": floor["start"], "timeZone": floor["timeZone"], "maxReplicas": 0}


def _alternates(period: Period) -> bool:
    starts, ends = (list(islice(CronSim(each, _ANY_DATE), _COMPARED_TIMES)) for each in (period.start, period.end))
    last = min(starts[-1:] + ends[-1:], default=_ANY_DATE)
    moments = sorted((moment, times is starts) for times in (starts, ends) for moment in times if moment <= last)
    return all(one[1] != following[1] for one, following in pairwise(moments))
