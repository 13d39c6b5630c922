"""The hourly totals, which reports read and which outlive the transitions."""

import json
import math
import time
from collections.abc import Iterator, Sequence
from dataclasses import fields
from typing import Any

import sqlalchemy as sa
from pydantic import FiniteFloat, TypeAdapter
from sqlalchemy.dialects import postgresql, sqlite

from apportion_controller.store.database import PRUNE_PAUSE_SECONDS, ROWS_AT_ONCE, Database
from apportion_controller.store.engines import StoreError
from apportion_controller.store.older_totals import totals_of_transitions
from apportion_controller.store.schema import hourly_totals, transitions
from apportion_models.accounting.totals import HOUR_SECONDS, Totals, hour_of

# A year, with time to report on it afterwards.
KEPT_SECONDS = 400 * 86_400
_FIELDS = [field.name for field in fields(Totals)]
_IDENTITY = ("time", "pool", "namespace", "app")
_SUMMED = _FIELDS[_FIELDS.index("seconds") : _FIELDS.index("held")]
_AMOUNTS = TypeAdapter(dict[str, FiniteFloat])


class TotalsTable:
    """The totals cover all time from their oldest row on. For any time before that, the transitions are added up."""

    def __init__(self, database: Database) -> None:
        self._database = database

    def read(self, start: float, end: float) -> Iterator[Totals]:
        """Those that begin in this period, whose `start` is a full hour."""
        with self._database.transaction(writes=False) as connection:
            oldest = _oldest(connection)
            until = min(oldest, end)
            while hour := _last_hour_of_transitions(connection, start, until):
                yield from totals_of_transitions(connection, *hour)
                until = hour[0]
            if oldest < end:
                column = hourly_totals.c
                query = sa.select(*column[*_FIELDS]).where(column.time >= max(start, oldest), column.time < end)
                with connection.execute(query.execution_options(yield_per=ROWS_AT_ONCE)) as rows:
                    yield from map(_from_row, rows)

    def in_shadow(self, start: float, end: float) -> Iterator[Totals]:
        """Each app's time in Shadow mode, added up for each hour of the week. `time` is that of the first such hour."""
        column = hourly_totals.c
        with self._database.transaction(writes=False) as connection:
            if _oldest(connection) >= end:
                return
            hour = column.time / HOUR_SECONDS
            whole_hour = sa.cast(sa.func.floor(hour) if self._database.shared else hour, sa.Integer)
            query = sa.select(
                *(sa.func.min(column.time), sa.func.max(column.end), *column["pool", "namespace", "app", "active"]),
                *(sa.func.sum(column[name]) for name in _SUMMED),
            )
            query = query.where(column.time >= start, column.time < end, ~column.active)
            query = query.group_by(*column["pool", "namespace", "app", "active"], whole_hour % (7 * 24))
            with connection.execute(query.execution_options(yield_per=ROWS_AT_ONCE)) as rows:
                yield from (Totals(*row) for row in rows)

    def add_older_transitions(self) -> None:
        """The newest first and an hour at a time, so that no writer waits long and it can be cut off at any point."""
        while True:
            with self._database.transaction(lock="older totals") as connection:
                if not (hour := _last_hour_of_transitions(connection, 0, _oldest(connection))):
                    return
                write_totals(connection, totals_of_transitions(connection, *hour))
            time.sleep(PRUNE_PAUSE_SECONDS)

    def prune(self, *, before: float) -> None:
        self._database.prune(hourly_totals, before)


def write_totals(connection: sa.Connection, totals: Sequence[Totals]) -> None:
    """A row holds its whole totals and not an increase, so a write whose outcome is unknown can be repeated."""
    insert = (postgresql if connection.dialect.name == "postgresql" else sqlite).insert(hourly_totals)
    changes = {name: insert.excluded[name] for name in _FIELDS if name not in _IDENTITY}
    insert = insert.on_conflict_do_update(index_elements=_IDENTITY, set_=changes)
    connection.execute(insert, [_to_row(own) for own in totals])


def _oldest(connection: sa.Connection) -> float:
    if not sa.inspect(connection).has_table(hourly_totals.name):
        return math.inf
    oldest: float | None = connection.scalar(sa.select(sa.func.min(hourly_totals.c.time)))
    return math.inf if oldest is None else oldest


def _last_hour_of_transitions(connection: sa.Connection, start: float, end: float) -> tuple[float, float] | None:
    """The last hour of this period that has any, cut off at the period's end."""
    column = transitions.c.time
    newest = connection.scalar(sa.select(sa.func.max(column)).where(column >= start, column < end))
    return None if newest is None else (hour_of(newest), min(hour_of(newest) + HOUR_SECONDS, end))


def _to_row(totals: Totals) -> dict[str, Any]:
    row = {name: getattr(totals, name) for name in _FIELDS}
    for name in ("held", "lost_to"):
        row[name] = json.dumps({key: round(amount, 3) for key, amount in row[name].items()}, separators=(",", ":"))
    return row


def _from_row(row: Sequence[Any]) -> Totals:
    totals = Totals(*row[:-2])
    try:
        totals.held, totals.lost_to = map(_AMOUNTS.validate_json, row[-2:])
    except ValueError:  # SQLite keeps no checksums of what is in a row.
        raise StoreError(f"The store is damaged: the totals of {totals.key} cannot be read.") from None
    return totals
