"""Add a period's hourly totals up into the report, as one value from which every form is printed."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from apportion.commands.report.coverage import LogGap, PoolCoverage, missing_seconds
from apportion.commands.report.savings import BASELINE_DAYS, ModeComparison, Saving
from apportion.commands.report.use import HourlyUse, UseByHour
from apportion_controller.store.totals import TotalsTable
from apportion_models.accounting.totals import HOUR_SECONDS, Totals
from apportion_models.accounting.usage import JOBS, MOST_HOLDERS


class ReportScope(NamedTuple):
    start: float
    end: float
    pool: str | None = None
    namespace: str | None = None


@dataclass(frozen=True)
class ReportRow:
    """One app, one namespace's Jobs, one namespace, or all of them. The minutes of several apps add up."""

    name: str
    replica_hours: float
    cost: float
    value_lost: float | None
    """None, like the next, if its metrics could never be used."""
    minutes_over_slo: float | None
    minutes_short: float
    lost_to: list[str]
    """Those that had the capacity for longest come first."""
    minutes_logged: float
    minutes_missing: float
    """Time of which the log has nothing. No other figure includes it."""
    minutes_unmeasured: float
    """Logged time without usable metrics. It has replicas and cost, but no value lost or minutes over the SLO."""
    saving: Saving | None


@dataclass(frozen=True)
class PoolHistory:
    name: str
    gaps: list[LogGap]
    use: HourlyUse


@dataclass(frozen=True)
class UsageReport:
    """Rows are in order of cost, the dearest first."""

    scope: ReportScope
    apps: list[ReportRow]
    namespaces: list[ReportRow]
    total: ReportRow
    pools: list[PoolHistory]
    no_saving: dict[str, list[str]]
    """The apps that have no saving, by a clause that says why."""


class _Account(NamedTuple):
    totals: Totals
    missing_seconds: float
    saving: Saving | None


def report_of(table: TotalsTable, scope: ReportScope) -> UsageReport:
    sums: dict[tuple[str, str], Totals] = {}
    coverages, modes = defaultdict[str, PoolCoverage](PoolCoverage), defaultdict[str, ModeComparison](ModeComparison)
    uses = defaultdict[str, UseByHour](lambda: UseByHour(scope.start, scope.end))
    for totals in table.read(scope.start, scope.end):
        if scope.pool not in (None, totals.pool):
            continue
        coverages[totals.pool].add(totals)
        if totals.app and scope.namespace not in (None, totals.namespace):
            continue
        uses[totals.pool].add(totals)
        if totals.app:
            key = totals.key
            if totals.app != JOBS and totals.seconds:
                modes[key].add(totals)
            if (so_far := sums.setdefault((totals.pool, key), totals)) is not totals:
                so_far.absorb(totals)

    if any(comparison.was_active for comparison in modes.values()):
        for totals in table.in_shadow(scope.start - BASELINE_DAYS * 24 * HOUR_SECONDS, scope.start):
            if totals.key in modes and scope.pool in (None, totals.pool):
                modes[totals.key].add(totals)
    savings = {key: comparison.saving() for key, comparison in modes.items()}
    no_saving: defaultdict[str, list[str]] = defaultdict(list)
    for key, reason in sorted((key, found) for key, found in savings.items() if isinstance(found, str)):
        no_saving[reason].append(key)

    gaps = {pool: coverage.gaps(scope.start, scope.end) for pool, coverage in coverages.items()}
    accounts = []
    for (pool, key), totals in sums.items():
        # Jobs come and go, so time without them is no gap unless the whole pool has one.
        missing = sum(gap.seconds for gap in gaps[pool]) if totals.app == JOBS else missing_seconds(totals, gaps[pool])
        saving = savings.pop(key, None)  # An app that moved between pools has two accounts, but one saving.
        accounts.append(_Account(totals, missing, saving if isinstance(saving, Saving) else None))
    pools = [PoolHistory(pool, gaps[pool], use.use()) for pool, use in sorted(uses.items())]
    apps, namespaces = (_rows(accounts, by) for by in ("key", "namespace"))
    return UsageReport(scope, apps, namespaces, _row("Total", accounts), pools, dict(no_saving))


def _rows(accounts: Sequence[_Account], by: str) -> list[ReportRow]:
    groups: defaultdict[str, list[_Account]] = defaultdict(list)
    for account in accounts:
        groups[getattr(account.totals, by)].append(account)
    return sorted((_row(name, own) for name, own in groups.items()), key=lambda row: (-row.cost, row.name))


def _row(name: str, accounts: Sequence[_Account]) -> ReportRow:
    whole = Totals(0, 0, "", "", "", active=False)
    for account in accounts:
        whole.absorb(account.totals)
    measured = whole.measured_seconds > 0
    return ReportRow(
        name,
        replica_hours=whole.replica_seconds / HOUR_SECONDS,
        cost=whole.cost,
        value_lost=whole.value_lost if measured else None,
        minutes_over_slo=whole.over_slo_seconds / 60 if measured else None,
        minutes_short=whole.short_seconds / 60,
        lost_to=[key for key, _ in Counter(whole.lost_to).most_common(MOST_HOLDERS)],
        minutes_logged=whole.seconds / 60,
        minutes_missing=sum(account.missing_seconds for account in accounts) / 60,
        minutes_unmeasured=max(whole.seconds - whole.measured_seconds, 0) / 60,
        saving=Saving.total(account.saving for account in accounts),
    )
