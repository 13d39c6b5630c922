"""The page of a report."""

from collections.abc import Sequence

import numpy as np

from apportion.commands.report import words
from apportion.commands.report.summary import PoolHistory, ReportRow, UsageReport
from apportion.commands.report.use import REPLICAS
from apportion.notation import Notation
from apportion.report.layout import render_page
from apportion.report.pool_use import PoolUse, use_charts
from apportion.report.timeline import Timeline


def report_page(report: UsageReport, notation: Notation) -> str:
    def usage(rows: Sequence[ReportRow]) -> list[list[str]]:
        return [words.usage_cells(row, notation) for row in rows]

    return render_page(
        "report.html",
        verdict=words.verdict(report, notation),
        period=notation.period(report.scope.start, report.scope.end),
        scope=report.scope,
        pools=[_pool_section(pool, report.scope.end, notation) for pool in report.pools],
        gap_notes=words.gap_notes(report, notation),
        namespaces=usage(report.namespaces),
        apps=usage(report.apps),
        total=words.usage_cells(report.total, notation),
        shortages=words.shortages(report.apps),
        savings=words.saving_cells(report.apps, notation),
        total_saving=next(iter(words.saving_cells([report.total], notation)), None),
        saving_notes=words.saving_notes(report),
        words=words,
    )


def _pool_section(pool: PoolHistory, end: float, notation: Notation) -> dict[str, object]:
    use = pool.use
    if not use.by_app:
        return {"name": pool.name, "uses": []}
    held = np.column_stack(list(use.by_app.values()))
    starts = use.start + use.step_seconds * np.arange(len(held))
    missing = np.zeros(len(held), bool)
    for gap in pool.gaps:
        missing |= (gap.start < starts + use.step_seconds) & (starts < gap.end)
    time = Timeline(use.start, len(held) * use.step_seconds, notation.zone, cut_off=end)
    charts = use_charts(
        time, PoolUse(use.resource, list(use.by_app), {"What each app held": held}, use.capacity, missing)
    )
    return {
        "name": pool.name,
        "uses": [charts],
        "in_replicas": use.resource == REPLICAS,
        # Rounding makes a full pool's sum a hair larger than its capacity.
        "over_capacity": use.capacity is not None and bool((held.sum(axis=1) > 1.001 * use.capacity).any()),
    }
