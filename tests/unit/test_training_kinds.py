"""What the trainer makes of the logs of queues and demand."""

from dataclasses import replace

import numpy as np

from apportion_models.training.logs import Subject, read_log
from apportion_models.training.shared_pool import LoggedCounts, SharedPool
from apportion_models.training.trainer import Options, train_pool
from support.queues import Workers
from support.world import Service, World


def logged():
    world = World(Service("shop/web", rate=10), Workers("shop/orders", rate=4, replicas=5))
    world.run(4)
    orders, web = (decision.app for decision in world.outcome.decisions)
    rows = {app.key: [row for row in world.transitions if row.app == app.name] for app in (orders, web)}
    return world, orders, web, rows


def subject(world, app):
    return Subject(app.key, app.spec, app.objectives, world.decider.timing)


def test_rows_from_when_an_app_was_a_queue_are_not_taken_for_requests():
    world, orders, web, rows = logged()
    assert all(row.kind == "Queue" and row.requests_per_second > 0 for row in rows[orders.key])
    changed = rows[orders.key][:5] + rows[web.key][5:]
    assert read_log(subject(world, web), changed).time.tolist() == [row.time for row in rows[web.key][5:]]
    older = [replace(row, kind=None) for row in rows[web.key]]
    assert len(read_log(subject(world, web), older)) == len(older) > 5


def test_a_queue_gets_no_model_and_holds_what_its_log_shows():
    world, orders, web, rows = logged()
    pool = SharedPool(world.pool, world.pool.capacity, [orders, web], rows.__getitem__)
    (refusal,) = train_pool([read_log(subject(world, orders), rows[orders.key])], Options(), pool=pool)
    assert "learns a worker's rate" in refusal.message
    time, held = np.array([(row.time, row.action_replicas) for row in rows[orders.key]]).T
    market = pool.market({web.key: LoggedCounts.of(time, 0 * held)}, time, np.ones((len(time), 1), dtype=bool))
    assert held.any()
    assert market.room[:, 0].tolist() == (100_000 - 1000 * held).tolist()
