"""The fast engine. It gives what the reference does, but takes at once all the steps in which no request comes or goes.

A batch begins with the requests that are past their prompts, the next to end last, and their `progress` is the step
with which they end. Then come the others, oldest first, and theirs is the tokens that have been read.
"""

import math

from apportion_loadgen.simulator.world.compiled import compiled_in_place
from apportion_loadgen.simulator.world.tokens import columns
from apportion_loadgen.simulator.world.tokens.state import NOBODY, Servers
from apportion_models.arrays import Floats


@compiled_in_place
def run_until(servers: Servers, index: int, pod: int, end: float, row: Floats) -> None:
    """Take the steps that are over by `end`. It is one function with its state in locals, which is much faster."""
    engine, replica, sent = servers.engines[index], servers.replicas[index, pod], servers.sent[index]
    batch, latencies, gaps = servers.batches[index, pod], servers.latencies, servers.gaps
    clock, first, running, kv_tokens = replica["clock"], replica["first"], replica["running"], replica["kv_tokens"]
    steps, replying, context = replica["steps"], replica["replying"], replica["context_tokens"]
    started, stretches, ended = servers.samples[0], servers.samples[1], servers.samples[2]
    multiple, context_seconds = engine["batch_multiple"], engine["context_seconds"] / 1e3

    while running or first != NOBODY:
        if not running:
            clock = max(clock, sent[first]["arrived_at"])
        # The next moment at which the line could move, if no request ends before it.
        stirs_at = math.inf
        while first != NOBODY:
            request = sent[first]
            if request["arrived_at"] > clock:
                stirs_at = request["arrived_at"]
                break
            tokens = request["prompt"] + request["reply"]
            if request["arrived_at"] + engine["timeout_seconds"] < clock:
                row[columns.GIVEN_UP] += 1
            elif running < engine["max_batch"] and kv_tokens + tokens <= engine["kv_tokens"]:
                place = batch[running]
                place["arrived_at"], place["progress"] = request["arrived_at"], 0
                place["prompt"], place["reply"] = request["prompt"], request["reply"]
                running, kv_tokens = running + 1, kv_tokens + tokens
            else:
                stirs_at = request["arrived_at"] + engine["timeout_seconds"]
                break
            first = request["next"]
        if not running:
            continue

        padded = running if multiple == 1 else (running + multiple - 1) // multiple * multiple
        seconds = engine["step_seconds"] + engine["request_seconds"] * padded + context_seconds * context
        jump, read, pairs, reading = 1, 0, 0.0, replying
        while reading < running and read < engine["max_step_tokens"]:
            request = batch[reading]
            chunk = min(request["prompt"] - request["progress"], engine["max_step_tokens"] - read)
            read, pairs, reading = read + chunk, pairs + chunk * (request["progress"] + chunk / 2), reading + 1
        if read:
            seconds += engine["prompt_token_seconds"] * read + engine["token_pair_seconds"] * 1e-6 * pairs
        else:
            # Each step is this much longer than the last. Reckoning with the longest can only make the jump too short.
            growth, jump = context_seconds * replying, batch[replying - 1]["progress"] - steps
            longest = seconds + growth * jump
            jump = max(min(jump, int(min(stirs_at - clock + longest * (1 - 1e-9), end - clock) / longest)), 1)
            seconds += growth * (jump - 1) / 2
        if clock + jump * seconds > end:
            break

        clock, steps, context = clock + jump * seconds, steps + jump, context + jump * replying
        if replying:
            latencies[columns.BETWEEN_TOKENS, stretches], gaps[stretches] = seconds, jump * replying
            stretches += 1
        while read:
            request = batch[replying]
            arrived_at, prompt, reply = request["arrived_at"], request["prompt"], request["reply"]
            if read < prompt - request["progress"]:
                request["progress"] += read
                break
            read -= prompt - request["progress"]
            latencies[columns.FIRST_TOKEN, started] = clock - arrived_at
            row[columns.PROMPT_TOKENS] += prompt
            at, last_step = replying, steps + reply - 1
            while at and batch[at - 1]["progress"] < last_step:
                batch[at] = batch[at - 1]
                at -= 1
            place = batch[at]
            place["arrived_at"], place["prompt"], place["reply"], place["progress"] = (
                arrived_at,
                prompt,
                reply,
                last_step,
            )
            started, replying, context = started + 1, replying + 1, context + prompt + 1
        while replying and batch[replying - 1]["progress"] == steps:
            request = batch[replying - 1]
            tokens = request["prompt"] + request["reply"]
            latencies[columns.WHOLE_REQUEST, ended] = clock - request["arrived_at"]
            for at in range(replying, running):
                batch[at - 1] = batch[at]
            ended, replying, running = ended + 1, replying - 1, running - 1
            kv_tokens, context = kv_tokens - tokens, context - tokens

    replica["clock"], replica["first"], replica["running"], replica["kv_tokens"] = clock, first, running, kv_tokens
    replica["steps"], replica["replying"], replica["context_tokens"] = steps, replying, context
    servers.samples[0], servers.samples[1], servers.samples[2] = started, stretches, ended
