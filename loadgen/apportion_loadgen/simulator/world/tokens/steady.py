"""How much steady load one replica of a model server can take, found by running it."""

import numpy as np

from apportion_loadgen.simulator.scenario import SimulatedApp
from apportion_loadgen.simulator.world import record
from apportion_loadgen.simulator.world.conditions import Conditions
from apportion_loadgen.simulator.world.fleet import new_fleet
from apportion_loadgen.simulator.world.tokens import columns, serving
from apportion_loadgen.simulator.world.tokens.state import new_servers
from apportion_models.arrays import Floats

REPLICAS = 8
SETTLING_SECONDS, MEASURED_SECONDS = 600, 1200
_BISECTIONS = 9
# No engine serves more than twice the requests that would fill all of its time, were its steps linear.
_MOST_UTILISATION = 2.0


def steady_rows(
    app: SimulatedApp, own: Conditions, requests_per_second: float, prompt_factor: float = 1.0, replicas: int = REPLICAS
) -> Floats:
    """[tick, column] with this load on each replica, once they have settled. `own` is the app alone."""
    interval, periods = own.interval_seconds, (SETTLING_SECONDS, MEASURED_SECONDS * max(REPLICAS / replicas, 1))
    settling, measured = (max(round(seconds / interval), 4) for seconds in periods)
    rate = np.full((settling + measured, 1), replicas * requests_per_second)
    apps = own.apps.copy()
    apps.min_replicas = apps.max_replicas = replicas
    steady = own._replace(
        apps=apps,
        rate=rate,
        arrived=np.append(0.0, np.random.default_rng(0).poisson(rate * interval).cumsum())[:, None].copy(),
        service_seconds=np.full(rate.shape, apps.service_seconds[0] * prompt_factor),
    )
    fleet, servers = new_fleet(steady, np.zeros(1, np.int64)), new_servers([app], steady)
    rows = record.new_rows(steady, len(rate), columns.WIDTH - record.BUCKETS)
    for tick in range(len(rate)):
        serving.advance(steady, fleet, servers, False, tick, rows)
    return rows[settling:, 0]


def knee_requests_per_second(app: SimulatedApp, own: Conditions, prompt_factor: float = 1.0) -> float:
    """The load on a replica at which half of the intervals miss an objective, or its line begins to grow for good."""
    limits = np.array([sla.middle_seconds for sla in app.objectives])
    low, high = 0.0, _MOST_UTILISATION / (own.apps.service_seconds[0] * min(prompt_factor, 1))
    for _ in range(_BISECTIONS):
        rows = steady_rows(app, own, middle := (low + high) / 2, prompt_factor)
        missed = (rows[:, columns.JUDGED : columns.JUDGED + len(limits)] > limits).any(axis=1)
        low, high = (low, middle) if (missed | (rows[:, columns.GIVEN_UP] > 0)).mean() > 0.5 else (middle, high)
    return float(low)
