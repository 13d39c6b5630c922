"""When the floors of a pool's schedules next begin."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Sequence
from functools import partial

from apportion_models.domain.cron import Period
from apportion_models.domain.observation import App

AHEAD_MINUTES = 7 * 24 * 60
MAX_STARTS = 5


def coming_floors(apps: Sequence[App], now: float) -> list[tuple[float, dict[str, int]]]:
    """The soonest moments at which floors begin, each with those floors by app. A floor counts only once."""
    first = int(now // 60 + 1) * 60
    minutes, floors = range(first, first + 60 * AHEAD_MINUTES, 60), defaultdict[float, dict[str, int]](dict)
    for app in apps:
        for schedule in app.spec.schedules or ():
            period, fewest = Period.of(schedule), schedule.min_replicas or 0
            if fewest <= app.spec.min_replicas or period.flaw():
                continue
            if (place := bisect_left(minutes, True, key=partial(period.starts_between, now))) < len(minutes):
                floors[minutes[place]][app.key] = max(fewest, floors[minutes[place]].get(app.key, 0))
    return sorted(floors.items())[:MAX_STARTS]
