"""One interval of model servers: requests are sent to replicas, an engine runs those, and the record is written."""

import math

import numpy as np

from apportion_loadgen.simulator.world import record
from apportion_loadgen.simulator.world.compiled import compiled, compiled_in_place
from apportion_loadgen.simulator.world.conditions import Conditions
from apportion_loadgen.simulator.world.detailed.draws import uniform
from apportion_loadgen.simulator.world.fleet import Fleet
from apportion_loadgen.simulator.world.messages.group import members_at
from apportion_loadgen.simulator.world.tokens import columns, jumping, stepping
from apportion_loadgen.simulator.world.tokens.latencies import summarise
from apportion_loadgen.simulator.world.tokens.state import NOBODY, Servers
from apportion_models.arrays import Floats


@compiled
def advance(
    conditions: Conditions, fleet: Fleet, servers: Servers, step_by_step: bool, tick: int, rows: Floats
) -> None:
    end = (tick + 1) * conditions.interval_seconds
    for index, app in enumerate(conditions.apps):
        row = rows[tick, index]
        row[record.PLACED], row[record.REPLICAS] = fleet.placed[index], fleet.replicas[index]
        _send(conditions, fleet, servers, index, tick, row)
        servers.samples[:] = 0
        for pod in range(app.max_replicas):
            # A replica that has been removed gets no more requests, and finishes those that it has.
            replica = servers.replicas[index, pod]
            if replica["running"] or replica["first"] != NOBODY:
                if step_by_step:
                    stepping.run_until(servers, index, pod, end, row)
                else:
                    jumping.run_until(servers, index, pod, end, row)
            if replica["running"] or (pod < fleet.placed[index] and fleet.ready_at[index, pod] <= end):
                _read_gauges(servers, index, pod, end, row)
        row[record.FAILED] += row[columns.GIVEN_UP]
        summarise(servers, index, row)


@compiled
def _send(conditions: Conditions, fleet: Fleet, servers: Servers, index: int, tick: int, row: Floats) -> None:
    """A request's moment and its tokens follow from its number, so they are the same under every policy."""
    app, engine, interval = conditions.apps[index], servers.engines[index], conditions.interval_seconds
    sent, table, replicas = servers.sent[index], servers.tables[index], servers.replicas[index]
    before, start, end = int(conditions.arrived[tick, index]), tick * interval, (tick + 1) * interval
    count, drift = int(conditions.arrived[tick + 1, index]) - before, conditions.service_seconds[tick, index]
    drift /= app.service_seconds
    ready_at, members = fleet.ready_at[index, : fleet.placed[index]], np.empty(fleet.placed[index], np.int64)
    for moment in ready_at:
        row[record.READY_PODS] += min(max((end - moment) / interval, 0.0), 1.0)

    # Given their number, Poisson arrivals are exponential spacings that are stretched to fill the interval.
    spans, total = np.empty(count + 1), 0.0
    for request in range(count + 1):
        total -= math.log(uniform(app.stream, 3 * (before + tick + request)))
        spans[request] = total
    ready, until, place, stretch = 0, start, before % len(sent), interval / total
    for request in range(count):
        moment, draw = start + spans[request] * stretch, 3 * (before + tick + request)
        if moment >= until:
            ready, _, until = members_at(ready_at, moment, end, members)
        if not ready:
            row[record.FAILED] += 1
            continue
        drawn = int(uniform(app.stream, draw + 1) * engine["table_rows"])
        prompt, reply = max(min(table[drawn, 0] * drift + 0.5, 1e9), 1.0), table[drawn, 1]
        if int(prompt) + reply > engine["kv_tokens"]:
            row[columns.GIVEN_UP] += 1
            continue
        replica, new = replicas[members[int(uniform(app.stream, draw + 2) * ready)]], sent[place]
        new["arrived_at"], new["prompt"], new["reply"], new["next"] = moment, int(prompt), reply, NOBODY
        if replica["first"] == NOBODY:
            replica["first"] = place
        else:
            sent[replica["last"]]["next"] = place
        replica["last"], place = place, place + 1 if place + 1 < len(sent) else 0


@compiled_in_place
def _read_gauges(servers: Servers, index: int, pod: int, end: float, row: Floats) -> None:
    engine, replica, sent = servers.engines[index], servers.replicas[index, pod], servers.sent[index]
    while replica["first"] != NOBODY and sent[replica["first"]]["arrived_at"] + engine["timeout_seconds"] < end:
        row[columns.GIVEN_UP] += 1
        replica["first"] = sent[replica["first"]]["next"]
    # As in vLLM, a request that arrives during a step is not seen until the next one begins.
    waiting, place = 0, replica["first"]
    while place != NOBODY and sent[place]["arrived_at"] <= replica["clock"]:
        waiting, place = waiting + 1, sent[place]["next"]
    row[columns.ENGINES] += 1
    row[columns.RUNNING] += replica["running"]
    row[columns.WAITING] += waiting
    row[columns.KV_SHARES] += replica["kv_tokens"] / engine["kv_tokens"]
    row[columns.MOST_RUNNING] = max(row[columns.MOST_RUNNING], replica["running"])
    if waiting:
        row[columns.QUEUED_ENGINES] += 1
        row[columns.RUNNING_WHILE_QUEUED] += replica["running"]
