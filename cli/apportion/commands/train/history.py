"""Transitions to train on, made from Prometheus' history, for apps that have no log yet."""

import time
from collections.abc import Iterator
from contextlib import closing
from typing import NamedTuple

from apportion.inputs.cluster_view import ClusterView, connected
from apportion.inputs.prometheus_history import Grid, HistoryReader
from apportion_controller.scaling.observe import PoolView
from apportion_models.backtest.history import History
from apportion_models.backtest.token_history import TokenHistory
from apportion_models.backtest.transitions import transitions_of
from apportion_models.domain.observation import App
from apportion_models.domain.problems import Problem
from apportion_models.domain.reasons import Reason
from apportion_models.domain.samples import Unusable
from apportion_models.errors import InputError
from apportion_models.scaling.transitions import Transition
from apportion_models.training.logs import Subject
from apportion_models.units import price_of


class Origin(NamedTuple):
    seconds: float
    prometheus_url: str | None


def past_transitions(cluster: ClusterView, seconds: float, subject: Subject) -> Iterator[Transition]:
    """History does not say which images ran, so all of it is taken to be of today's.

    Raises `Unusable` for what concerns this app alone.
    """
    ((_, pool),) = cluster.pools(subject.spec.pool_ref.name)
    if isinstance(pool, Problem):
        raise InputError(pool.message)
    app = _readable(pool.view, subject.key)
    with closing(cluster.connection(pool.spec.prometheus)) as connection:
        if isinstance(client := connected(connection, pool.spec.prometheus, now := time.time()), Problem):
            raise InputError(client.message)
        grid = Grid.until(now, seconds, pool.spec.interval_seconds)
        history = HistoryReader(client, pool.spec).of_any_kind(app, (), grid, 1)
    assert isinstance(history, History | TokenHistory)  # No other kind is trained.
    return transitions_of(history, price_of(app.workload.size, pool.spec.price_per_hour))


def _readable(view: PoolView, key: str) -> App:
    """Not while it has a problem, which may be that the pool forbids its queries."""
    app = next((member.app for member in view.members if member.app.key == key), None)
    if app and not app.problem:
        return app
    refusals = (problem for resource, problem in view.excluded if resource.key == key)
    problem = (app and app.problem) or next(refusals, Problem(Reason.NOT_FOUND, "It has just left the pool."))
    raise Unusable(problem.reason, problem.message)
