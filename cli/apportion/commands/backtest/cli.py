"""The command line of `apportion backtest`."""

import time
from datetime import datetime
from typing import Annotated

import typer

from apportion.options import (
    DEFAULT_CURRENCY,
    DEFAULT_TIME_ZONE,
    AsJson,
    Currency,
    Files,
    Kubeconfig,
    Namespace,
    Page,
    Pool,
    PrometheusUrl,
    TimeZone,
    seconds_in,
)
from apportion_models.errors import InputError


def backtest(
    files: Files = None,
    prometheus: PrometheusUrl = None,
    since: Annotated[str, typer.Option(metavar="DURATION", help="How much history to replay.")] = "7d",
    until: Annotated[
        str | None, typer.Option(metavar="TIME", help="When it ends, such as 2026-03-01T00:00:00Z. The default is now.")
    ] = None,
    report: Page = None,
    currency: Currency = DEFAULT_CURRENCY,
    time_zone: TimeZone = DEFAULT_TIME_ZONE,
    kubeconfig: Kubeconfig = None,
    pool: Pool = None,
    namespace: Namespace = None,
    as_json: AsJson = False,
) -> None:
    """Show what Apportion would have done with the traffic in Prometheus."""
    seconds, end = seconds_in("--since", since), time.time()
    if until:
        try:
            end = min(datetime.fromisoformat(until).timestamp(), end)
        except (ValueError, OverflowError):
            raise InputError(f"--until: {until!r} is not a time such as 2026-03-01T00:00:00Z.") from None

    from apportion.commands.backtest.run import Scope, run_backtest
    from apportion.notation import Notation

    scope = Scope(files or [], pool, namespace, prometheus, seconds, end)
    run_backtest(kubeconfig, scope, report, Notation.of(currency, time_zone), as_json)
