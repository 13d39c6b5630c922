"""The demo's queue: orders that may wait, on a real RabbitMQ, with workers that start from zero."""

import asyncio
import time
from collections.abc import Sequence

from rich.table import Table
from rich.text import Text

from apportion.commands.demo.plan import NAMESPACE, managed
from apportion.commands.demo.view import pods_bar
from apportion.terminal import table
from apportion_loadgen.messages.publisher import Publisher, SentMessage
from apportion_loadgen.workloads import Json, worker_container, workload
from apportion_models.units import format_duration

APP = "orders"
PENALTY_PER_HOUR = 5
MAX_WORKERS = 8
# They keep three workers busy.
MESSAGES_PER_SECOND, WORK_SECONDS = 6, 0.5
# Orders stop before the demo does, so that the workers can be seen to go back to zero.
ARRIVING_SHARE = 0.8
_BAR_WIDTH = 16


def deadline_seconds(demo_seconds: float) -> int:
    """Longer than the built-in spike, so that the workers can sit most of it out."""
    return max(round(demo_seconds / 2), 30)


def manifests(broker_url: str, demo_seconds: float) -> list[Json]:
    objective = {"latency": f"{deadline_seconds(demo_seconds)}s", "penaltyPerHour": PENALTY_PER_HOUR}
    spec = {"minReplicas": 0, "maxReplicas": MAX_WORKERS, "metrics": {"queue": {"preset": "rabbitmq", "name": APP}}}
    workers = workload(NAMESPACE, APP, 0, worker_container(broker_url, APP))
    return [workers, *managed(APP, {"objective": objective}, spec)]


async def publish(publisher: Publisher, demo_seconds: float) -> None:
    started = time.monotonic()
    for number in range(round(ARRIVING_SHARE * demo_seconds * MESSAGES_PER_SECOND)):
        await asyncio.sleep(started + number / MESSAGES_PER_SECOND - time.monotonic())
        await asyncio.to_thread(publisher.publish, [WORK_SECONDS])


def summary(messages: Sequence[SentMessage], demo_seconds: float, now: float) -> Json:
    return {
        "published": len(messages),
        "finished": sum(message.finished is not None for message in messages),
        "longestWaitSeconds": round(max((message.wait_seconds(now) for message in messages), default=0.0), 1),
        "deadlineSeconds": deadline_seconds(demo_seconds),
    }


def describe(queue: Json) -> str:
    longest, deadline = format_duration(queue["longestWaitSeconds"]), format_duration(queue["deadlineSeconds"])
    return f"{queue['finished']} of {queue['published']} orders finished. The longest wait was {longest} of {deadline}."


def queue_table(messages: Sequence[SentMessage], deployment: Json, demo_seconds: float, now: float) -> Table:
    waits = [message.wait_seconds(now) for message in messages if message.finished is None]
    oldest, deadline = max(waits, default=0.0), deadline_seconds(demo_seconds)
    used = min(round(_BAR_WIDTH * oldest / deadline), _BAR_WIDTH)
    rows = table("Queue", "Deadline used", ">Unfinished", ">Oldest", ">Goal", "Workers")
    rows.add_row(
        APP,
        "█" * used + "·" * (_BAR_WIDTH - used),
        str(len(waits)),
        Text(f"{oldest:.0f}s", style="red" if oldest > deadline else "green"),
        f"{deadline}s",
        pods_bar(deployment),
    )
    return rows
