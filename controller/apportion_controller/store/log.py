"""The store: append, read and prune transitions, routed Jobs and what has been learned."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import fields
from typing import Any

from apportion_controller.store import schema
from apportion_controller.store.database import Database
from apportion_controller.store.jobs import JobLog
from apportion_controller.store.learning import LearningTable
from apportion_models.domain.histogram import Histogram
from apportion_models.scaling.transitions import Transition

_FIELDS = [field.name for field in fields(Transition)]


class Store:
    """The way to the database for both the operator and the commands."""

    def __init__(
        self, url: str, *, create: bool, copy: bool = False, patient: bool = False, max_bytes: int | None = None
    ) -> None:
        self._database = Database(url, create=create, copy=copy, patient=patient, max_bytes=max_bytes)
        self.shared = self._database.shared
        self.jobs = JobLog(self._database)
        self.learning = LearningTable(self._database)

    @property
    def damage(self) -> str:
        """What is known to be wrong with the file, and what to do about it. It never waits for the store."""
        return self._database.damage

    def close(self) -> None:
        self._database.close()

    def append(self, rows: Sequence[Transition]) -> None:
        with self._database.transaction() as connection:
            connection.execute(schema.transitions.insert(), [_to_row(row) for row in rows])

    def read(
        self, *, pool: str | None = None, namespace: str | None = None, app: str | None = None, since: float = 0
    ) -> Iterator[Transition]:
        """In order of time."""
        wanted = {"pool": pool, "namespace": namespace, "app": app}
        return self._database.rows(schema.transitions, _FIELDS, _from_row, since, **wanted)

    def prune(self, *, before: float) -> None:
        for table in (schema.transitions, schema.jobs):
            self._database.prune(table, before)


def _to_row(transition: Transition) -> dict[str, Any]:
    row = {name: getattr(transition, name) for name in _FIELDS}
    if histogram := transition.histogram:
        pairs = [[edge, round(share, 6)] for edge, share in zip(histogram.edges_seconds, histogram.shares, strict=True)]
        row["histogram"] = json.dumps(pairs, separators=(",", ":"))
    return row


def _from_row(row: dict[str, Any]) -> Transition:
    if row["histogram"] is not None:
        pairs = json.loads(row["histogram"])
        edges, shares = (tuple(pair[side] for pair in pairs) for side in (0, 1))
        row["histogram"] = Histogram(edges, shares, row["mean_latency_seconds"])
    return Transition(**row)
