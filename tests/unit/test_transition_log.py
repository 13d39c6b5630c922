import csv
import io
import json
import time
from contextlib import closing
from dataclasses import replace
from itertools import pairwise

import pytest

from apportion_controller.store.log import Store
from apportion_models.domain.problems import Problem
from apportion_models.domain.reasons import Reason
from support.command import apportion
from support.surface.released import assert_released, assert_released_keys
from support.world import Service, World, batch


@pytest.fixture(scope="module")
def rows():
    world = World(Service("shop/web", rate=60, replicas=9), Service("shop/batch", sla=batch(1, 4)))
    world.run(5)
    return world.transitions


@pytest.fixture
def path(tmp_path):
    return tmp_path / "log.db"


@pytest.fixture
def store(path):
    with closing(Store(f"sqlite:///{path}", create=True)) as opened:
        yield opened


def test_a_row_pairs_an_action_with_the_reward_that_followed():
    app = Service("shop/batch", sla=batch(1, 4), replicas=4, startup_seconds=20)
    world = World(app)
    world.run(1.25)
    app.sla = batch(1, 6)
    world.run(1)
    steps = [(row.replicas, row.ready_pods, row.starting_pods, row.action_replicas) for row in world.transitions]
    assert steps == [(4, 4, 0, 4), (4, 4, 0, 6), (6, 4, 2, 6), (6, 6, 0, 6)]
    # Starting pods are paid for, and earn nothing.
    assert [row.reward_per_hour for row in world.transitions] == pytest.approx([3.84, 3.76, 5.76, 5.76])
    assert {(row.policy, row.model, row.interval_seconds) for row in world.transitions} == {("Queueing", "Batch", 15)}


def test_every_break_in_an_apps_rows_is_marked_with_its_cause():
    web = Service("shop/web", rate=30)
    world = World(web)
    world.run(3)
    web.override = {"reading": None, "problem": Problem(Reason.NO_DATA, "")}
    world.run(0.25)
    web.override = {}
    world.run(3)
    world.restart()
    world.run(3)
    world.now += 600
    world.run(3)
    assert [row.boundary for row in world.transitions if row.boundary] == ["restart", "gap", "restart", "gap"]
    for before, row in pairwise(world.transitions):
        assert (row.boundary is None) == (row.time == before.time + before.interval_seconds)


def test_every_export_format_holds_the_same_rows(store, path, rows):
    store.append(rows)
    export = ("export", f"--store=sqlite:///{path}")
    lines = [json.loads(line) for line in apportion(*export, "--format=jsonl").stdout.splitlines()]
    assert json.loads(apportion(*export, "--json").stdout) == {"transitions": lines}
    table = list(csv.DictReader(io.StringIO(apportion(*export).stdout)))
    assert [float(row["rewardPerHour"]) for row in table] == [row.reward_per_hour for row in rows]
    assert list(table[0]) == list(lines[0])
    assert_released("csv export", table[0])
    assert_released_keys("export", {"transitions": lines})
    assert json.loads(table[-1]["histogram"]) == lines[-1]["histogram"]
    assert (lines[0]["time"], lines[0]["boundary"]) == ("1970-01-01T00:01:15.000Z", "restart")


def test_export_filters(store, path, rows):
    store.append([*rows, replace(rows[-1], time=time.time(), pool="other")])

    def exported(*options):
        return json.loads(apportion("export", f"--store=sqlite:///{path}", "--json", *options).stdout)["transitions"]

    assert {row["app"] for row in exported("--app=shop/batch")} == {"batch"}
    assert exported("--app=elsewhere/batch") == []
    assert len(exported("--since=1h")) == len(exported("--pool=other")) == 1
