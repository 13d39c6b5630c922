"""A queue and its workers for `World`, simulated message by message."""

import math
from collections import deque
from dataclasses import dataclass, field, replace

import numpy as np

from apportion_models.kinds.queue.reading import QueueReading
from support.world import Service, sla


def deadline(latency="5m", penalty=5):
    return sla(objective={"latency": latency, "penaltyPerHour": penalty})


@dataclass
class Workers(Service):
    """By default a worker finishes one message a second. `shows` names what its broker shows beside the backlog."""

    replicas: int = 0
    sla: object = field(default_factory=deadline)
    workers: int = 2
    service_seconds: float = 2.0
    shows: tuple = ("in_flight", "published_per_second", "completions_per_second", "wait_seconds")
    partitions: int = 0
    hot_share: float = 0.0
    """So many of the messages go to the first partition."""
    stuck: frozenset = frozenset()
    """Partitions from which no message is taken. A queue without partitions has the one numbered 0."""
    most_per_second: float = math.inf
    """A dependency allows no more, however many workers call it."""
    prefetches_all: bool = False
    late_ticks: int = 0
    """Its figures are this old, and change only this often, as CloudWatch's do."""

    def __post_init__(self):
        super().__post_init__()
        self.spec = {"minReplicas": 0, "metrics": {"queue": {"backlog": "b"}}} | self.spec
        self.lines = [deque() for _ in range(self.partitions or 1)]
        self.ends, self.waits, self.past = [], [], []
        self.now, self.unannounced = 0.0, 0

    def burst(self, messages):
        for number in range(messages):
            self.lines[number % len(self.lines)].append(self.now)
        self.unannounced += messages

    def scale(self, replicas, now):
        super().scale(replicas, now)
        for pod in self.pods:
            if pod.gone_at < math.inf:
                pod.gone_at = max(pod.gone_at, *pod.free_at)

    def serve(self, start, seconds, random):
        self.now = end = start + seconds
        self.pods = [pod for pod in self.pods if pod.gone_at > end]
        arrivals = np.sort(random.uniform(start, end, random.poisson(self.rate * seconds)))
        for arrival in arrivals:
            self.lines[0 if random.random() < self.hot_share else random.integers(len(self.lines))].append(arrival)
        ready = [pod for pod in self.pods if pod.ready_at < end and pod.gone_at == math.inf]
        task_seconds = max(self.service_seconds, len(ready) * self.workers / self.most_per_second)
        lines = [None if number in self.stuck else line for number, line in enumerate(self.lines)]
        teams = (
            [([pod], lines[n :: len(ready)]) for n, pod in enumerate(ready)] if self.partitions else [(ready, lines)]
        )
        for pods, own in teams:
            while pods and (line := min(filter(None, own), key=lambda line: line[0], default=None)):
                pod = min(pods, key=lambda pod: max(min(pod.free_at), pod.ready_at))
                if (begins := max(min(pod.free_at), pod.ready_at, line[0], start)) >= end:
                    break
                line.popleft()
                self.ends.append(begins + task_seconds * random.lognormal(-0.125, 0.5))
                pod.free_at[pod.free_at.index(min(pod.free_at))] = self.ends[-1]
        held = [finish for finish in self.ends if finish > end]
        self.window.append((len(arrivals) + self.unannounced, len(self.ends) - len(held)))
        self.ends, self.unannounced = held, 0
        self.waits.append(max((end - line[0] for line in self.lines if line), default=0.0))

    @property
    def backlog(self):
        return sum(map(len, self.lines))

    def reading(self, ticks, interval):
        self.past.append(self._figures(ticks, interval))
        taken = max(len(self.past) // self.late_ticks * self.late_ticks - self.late_ticks, 1) if self.late_ticks else 0
        return replace(self.past[taken - 1], delay_seconds=(len(self.past) - taken) * interval if taken else 0.0)

    def _figures(self, ticks, interval):
        while len(self.window) > ticks:
            self.window.popleft()
        published, completed = np.mean(self.window, axis=0) / interval
        backlog, in_flight = self.backlog, len(self.ends)
        if self.prefetches_all and any(pod.ready_at < self.now for pod in self.pods):
            backlog, in_flight = 0, backlog + in_flight
        figures = {
            "in_flight": in_flight,
            "published_per_second": float(published),
            "completions_per_second": float(completed),
            "wait_seconds": self.waits[-1] if backlog else 0.0,
        }
        shown = {name: figures[name] for name in self.shows}
        if self.partitions:
            worst = max(map(len, self.lines)) + (in_flight > 0)
            return QueueReading(backlog + in_flight, partitions=self.partitions, worst_partition_backlog=worst, **shown)
        return QueueReading(backlog, **shown)


def kafka(key, partitions, **fields):
    shows = ("published_per_second", "completions_per_second")
    return Workers(key, partitions=partitions, shows=shows, workers=1, service_seconds=1.0, **fields)
