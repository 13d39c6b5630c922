"""When an app's status must be written although no count and no condition has changed.

A model server's count may stand for hours. Its status would meanwhile go on saying that an objective is met.
"""

from apportion_controller.kube.objects import Custom, Standings
from apportion_models.scaling.decision import Decision
from apportion_models.scaling.objectives import objective_standings
from apportion_models.specs.app import ManagedAppSpec
from apportion_models.units import timestamp

# However often an objective is met and missed by turns, that costs one write in this many windows.
REFRESH_WINDOWS = 10


def is_outdated(resource: Custom[ManagedAppSpec], decision: Decision, window_seconds: float, now: float) -> bool:
    if decision.app.has_plain_objective or not decision.quality.settled:
        return False
    written = resource.status.get("readings", {}).get("time")
    if written is None or written > timestamp(now - REFRESH_WINDOWS * window_seconds):
        return False
    pairs = tuple((each.met, each.binds) for each in objective_standings(decision))
    return resource.standings != Standings(pairs, decision.app.published_reading.learned_replica is not None)
