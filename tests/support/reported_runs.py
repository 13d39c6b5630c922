"""Log a simulation as the operator would, and set the report beside what the simulator knows to be true."""

from typing import NamedTuple

import numpy as np

from apportion.commands.report.summary import ReportScope, report_of
from apportion_loadgen.simulator.policies.operator import SimulatedOperator
from apportion_loadgen.simulator.run import Run
from apportion_loadgen.simulator.world.conditions import build_conditions
from apportion_models.accounting.ledger import UsageLedger
from apportion_models.accounting.usage import usages_of

# Monday, 2 March 2026.
START = 1_772_409_600


class Figures(NamedTuple):
    replica_hours: float
    cost: float
    value_lost: float
    minutes_over_slo: float


class AccountedOperator(SimulatedOperator):
    def __init__(self, scenario, conditions):
        super().__init__(scenario, conditions)
        self.totals, self._ledger = {}, UsageLedger(scenario.name)
        self._ledger.advance([], {}, START, self.decider.timing)

    def tick(self, ticks_done, fleet, rows):
        outcome = super().tick(ticks_done, fleet, rows)
        now = START + ticks_done * self.conditions.interval_seconds
        usages = usages_of(self.pool, outcome, [], now)
        changed = self._ledger.advance(usages, outcome.own_capacity, now, self.decider.timing)
        self.totals |= {totals.identity: totals for totals in changed}
        return outcome


def reported_and_true(scenario, store, engine="fluid", seed=0):
    """By app, over the scenario's test period."""
    conditions = build_conditions(scenario, seed)
    operator = AccountedOperator(scenario, conditions)
    score = Run(scenario, conditions, operator, engine, seed).finish()
    store.append([], list(operator.totals.values()))
    start = START + scenario.spec.train_seconds
    rows = {
        row.name: row for row in report_of(store.totals, ReportScope(start, start + scenario.spec.test_seconds)).apps
    }

    pairs = {}
    for index, app in enumerate(scenario.apps):
        hours = score.pods[:, index].sum() * score.interval_hours
        cost = hours * conditions.apps.price_per_hour[index]
        if score.rent:
            cost += score.rent.extra_per_hour @ score.rent.shares[:, index] * score.interval_hours
        minutes = np.any(score.violated[:, score.owners == index], axis=1).sum() * score.interval_hours * 60
        true = Figures(*map(float, (hours, cost, score.costs[:, index].sum() - cost, minutes)))
        pairs[app.key] = Figures(*(getattr(rows[app.key], name) for name in Figures._fields)), true
    return pairs
