"""Read the store, and print the report in the form that was asked for."""

import sys
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path
from typing import Any

from apportion.commands.report import words
from apportion.commands.report.summary import ReportRow, ReportScope, UsageReport, report_of
from apportion.escapes import print_as_utf8
from apportion.notation import Notation
from apportion.report.files import check_page_path, write_page
from apportion.spreadsheets import print_csv
from apportion.terminal import print_json, show, table
from apportion_controller.store.log import Store
from apportion_models.units import timestamp

# The terminal names this many of those that went short. The other forms have them all.
MOST_SHORTAGES = 10
_COLUMNS = (
    *("name", "replicaHours", "cost", "valueLost", "minutesOverSlo", "minutesShort", "lostTo"),
    *("minutesLogged", "minutesMissing", "minutesUnmeasured"),
    *("hoursComparedWithShadow", "replicaHoursSaved", "costSaved", "lostValueAvoided"),
)


def run_report(url: str, scope: ReportScope, by: str, form: str, page: Path | None, notation: Notation) -> None:
    check_page_path(page)
    with closing(Store(url, create=False)) as store:
        report = report_of(store.totals, scope)
    if page or form == "html":
        from apportion.commands.report.page import report_page  # Only a page needs plotly and Jinja2.

        markup = report_page(report, notation)
        if page:
            write_page(page, markup)
        else:
            print_as_utf8(markup)
    rows = report.apps if by == "app" else report.namespaces
    if form == "json":
        print_json(_document(report, rows, notation))
    elif form == "csv":
        records = (_record(row) | {"lostTo": " ".join(row.lost_to)} for row in rows)
        print_csv(_COLUMNS, (record.values() for record in records))
        if not rows:  # A header alone could pass for a month in which nothing was owed.
            print(words.verdict(report, notation), file=sys.stderr)
    elif form == "text":
        _show(report, by, rows, notation)


def _document(report: UsageReport, rows: Sequence[ReportRow], notation: Notation) -> dict[str, Any]:
    gaps = [(pool.name, *gap) for pool in report.pools for gap in pool.gaps]
    start, end, pool, _ = report.scope
    return {
        "start": timestamp(start),
        "end": timestamp(end),
        "currency": notation.currency,
        "rows": [_record(row) for row in rows],
        "gaps": [
            {"pool": name, "start": timestamp(begins), "end": timestamp(ends)}
            for name, begins, ends in (gaps if report.pools else [(pool, start, end)])
        ],
    }


def _record(row: ReportRow) -> dict[str, Any]:
    saving = row.saving
    values = (
        *(row.name, row.replica_hours, row.cost, row.value_lost, row.minutes_over_slo, row.minutes_short, row.lost_to),
        *(row.minutes_logged, row.minutes_missing, row.minutes_unmeasured),
        *((saving.hours, saving.replica_hours, saving.cost, saving.value_lost) if saving else (None,) * 4),
    )
    rounded = (round(value, 6) + 0.0 if isinstance(value, float) else value for value in values)
    return dict(zip(_COLUMNS, rounded, strict=True))


def _show(report: UsageReport, by: str, rows: Sequence[ReportRow], notation: Notation) -> None:
    show(words.verdict(report, notation), f"{notation.period(report.scope.start, report.scope.end)}.")
    if not rows:
        show("", "Check --since, --pool and --namespace, and that --store names the store of a running operator.")
        return
    with_total = [*rows, report.total] if len(rows) > 1 else rows
    usage = table(by, *words.USAGE_HEADERS)
    for row in with_total:
        usage.add_row(*words.usage_cells(row, notation))
    show("", usage)
    if short := words.shortages(rows):
        more = len(short) - MOST_SHORTAGES
        show("", *short[:MOST_SHORTAGES], *[f"{more:,} more were short. --csv has them all."] * (more > 0))
    if report.total.saving:
        savings = table(by, *words.SAVING_HEADERS)
        for cells in words.saving_cells(with_total, notation):
            savings.add_row(*cells)
        show("", savings, "", words.SAVING_BASELINE)
    for notes in (words.saving_notes(report), words.gap_notes(report, notation)):
        if notes:
            show("", *notes)
