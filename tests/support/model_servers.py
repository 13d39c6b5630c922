"""Model servers for tests on a cluster: their objectives, and seeded load in virtual time or in real time."""

import asyncio
import threading
from contextlib import contextmanager, suppress

import numpy as np

from apportion_loadgen.endpoints import ready_pods
from apportion_loadgen.generator import LoadResults, open_loop
from apportion_loadgen.model_server.engine import BatchingEngine, Completion, EngineSettings
from apportion_loadgen.model_server.metrics import VllmPage
from apportion_loadgen.prompts import Prompts
from apportion_loadgen.traces.trace import Trace
from apportion_loadgen.workloads import PORT, condition_holds
from apportion_testing.backfill import Series, write
from support.stepped import INTERVAL_SECONDS, WINDOW_TICKS

FIRST_TOKEN_SECONDS, BETWEEN_TOKENS_SECONDS = 2.5, 0.05


def manage_model(team, name, penalty_per_hour, **spec):
    """Each of its two objectives has this penalty."""
    for suffix, judged, seconds in (
        ("first", {"signal": "TimeToFirstToken", "percentile": 95}, FIRST_TOKEN_SECONDS),
        ("between", {"signal": "InterTokenLatency"}, BETWEEN_TOKENS_SECONDS),
    ):
        objective = {"latency": f"{seconds}s", "penaltyPerHour": penalty_per_hour}
        team.sla(f"{name}-{suffix}", judged | {"objective": objective})
    curves = [{"name": f"{name}-first"}, {"name": f"{name}-between"}]
    team.manage(name, slaRef=None, slaRefs=curves, metrics={"preset": "vllm"}, **spec)


class SimulatedTokens:
    """Runs the stand-in's engine for each Ready pod of an app on GpuNodes, and sends its metrics to Prometheus.

    With these prompts, one replica keeps the objectives up to about 2 requests a second.
    """

    def __init__(self, team, nodes, app, rate, seed=0):
        self._team, self._nodes, self._app = team, nodes, app
        self.rate, self.prompts = rate, Prompts(1150, 210)
        self._random, self._engines = np.random.default_rng(seed), {}
        self._gaps = []
        team.operator.before_step.append(self._advance)
        for ticks_ago in range(WINDOW_TICKS, -1, -1):  # It was serving before the operator came.
            self._advance(team.operator.now - ticks_ago * INTERVAL_SECONDS)

    def between_tokens_seconds(self, minutes):
        """The mean over the last minutes, as the engines know it."""
        seconds, gaps = np.sum(self._gaps[-round(60 * minutes / INTERVAL_SECONDS) :], axis=0)
        return seconds / gaps

    def _advance(self, now):
        pods = [pod for pod in self._nodes.pods(self._app) if "group" not in pod["metadata"]["labels"]]
        running = {pod["metadata"]["name"]: pod for pod in pods if pod["status"]["phase"] == "Running"}
        for name in self._engines.keys() - running.keys():
            write(self._team.prometheus_url, self._series(name), now - 1, 1, ended=True)
            del self._engines[name]
        for name in running.keys() - self._engines.keys():
            self._engines[name] = BatchingEngine(EngineSettings())
        serving = [engine for name, engine in self._engines.items() if condition_holds(running[name], "Ready")]
        before, random = self._gap_totals(), self._random
        for time in np.sort(now - INTERVAL_SECONDS * random.random(random.poisson(self.rate * INTERVAL_SECONDS))):
            serving[random.integers(len(serving))].submit(Completion(float(time), *self.prompts.lengths(random)))
        for engine in self._engines.values():
            engine.advance(now)
        self._gaps.append(self._gap_totals() - before)
        series = [one for name in self._engines for one in self._series(name)]
        write(self._team.prometheus_url, series, now, INTERVAL_SECONDS, ended=False)

    def _gap_totals(self):
        histograms = [engine.metrics.between_tokens for engine in self._engines.values()]
        return np.sum([(gaps.total_seconds, gaps.cumulative()[-1][1]) for gaps in histograms], axis=0)

    def _series(self, pod):
        labels = {"namespace": self._team.name, "pod": pod}
        for family in VllmPage([self._engines[pod].metrics], self._app).collect():
            for sample in family.samples:
                yield Series(sample.name, labels | sample.labels, 0, np.array([float(sample.value)]))


@contextmanager
def completions(team, app, rate, prompts, seed=1):
    """Poisson load on an app's Ready pods during the block, from this process, so that `prompts` can be changed."""
    results, loop = LoadResults(), asyncio.new_event_loop()

    def send():
        with suppress(asyncio.CancelledError):
            loop.run_until_complete(task)

    with ready_pods(team.cluster.kubeconfig, team.name, f"app={app}", PORT) as targets:
        task = loop.create_task(open_loop(Trace(60, np.full(60, float(rate))), targets, results, seed, prompts))
        sender = threading.Thread(target=send)
        sender.start()
        try:
            yield results
        finally:
            loop.call_soon_threadsafe(task.cancel)
            sender.join()
            loop.close()
