"""The order in which a round's queries are sent, so that no team's queries keep a neighbour's waiting."""

from collections import Counter, deque
from collections.abc import Collection, Iterator
from typing import NamedTuple

from apportion_controller.prometheus.client import PARALLEL_QUERIES, Query

PARALLEL_SUSPECTS = 32
# Prometheus runs 20 queries at once by default, and makes the rest wait. One team's two lanes must leave some of those.
TEAM_QUERIES = 8


class _Lane(NamedTuple):
    team: str
    suspect: bool


class Schedule:
    """Teams take turns, each with a few queries under way. One that has the server to itself earns more by answers."""

    def __init__(self, suspects: Collection[Query]) -> None:
        """`suspects` hung last time. They go in lanes of their own, so that they do not block their team's others."""
        self._suspects = suspects
        self._waiting: dict[_Lane, deque[Query]] = {}
        self._open, self._running, self._answered = Counter[_Lane](), Counter[_Lane](), Counter[_Lane]()
        self._free_threads = {False: PARALLEL_QUERIES, True: PARALLEL_SUSPECTS}
        self.open_sound = 0
        """How many queries that are not suspects are waiting or under way."""

    def add(self, query: Query) -> None:
        lane = self._lane(query)
        self._waiting.setdefault(lane, deque()).append(query)
        self._open[lane] += 1
        self.open_sound += not lane.suspect

    def due(self) -> Iterator[Query]:
        """Those that may be sent now. Each counts as under way until it is `finished`."""
        while lane := self._next_lane():
            queries = self._waiting.pop(lane)
            query = queries.popleft()
            if queries:
                self._waiting[lane] = queries  # Behind the other lanes.
            self._running[lane] += 1
            self._free_threads[lane.suspect] -= 1
            yield query

    def finished(self, query: Query) -> None:
        lane = self._lane(query)
        self._open[lane] -= 1
        self._running[lane] -= 1
        self._answered[lane] += 1
        self._free_threads[lane.suspect] += 1
        self.open_sound -= not lane.suspect

    def _lane(self, query: Query) -> _Lane:
        return _Lane(query.team, query in self._suspects)

    def _next_lane(self) -> _Lane | None:
        if not (self._free_threads[False] or self._free_threads[True]):
            return None
        return next((lane for lane in self._waiting if self._free_threads[lane.suspect] and self._has_room(lane)), None)

    def _has_room(self, lane: _Lane) -> bool:
        alone = self.open_sound == (0 if lane.suspect else self._open[lane])
        return not lane.team or self._running[lane] < TEAM_QUERIES + alone * self._answered[lane]
