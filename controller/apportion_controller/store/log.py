"""The store: append, read and prune transitions, hourly totals, routed Jobs and what has been learned."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import fields
from typing import Any

from apportion_controller.store import schema
from apportion_controller.store.database import Database
from apportion_controller.store.jobs import JobLog
from apportion_controller.store.learning import LearningTable
from apportion_controller.store.totals import TotalsTable, write_totals
from apportion_models.accounting.totals import Totals
from apportion_models.domain.histogram import Histogram
from apportion_models.domain.observation import Figures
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
        self.totals = TotalsTable(self._database)
        self.learning = LearningTable(self._database)

    @property
    def damage(self) -> str:
        """What is known to be wrong with the file, and what to do about it. It never waits for the store."""
        return self._database.damage

    def close(self) -> None:
        self._database.close()

    def append(self, rows: Sequence[Transition], totals: Sequence[Totals] = ()) -> None:
        """In one transaction, since a transition that came before its totals would be added up once more."""
        with self._database.transaction() as connection:
            if rows:
                connection.execute(schema.transitions.insert(), [_to_row(row) for row in rows])
            if totals:
                write_totals(connection, totals)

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
        row["histogram"] = json.dumps(_pairs(histogram), separators=(",", ":"))
    if transition.figures is not None:
        row["figures"] = json.dumps(plain_figures(transition.figures), separators=(",", ":"))
    return row


def _from_row(row: dict[str, Any]) -> Transition:
    if row["histogram"] is not None:
        row["histogram"] = _histogram(json.loads(row["histogram"]), row["mean_latency_seconds"])
    if row.get("figures") is not None:
        row["figures"] = {
            name: _histogram(value["buckets"], value["mean"]) if isinstance(value, dict) else float(value)
            for name, value in dict(json.loads(row["figures"])).items()
        }
    return Transition(**row)


def plain_figures(figures: Figures) -> dict[str, Any]:
    """As JSON can hold them."""
    return {
        name: {"mean": value.mean_seconds, "buckets": _pairs(value)} if isinstance(value, Histogram) else value
        for name, value in figures.items()
    }


def _pairs(histogram: Histogram) -> list[list[float]]:
    return [[edge, round(share, 6)] for edge, share in zip(histogram.edges_seconds, histogram.shares, strict=True)]


def _histogram(pairs: list[list[float]], mean_seconds: float) -> Histogram:
    edges, shares = (tuple(pair[side] for pair in pairs) for side in (0, 1))
    return Histogram(edges, shares, mean_seconds)
