"""The command lines of `apportion check`, `backtest` and `plan`, none of which changes anything."""

import time
from datetime import datetime
from pathlib import Path
from typing import Annotated

import typer

from apportion.options import AsJson, Kubeconfig, Namespace, Pool, PrometheusUrl, seconds_in
from apportion_models.errors import InputError

Files = Annotated[
    list[str] | None,
    typer.Argument(
        metavar="FILE", help="Resources to lay over the cluster's: files, folders, or - for standard input."
    ),
]


def check(
    files: Files = None,
    prometheus: PrometheusUrl = None,
    offline: Annotated[bool, typer.Option("--offline", help="Check the files alone, without a cluster.")] = False,
    kubeconfig: Kubeconfig = None,
    namespace: Namespace = None,
    as_json: AsJson = False,
) -> None:
    """Check resources, their workloads and their metrics, and print the PromQL."""
    from apportion.checking.run import run_check

    run_check(files or [], kubeconfig, namespace, prometheus, offline, as_json)


def backtest(
    files: Files = None,
    prometheus: PrometheusUrl = None,
    since: Annotated[str, typer.Option(metavar="DURATION", help="How much history to replay.")] = "7d",
    until: Annotated[
        str | None, typer.Option(metavar="TIME", help="When it ends, such as 2026-03-01T00:00:00Z. The default is now.")
    ] = None,
    report: Annotated[Path | None, typer.Option(metavar="FILE.html", help="Also write a page of charts.")] = None,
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

    from apportion.backtest import Scope, run_backtest

    run_backtest(kubeconfig, Scope(files or [], pool, namespace, prometheus, seconds, end), report, as_json)


def plan(
    node: Annotated[
        str | None,
        typer.Option(metavar="AMOUNTS", help="What one step adds, such as cpu=8,memory=32Gi. The default is a tenth."),
    ] = None,
    kubeconfig: Kubeconfig = None,
    pool: Pool = None,
    as_json: AsJson = False,
) -> None:
    """Show what more capacity would buy, and which app hurts first with less."""
    from apportion.plan import show_plan

    show_plan(kubeconfig, pool, node, as_json)
