"""When an app's status must be written although no count and no condition has changed.

A model server's count may stand for hours. Its status would meanwhile go on saying that an objective is met.
And a team that may read only its own apps could not tell a steady app from one whose operator has died.
"""

import zlib

from apportion_controller.kube.objects import Custom, Standings
from apportion_models.scaling.decision import Decision
from apportion_models.scaling.objectives import objective_standings
from apportion_models.specs.app import ManagedAppSpec
from apportion_models.units import seconds_of, timestamp

# However often an objective is met and missed by turns, that costs one write in this many windows.
REFRESH_WINDOWS = 10
# Each steady app is written after its own number of windows in this range, so that no tick has to write them all.
STEADY_WINDOWS = range(30, 41)
# What status promises. The rest is for ticks that have no time to write, and for a failover.
PROMISED_WINDOWS = 45


def is_due(resource: Custom[ManagedAppSpec], window_seconds: float, now: float) -> bool:
    """Whether to write the status only to show that the operator still works. An older CRD drops the time."""
    if (written := resource.status.get("writtenAt")) is None:
        return False
    windows = STEADY_WINDOWS[zlib.crc32(resource.uid.encode()) % len(STEADY_WINDOWS)]
    # A window that was lengthened must not break the promise that was made under the shorter one.
    promised = resource.status.get("refreshSeconds", 0) / PROMISED_WINDOWS or window_seconds
    return abs(now - seconds_of(written)) >= windows * min(window_seconds, promised)


def is_outdated(resource: Custom[ManagedAppSpec], decision: Decision, window_seconds: float, now: float) -> bool:
    if decision.app.has_plain_objective or not decision.quality.settled:
        return False
    written = resource.status.get("readings", {}).get("time")
    if written is None or written > timestamp(now - REFRESH_WINDOWS * window_seconds):
        return False
    pairs = tuple((each.met, each.binds) for each in objective_standings(decision))
    return resource.standings != Standings(pairs, decision.app.published_reading.learned_replica is not None)
