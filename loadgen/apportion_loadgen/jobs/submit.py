"""Create a stream's Jobs in a cluster, each at its time."""

import asyncio
from collections.abc import Callable

from apportion_loadgen.jobs.stream import Stream
from apportion_loadgen.workloads import Json

# From a Job's number, class and seconds of work to its manifest.
Manifest = Callable[[int, int, float], Json]


async def submit(stream: Stream, manifest: Manifest, create: Callable[[Json], object]) -> None:
    clock = asyncio.get_running_loop().time
    started = clock()
    jobs = zip(stream.times_seconds.tolist(), stream.classes.tolist(), stream.work_seconds.tolist(), strict=True)
    for number, (due, kind, work_seconds) in enumerate(jobs):
        await asyncio.sleep(started + due - clock())
        await asyncio.to_thread(create, manifest(number, kind, work_seconds))
