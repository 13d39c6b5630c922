"""A small but whole kind of work: a pile of tickets, of which each replica can look after ten."""

from dataclasses import dataclass

import numpy as np

from apportion_models.domain.observation import Reading
from apportion_models.domain.problems import Problem
from apportion_models.domain.reasons import Reason
from apportion_models.domain.samples import Unusable, single
from apportion_models.kinds.interface import MetricSource, TrustRule, ValueCurves, Valuer, WorkKind

TICKETS_PER_REPLICA = 10
# A real kind would have a field of its own in spec.metrics.
METRICS = {"histogram": "tickets"}


@dataclass(frozen=True)
class Tickets(Reading):
    count: float

    @property
    def arrivals_per_second(self):
        return 0.0

    def flaw(self):
        return "there are no half tickets" if self.count % 1 else None


class TicketSource(MetricSource):
    def read(self, answers, pods, now):
        if (count := single(answers, self.queries, "open")) is None:
            raise Unusable(Reason.NO_DATA, "Nobody counts the tickets.")
        return Tickets(count)


class DoubtAnEmptyPile(TrustRule):
    def assess(self, app):
        return None if app.reading.count else Problem(Reason.PARTIAL_DATA, "The pile is never empty.")


def value_per_hour(objectives, tickets, replicas):
    neglected_share = np.maximum(1 - replicas * TICKETS_PER_REPLICA / max(tickets, 1), 0)
    return -sum(sla.range_per_hour for sla in objectives) * neglected_share


class TicketValuer(Valuer):
    def appraise(self, apps, prices_per_hour, width, now):
        piles = [(each.app.objectives, each.app.reading.count if each.app.reading else 0) for each in apps]
        return ValueCurves.of(np.array([value_per_hour(*pile, np.arange(width)) for pile in piles]))


class TicketKind(WorkKind):
    name = "Tickets"

    def claims(self, spec, objectives):
        return spec.metrics is not None and spec.metrics.histogram == METRICS["histogram"]

    def source(self, app, prometheus):
        return TicketSource(queries={"open": f"tickets({app.name})"})

    def new_trust_rule(self, timing):
        return DoubtAnEmptyPile()

    def new_valuer(self, timing, learned):
        return TicketValuer()

    def earned_per_hour(self, objectives, seen):
        return float(value_per_hour(objectives, seen.reading.count, seen.workload.ready))

    def describe_need(self, app, wanted):
        return f"{app.reading.count:g} tickets call for {wanted}"
