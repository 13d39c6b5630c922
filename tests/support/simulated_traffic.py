"""Seeded requests for a stepped operator. They are simulated on an app's Ready pods, and sent to a real Prometheus."""

import math

import numpy as np

from apportion_testing.backfill import Series, write
from support.stepped import INTERVAL_SECONDS
from support.world import EDGES, Service

HISTOGRAM = "http_request_duration_seconds"


class SimulatedTraffic:
    """Change `service.rate` for a spike, and `reported` for a time in which nothing is scraped."""

    def __init__(self, team, app, customers=None, think_seconds=None, nodes=None, **service):
        """With `customers`, the rate is that of so many users, who each wait for their answer and then think.

        With `nodes`, the app runs on those SmallNodes, where some of its pods may not be Ready.
        """
        self._nodes = nodes
        self._team, self._app, self._customers, self._think_seconds = team, app, customers, think_seconds
        self.service = Service(f"{team.name}/{app}", startup_seconds=0, **service)
        self.reported = True
        self._random, self._mean_seconds = np.random.default_rng(0), 0.0
        self._buckets, self._seconds, self._failures = np.zeros(len(EDGES) + 1), 0.0, 0
        team.operator.before_step.append(self._advance)

    def _advance(self, now):
        # However slow the machine, every pod that one tick asked for is there by the next, so each run is the same.
        if self._nodes is None:
            self._team.wait_for_pods()
        service, start = self.service, now - INTERVAL_SECONDS
        service.scale(self._nodes.ready(self._app) if self._nodes else self._team.replicas(self._app), start)
        if self._customers:
            service.rate = self._customers / (self._think_seconds + self._mean_seconds)
        service.serve(start, INTERVAL_SECONDS, self._random)
        latencies, failed = service.window.pop()
        self._buckets += [(latencies <= edge).sum() for edge in (*EDGES, math.inf)]
        self._seconds, self._failures = self._seconds + latencies.sum(), self._failures + failed
        # Half of each change, or the rate would swing between too high and too low for ever.
        self._mean_seconds += (latencies.sum() / max(len(latencies), 1) - self._mean_seconds) / 2
        if self.reported:
            write(self._team.prometheus_url, self._series(), now, INTERVAL_SECONDS, ended=False)

    def _series(self):
        # Failures are fast, and all lie in the first bucket.
        by_code = {"200": (self._buckets, self._seconds), "503": (np.full(len(self._buckets), self._failures), 0.0)}
        for code, (buckets, seconds) in by_code.items():
            labels = {"namespace": self._team.name, "app": self._app, "code": code}
            yield Series(f"{HISTOGRAM}_sum", labels, 0, np.array([seconds]))
            yield Series(f"{HISTOGRAM}_count", labels, 0, buckets[-1:])
            for edge, count in zip((*map(str, EDGES), "+Inf"), buckets, strict=True):
                yield Series(f"{HISTOGRAM}_bucket", labels | {"le": edge}, 0, np.array([count]))
