"""How fast Jobs run side by side. No router knows any of this."""

import numpy as np

from apportion_loadgen.simulator.world.compiled import compiled
from apportion_models.arrays import Floats

# The columns of a site's table of Jobs. The last two each begin one column for every resource.
NUMBER, ARRIVED, STARTS, WORK_LEFT, MIX, DEMAND, COLUMNS = 0, 1, 2, 3, 4, 8, 12
MEMORY = 1


@compiled
def advance_site(
    jobs: Floats, background: Floats, slots: float, speeds: Floats, now: float, seconds: float, load: Floats
) -> int:
    """Share the site for one step, and fill in its `load`. A Job that ends gets minus its end time as WORK_LEFT."""
    load[:] = background
    for job in jobs:
        if job[WORK_LEFT] > 0:
            part = min(max((now + seconds - job[STARTS]) / seconds, 0.0), 1.0)
            for resource in range(4):
                load[resource] += part * job[DEMAND + resource] / slots
    slowdowns = ((1 + load**4) ** 0.25 + 0.15 * np.minimum(load, 1.0)) / speeds
    paging = 1 + 0.6 * min(max((load[MEMORY] - 0.85) / 0.35, 0.0), 1.0)
    unfinished = 0
    for job in jobs:
        running_seconds = min(now + seconds - job[STARTS], seconds)
        if job[WORK_LEFT] > 0 and running_seconds > 0:
            stretch = 0.0
            for resource in range(4):
                stretch += paging * job[MIX + resource] * slowdowns[resource]
            spare_seconds = running_seconds - job[WORK_LEFT] * stretch
            job[WORK_LEFT] = -spare_seconds / stretch if spare_seconds < 0 else spare_seconds - now - seconds
        unfinished += job[WORK_LEFT] > 0
    return unfinished


@compiled
def advance_sites(
    jobs: Floats,
    counts: Floats,
    background: Floats,
    slots: Floats,
    speeds: Floats,
    now: float,
    seconds: float,
    loads: Floats,
) -> Floats:
    """`jobs` is [site, place, column]. Returns the number and end time of each Job that ended, and removes it."""
    ended = np.empty((int(counts.sum()), 2))
    found = 0
    for site in range(len(slots)):
        count = int(counts[site])
        advance_site(jobs[site, :count], background[site], slots[site], speeds[site], now, seconds, loads[site])
        for place in range(count - 1, -1, -1):
            if jobs[site, place, WORK_LEFT] <= 0:
                ended[found, 0], ended[found, 1] = jobs[site, place, NUMBER], -jobs[site, place, WORK_LEFT]
                found, count = found + 1, count - 1
                jobs[site, place] = jobs[site, count]
        counts[site] = count
    return ended[:found]


@compiled
def foreseen_log_times(
    jobs: Floats, background: Floats, slots: float, speeds: Floats, step: int, seconds: float
) -> float:
    """The sum of the Jobs' log completion times, were no other to arrive. `background` is [step, resource]."""
    jobs, load = jobs.copy(), np.empty(4)
    while advance_site(jobs, background[step % len(background)], slots, speeds, step * seconds, seconds, load):
        step += 1
    return float(np.log(-jobs[:, WORK_LEFT] - jobs[:, ARRIVED]).sum())
