"""What the policies have learned: one row for each app, which each save replaces."""

from collections.abc import Callable, Container, Sequence
from typing import NamedTuple

import sqlalchemy as sa

from apportion_controller.store.database import Database
from apportion_controller.store.schema import LARGE_ROWS_AT_ONCE, learning
from apportion_models.domain.learning_codec import Encoded


class SavedApp(NamedTuple):
    key: str
    """namespace/name"""
    identity: str
    encoded: Encoded


class LearningTable:
    """Writes, reads and prunes the store's table of what has been learned."""

    def __init__(self, database: Database) -> None:
        self._database = database

    def write(self, pool: str, apps: Sequence[SavedApp], now: float, in_office: Callable[[], bool]) -> bool:
        """Write nothing and return False, unless `in_office` holds.

        It is asked under a lock that lasts until the commit. However long a leader stalls after its answer, its
        successor's rows are therefore written later, and no clocks need agree.
        """
        rows = [
            {"time": now, "pool": pool, "app_key": app.key, "identity": app.identity, **app.encoded._asdict()}
            for app in apps
        ]
        with self._database.transaction(lock=f"learning/{pool}") as connection:
            if not in_office():
                return False
            connection.execute(learning.delete().where(learning.c.app_key.in_([app.key for app in apps])))
            connection.execute(learning.insert(), rows)
        return True

    def page(self, pool: str, after_id: int = 0) -> dict[int, SavedApp]:
        """The pool's next few rows, by id. One long read would make SQLite's WAL grow."""
        columns = learning.c["id", "app_key", "identity", "format_version", "checksum", "data"]
        query = sa.select(*columns).where(learning.c.pool == pool, learning.c.id > after_id)
        with self._database.transaction(writes=False) as connection:
            rows = connection.execute(query.order_by(learning.c.id).limit(LARGE_ROWS_AT_ONCE))
            return {row_id: SavedApp(key, identity, Encoded(*encoded)) for row_id, key, identity, *encoded in rows}

    def prune(self, *, before: float, keep: Container[str]) -> None:
        """Delete the rows that were last written before this time, but for those of the apps in `keep`."""
        old = learning.c.time < before
        with self._database.transaction(writes=False) as connection:
            keys = [key for key in connection.scalars(sa.select(learning.c.app_key).where(old)) if key not in keep]
        for start in range(0, len(keys), LARGE_ROWS_AT_ONCE):
            batch = keys[start : start + LARGE_ROWS_AT_ONCE]
            with self._database.transaction() as connection:
                connection.execute(learning.delete().where(old, learning.c.app_key.in_(batch)))
