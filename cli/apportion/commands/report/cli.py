"""The command line of `apportion report`."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from apportion.options import (
    DEFAULT_CURRENCY,
    DEFAULT_STORE,
    DEFAULT_TIME_ZONE,
    AsJson,
    Currency,
    Namespace,
    Pool,
    Store,
    TimeZone,
)
from apportion_models.errors import InputError


class ReportRows(StrEnum):
    APP = "app"
    NAMESPACE = "namespace"


def report(
    since: Annotated[
        str,
        typer.Option(
            metavar="DURATION|TIME",
            help="How far back to go, such as 7d, or where to begin, such as 2026-03-01. It begins on a full hour.",
        ),
    ] = "7d",
    until: Annotated[
        str | None, typer.Option(metavar="TIME", help="Where to end, such as 2026-04-01. The default is now.")
    ] = None,
    by: Annotated[ReportRows, typer.Option(help="One row for each app, or for each namespace.")] = ReportRows.APP,
    store: Store = DEFAULT_STORE,
    pool: Pool = None,
    namespace: Namespace = None,
    page: Annotated[
        Path | None,
        typer.Option("--report", metavar="FILE.html", help="Also write a page of charts. With -, print only the page."),
    ] = None,
    currency: Currency = DEFAULT_CURRENCY,
    time_zone: TimeZone = DEFAULT_TIME_ZONE,
    as_csv: Annotated[bool, typer.Option("--csv", help="Print the rows as CSV and nothing else.")] = False,
    as_json: AsJson = False,
) -> None:
    """Show what each app or team cost, what it lost, and who went short."""
    forms = [form for form, asked in (("csv", as_csv), ("json", as_json), ("html", page == Path("-"))) if asked]
    if len(forms) > 1:
        raise InputError("Only one of --csv, --json and --report - can be printed.")

    import time

    from apportion.commands.report.period import period_of
    from apportion.commands.report.run import run_report
    from apportion.commands.report.summary import ReportScope
    from apportion.notation import Notation

    notation = Notation.of(currency, time_zone)
    scope = ReportScope(*period_of(since, until, notation.zone, time.time()), pool, namespace)
    run_report(store, scope, by, forms[0] if forms else "text", None if "html" in forms else page, notation)
