"""Hourly totals from the transitions that were logged before the store had any totals.

A transition has no record of the app's curve or of its replicas' size. These totals therefore have replicas, cost and
time short, and nothing that is measured against an objective.
"""

import heapq
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import sqlalchemy as sa

from apportion_controller.store.schema import transitions
from apportion_models.accounting.totals import HOUR_SECONDS, Totals
from apportion_models.accounting.usage import MOST_HOLDERS, POOL_LIMITS
from apportion_models.scaling.decision import Limit

_OTHER_SHORTAGES = (Limit.TENANT_CAP, Limit.RESOURCE_QUOTA, Limit.SCALE_UP_BEHAVIOR, Limit.PODS_STUCK)


def totals_of_transitions(connection: sa.Connection, start: float, end: float) -> list[Totals]:
    """`start` and `end` lie within one hour. It reads only columns that every schema has."""
    row = transitions.c
    # Pods that a lower count removes hold their room while they end.
    running = row.ready_pods + row.starting_pods
    pods = sa.case((row.action_replicas > running, row.action_replicas), else_=running) + row.terminating_pods

    def seconds_under(limits: Sequence[Limit]) -> sa.ColumnElement[float]:
        limited = row.controlled & row.limit.in_([limit.value for limit in limits])
        return sa.func.sum(sa.case((limited, row.interval_seconds), else_=0.0))

    groups = row.pool, row.namespace, row.app, row.controlled
    query = sa.select(
        sa.func.min(row.time),
        sa.func.max(row.time + row.interval_seconds),
        *groups,
        sa.func.sum(row.interval_seconds),
        sa.func.sum(pods * row.interval_seconds),
        sa.func.sum(pods * row.interval_seconds * row.price_per_replica_hour) / HOUR_SECONDS,
        seconds_under(POOL_LIMITS + _OTHER_SHORTAGES),
        seconds_under(POOL_LIMITS),
    )
    query = query.where(row.time >= start, row.time < end).group_by(*groups)
    found: Sequence[Sequence[Any]] = connection.execute(query).all()
    totals = [Totals(*figures[:-1]) for figures in found]
    dearest = _dearest_by_pool(totals)
    for own, (*_, seconds_without_room) in zip(totals, found, strict=True):
        if seconds_without_room:
            others = [key for key in dearest[own.pool] if key != own.key][:MOST_HOLDERS]
            own.lost_to = dict.fromkeys(others, seconds_without_room)
    return totals


def _dearest_by_pool(totals: Sequence[Totals]) -> dict[str, list[str]]:
    """Cost stands in for what each app held."""
    costs: defaultdict[str, defaultdict[str, float]] = defaultdict(lambda: defaultdict(float))
    for own in totals:
        if own.replica_seconds:
            costs[own.pool][own.key] += own.cost
    return defaultdict(
        list, {pool: heapq.nlargest(MOST_HOLDERS + 1, own, key=own.__getitem__) for pool, own in costs.items()}
    )
