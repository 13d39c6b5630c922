"""Who gets which servers. Every policy but the random one reports curves to the product's arbiter."""

from collections.abc import Callable, Sequence
from dataclasses import fields
from typing import Any

import numpy as np

from apportion_models.allocation.arbiter import allocate
from apportion_models.arrays import Floats, Ints
from apportion_models.curves.interface import Signals
from apportion_models.curves.learned.sarsa import ValueNetwork
from apportion_models.curves.queueing.classic import ParallelMM1
from apportion_models.domain.sla import Sla
from apportion_models.specs.curve import SLACurveSpec
from paper_setting.world import SERVERS, WEB_APPS, Reading

Policy = Callable[[Reading, Ints], Ints]
"""From the last interval and the web apps' counts in it, their next counts. Batch has the servers that are left."""

# Each web app keeps one server.
MAX_WEB_SERVERS = SERVERS - WEB_APPS + 1
MAX_BATCH_SERVERS = SERVERS - WEB_APPS
COUNTS = np.arange(MAX_WEB_SERVERS + 1.0)

# The specs say "per hour". Here the same numbers are utility per interval, as in the paper.
WEB_CURVE = Sla(
    SLACurveSpec.model_validate(
        {"sigmoid": {"midpoint": "30ms", "width": "4.5ms", "bestPerHour": 50, "worstPerHour": -150}}
    )
)
BATCH_CURVE = Sla(
    SLACurveSpec.model_validate(
        {"batch": [{"replicas": n, "valuePerHour": -70 + 138 * (n / 6) ** 0.5} for n in range(MAX_BATCH_SERVERS + 1)]}
    )
)

_BATCH_VALUES = BATCH_CURVE.at_replicas(COUNTS)
_LOW = np.array([1] * WEB_APPS + [0])
_HIGH = np.array([MAX_WEB_SERVERS] * WEB_APPS + [MAX_BATCH_SERVERS])
_SIZES = np.ones((WEB_APPS + 1, 1))
_CAPACITY = np.array([float(SERVERS)])


def _arbitrate(web_values: Floats | list[Floats]) -> Ints:
    return allocate(np.array([*web_values, _BATCH_VALUES]), _LOW, _HIGH, _SIZES, _CAPACITY).counts[:WEB_APPS]


def queueing_policy(model: ParallelMM1) -> Policy:
    model.set_rows([WEB_CURVE] * WEB_APPS, np.full(WEB_APPS, -1))
    always = np.ones(WEB_APPS, dtype=bool)
    fixed: dict[str, Any] = {field.name: np.zeros(WEB_APPS) for field in fields(Signals)}
    fixed |= {"usable": always, "complete": always}

    def decide(reading: Reading, previous: Ints) -> Ints:
        measured: dict[str, Any] = {
            "requests_per_second": reading.requests_per_second,
            "successes_per_pod": reading.successes_per_second / reading.serving_servers,
            "mean_latency_seconds": reading.mean_latency_seconds,
            "customers": reading.customers,
            "serving_pods": reading.serving_servers,
            "baseline_replicas": previous,
        }
        return _arbitrate(model.appraise(Signals(**(fixed | measured)), len(COUNTS)).values_per_hour)

    return decide


def learned_policy(networks: Sequence[ValueNetwork]) -> Policy:
    def decide(reading: Reading, previous: Ints) -> Ints:
        return _arbitrate([net.values(reading.demand[app], previous[app], COUNTS) for app, net in enumerate(networks)])

    return decide


def random_policy(random: np.random.Generator) -> Policy:
    """Every way of dividing the servers is equally likely."""
    counts = range(1, MAX_WEB_SERVERS + 1)
    divisions = np.array([(first, second) for first in counts for second in counts if first + second <= SERVERS])
    return lambda reading, previous: divisions[random.integers(len(divisions))]
