"""The reference engine, which takes every step of a replica and visits every request in it.

A batch is in order of admission, and a request's `progress` is its tokens so far, read and generated.
"""

import math
from typing import Any

from apportion_loadgen.simulator.world.compiled import compiled_in_place
from apportion_loadgen.simulator.world.tokens import columns
from apportion_loadgen.simulator.world.tokens.state import NOBODY, Servers
from apportion_models.arrays import Floats


@compiled_in_place
def run_until(servers: Servers, index: int, pod: int, end: float, row: Floats) -> None:
    """Take the steps that are over by `end`."""
    engine, replica, sent = servers.engines[index], servers.replicas[index, pod], servers.sent[index]
    batch = servers.batches[index, pod]
    while replica["running"] or replica["first"] != NOBODY:
        if not replica["running"]:
            replica["clock"] = max(replica["clock"], sent[replica["first"]]["arrived_at"])
        _admit(engine, replica, sent, batch, row)
        if replica["running"]:
            seconds = _step_seconds(engine, batch[: replica["running"]])
            if replica["clock"] + seconds > end:
                return
            replica["clock"] += seconds
            _end_step(servers, engine, replica, batch, seconds, row)


@compiled_in_place
def _admit(engine: Any, replica: Any, sent: Any, batch: Any, row: Floats) -> None:
    while replica["first"] != NOBODY and sent[replica["first"]]["arrived_at"] <= replica["clock"]:
        request = sent[replica["first"]]
        tokens = request["prompt"] + request["reply"]
        if request["arrived_at"] + engine["timeout_seconds"] < replica["clock"]:
            row[columns.GIVEN_UP] += 1
        elif replica["running"] < engine["max_batch"] and replica["kv_tokens"] + tokens <= engine["kv_tokens"]:
            place = batch[replica["running"]]
            place["arrived_at"], place["progress"] = request["arrived_at"], 0
            place["prompt"], place["reply"] = request["prompt"], request["reply"]
            replica["running"] += 1
            replica["kv_tokens"] += tokens
        else:
            return
        replica["first"] = request["next"]


@compiled_in_place
def _step_seconds(engine: Any, batch: Any) -> float:
    read, context, pairs = 0, 0, 0.0
    for request in batch:
        if request["progress"] < request["prompt"]:
            chunk = min(request["prompt"] - request["progress"], engine["max_step_tokens"] - read)
            read += chunk
            pairs += chunk * (request["progress"] + chunk / 2)
        else:
            context += request["progress"]
    padded = math.ceil(len(batch) / engine["batch_multiple"]) * engine["batch_multiple"]
    linear = engine["step_seconds"] + engine["request_seconds"] * padded + engine["prompt_token_seconds"] * read
    return float(linear + engine["context_seconds"] * context / 1e3 + engine["token_pair_seconds"] * pairs / 1e6)


@compiled_in_place
def _end_step(servers: Servers, engine: Any, replica: Any, batch: Any, seconds: float, row: Floats) -> None:
    read = kept = gaps = 0
    for request in batch[: replica["running"]]:
        if request["progress"] < request["prompt"]:
            chunk = min(request["prompt"] - request["progress"], engine["max_step_tokens"] - read)
            read += chunk
            request["progress"] += chunk
            if request["progress"] == request["prompt"]:
                request["progress"] += 1
                row[columns.PROMPT_TOKENS] += request["prompt"]
                _note(servers, columns.FIRST_TOKEN, replica["clock"] - request["arrived_at"])
        else:
            request["progress"] += 1
            gaps += 1
        if request["progress"] == request["prompt"] + request["reply"]:
            replica["kv_tokens"] -= request["progress"]
            _note(servers, columns.WHOLE_REQUEST, replica["clock"] - request["arrived_at"])
        else:
            batch[kept] = request
            kept += 1
    replica["running"] = kept
    if gaps:
        servers.gaps[servers.samples[columns.BETWEEN_TOKENS]] = gaps
        _note(servers, columns.BETWEEN_TOKENS, seconds)


@compiled_in_place
def _note(servers: Servers, signal: int, seconds: float) -> None:
    servers.latencies[signal, servers.samples[signal]] = seconds
    servers.samples[signal] += 1
