"""The block of docs/report.md that needs no cluster."""

import csv
from contextlib import closing
from datetime import UTC, datetime

import pytest

from apportion_controller.store.log import Store
from apportion_models.accounting.totals import Totals
from support.manual import Shell, blocks_under

pytestmark = pytest.mark.slow

COVERS = blocks_under("report.md", "Bill each team")


def test_a_month_is_billed_by_the_readers_own_calendar(tmp_path):
    shell = Shell(tmp_path)
    shell.env["APPORTION_STORE"] = f"sqlite:///{tmp_path}/log.db"
    # London is an hour ahead by then, so the second of these hours is in April.
    starts = [datetime(2026, 3, 31, hour, tzinfo=UTC).timestamp() for hour in (22, 23)]
    with closing(Store(shell.env["APPORTION_STORE"], create=True)) as store:
        store.append(
            [], [Totals(start, start + 3600, "pool", "shop", "web", True, 3600, 7200, 2.5) for start in starts]
        )
    shell.run("report.md", "Bill each team")
    (row,) = csv.DictReader((tmp_path / "march.csv").read_text().splitlines())
    assert (row["name"], row["replicaHours"], row["cost"]) == ("shop", "2.0", "2.5")
    assert shell.ran == COVERS
