"""One pod, event by event: workers that share its cores, a first-come queue before them, and a limit on both."""

from typing import NamedTuple

import numpy as np

from apportion_loadgen.simulator.world.compiled import compiled
from apportion_models.arrays import Floats

# Columns of a request.
ARRIVAL, SIZE, ATTEMPT = range(3)
# A pod's state. All requests in service advance alike, so one PROGRESS says when each of them is done.
NOW, PROGRESS, SERVING, WAITING, HEAD, STATE_COLUMNS = range(6)
_DONE_AT, _SINCE = range(2)


class DetailedPod(NamedTuple):
    """What each pod of an app can take."""

    workers: int
    cores: float
    """How many requests can run at full speed. More than that share it equally."""
    room: int
    """How many may wait. Any more are refused."""
    timeout_seconds: float


@compiled
def run_pod(
    pod: DetailedPod,
    state: Floats,
    serving: Floats,
    waiting: Floats,
    requests: Floats,
    end: float,
    service_seconds: float,
    latencies: Floats,
    failures: Floats,
) -> tuple[int, float]:
    """Runs until `end`. Fills `latencies` and adds to `failures` by attempt; returns the served and busy core-seconds.

    `serving` is a heap and `waiting` is a ring.
    """
    now, progress = state[NOW], state[PROGRESS]
    busy, queued, head = int(state[SERVING]), int(state[WAITING]), int(state[HEAD])
    arrived, served, used = 0, 0, 0.0
    while True:
        moment, finishes = requests[arrived, ARRIVAL] if arrived < len(requests) else end, False
        if busy:
            seconds_per_size = service_seconds * max(1.0, busy / pod.cores)
            done = now + (serving[0, _DONE_AT] - progress) * seconds_per_size
            if done <= moment:
                moment, finishes = done, True
            progress += (moment - now) / seconds_per_size
            used += (moment - now) * min(busy, pod.cores)
        now = moment
        while queued and waiting[head, ARRIVAL] + pod.timeout_seconds < now:
            failures[int(waiting[head, ATTEMPT])] += 1
            head, queued = (head + 1) % pod.room, queued - 1

        if finishes:
            latencies[served] = now - serving[0, _SINCE]
            served, busy = served + 1, busy - 1
            _sink(serving, busy)
            if queued:
                _rise(serving, busy, progress + waiting[head, SIZE], waiting[head, ARRIVAL])
                head, queued, busy = head + 1 if head + 1 < pod.room else 0, queued - 1, busy + 1
            continue
        if arrived == len(requests):
            break
        if busy < pod.workers:
            _rise(serving, busy, progress + requests[arrived, SIZE], now)
            busy, head = busy + 1, 0
        elif queued < pod.room:
            place = head + queued if head + queued < pod.room else head + queued - pod.room
            for column in range(3):
                waiting[place, column] = requests[arrived, column]
            queued += 1
        else:
            failures[int(requests[arrived, ATTEMPT])] += 1
        arrived += 1
    state[NOW], state[PROGRESS], state[SERVING], state[WAITING], state[HEAD] = now, progress, busy, queued, head
    return served, used


@compiled
def _rise(heap: Floats, place: int, done_at: float, since: float) -> None:
    """Add to a heap that has `place` entries."""
    while place and heap[(place - 1) >> 1, _DONE_AT] > done_at:
        parent = (place - 1) >> 1
        heap[place, _DONE_AT], heap[place, _SINCE] = heap[parent, _DONE_AT], heap[parent, _SINCE]
        place = parent
    heap[place, _DONE_AT], heap[place, _SINCE] = done_at, since


@compiled
def _sink(heap: Floats, left: int) -> None:
    """Drop a heap's first entry, which leaves `left`."""
    done_at, since, place, child = heap[left, _DONE_AT], heap[left, _SINCE], 0, 1
    while child < left:
        child += child + 1 < left and heap[child + 1, _DONE_AT] < heap[child, _DONE_AT]
        if heap[child, _DONE_AT] >= done_at:
            break
        heap[place, _DONE_AT], heap[place, _SINCE] = heap[child, _DONE_AT], heap[child, _SINCE]
        place, child = child, 2 * child + 1
    heap[place, _DONE_AT], heap[place, _SINCE] = done_at, since


@compiled
def steady_run(
    pod: DetailedPod, service_seconds: float, unit_requests: Floats, utilisation: float, stretches: int
) -> tuple[Floats, Floats]:
    """A pod under an even load. Returns the latencies in order of their end, and [stretch, (served, failed)].

    `unit_requests` arrive once a second on average. A first stretch, which is not counted, fills the pod.
    """
    requests, length = unit_requests.copy(), len(unit_requests) // (stretches + 1)
    requests[:, ARRIVAL] *= service_seconds / (pod.cores * utilisation)
    state, serving, waiting = np.zeros(STATE_COLUMNS), np.empty((pod.workers, 2)), np.empty((pod.room, 3))
    latencies, counts, total = np.empty(len(requests) + pod.workers + pod.room), np.zeros((stretches + 1, 2)), 0
    if utilisation > 1:
        # An overloaded pod ends up full, but may take longer than the whole run to get there.
        capacity = pod.cores / service_seconds
        queued = int(min(pod.room, utilisation * capacity * pod.timeout_seconds))
        for worker in range(pod.workers):
            _rise(serving, worker, requests[-1 - worker, SIZE], 0.0)
        waiting[:queued] = requests[len(requests) - queued :]
        waiting[:queued, ARRIVAL] = np.linspace(-min(pod.timeout_seconds, pod.room / capacity), 0, queued)
        state[SERVING], state[WAITING] = pod.workers, queued
    for stretch in range(stretches + 1):
        part = requests[stretch * length : (stretch + 1) * length]
        failures = counts[stretch, 1:]
        served, _ = run_pod(
            pod, state, serving, waiting, part, part[-1, ARRIVAL], service_seconds, latencies[total:], failures
        )
        counts[stretch, 0], total = served, total + served if stretch else 0
    return latencies[:total], counts[1:]


def unit_requests(random: np.random.Generator, sizes: Floats, count: int) -> Floats:
    """Poisson arrivals at one a second, whose rate and mix of sizes are exact over the whole."""
    spread = sizes[((np.arange(count) + 0.5) * len(sizes) / count).astype(int)]
    arrivals = np.sort(random.uniform(0, count, count))
    return np.column_stack([arrivals, random.permutation(spread / spread.mean()), np.zeros(count)])
