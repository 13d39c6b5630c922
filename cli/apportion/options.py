"""Options that several commands take."""

import re
from pathlib import Path
from typing import Annotated

import typer

from apportion_models.errors import InputError
from apportion_models.units import parse_duration

DEFAULT_STORE = "sqlite:///apportion.db"
DEFAULT_CURRENCY = "USD"
DEFAULT_TIME_ZONE = "UTC"

Kubeconfig = Annotated[
    Path | None,
    typer.Option(metavar="FILE", help="The default is $KUBECONFIG, the pod's ServiceAccount, or ~/.kube/config."),
]
Store = Annotated[
    str, typer.Option(metavar="URL", envvar="APPORTION_STORE", help="The log of transitions and routed Jobs.")
]
AsJson = Annotated[bool, typer.Option("--json", help="Print one JSON document and nothing else.")]
Namespace = Annotated[str | None, typer.Option("--namespace", "-n", metavar="NAME", help="Only this namespace.")]
Pool = Annotated[str | None, typer.Option(metavar="NAME", help="Only this pool.")]
PoolSelector = Annotated[
    str, typer.Option(metavar="SELECTOR", help="Only the pools with these labels, such as shard=a.")
]
PrometheusUrl = Annotated[
    str | None,
    typer.Option(metavar="URL", help="Read this Prometheus in place of the pool's, as through a port-forward."),
]
AppName = Annotated[str | None, typer.Argument(metavar="[APP]", help="A ManagedApp, as NAME or NAMESPACE/NAME.")]
OnlyApp = Annotated[str | None, typer.Option("--app", metavar="APP", help="Only NAME or NAMESPACE/NAME.")]
Page = Annotated[
    Path | None,
    typer.Option(metavar="FILE.html", help="Also write a page of charts, which follows --currency and --time-zone."),
]
# `Notation.of` checks these two.
Currency = Annotated[
    str,
    typer.Option(
        metavar="CODE",
        envvar="APPORTION_CURRENCY",
        help="The currency that prices and penalties are in, such as EUR. It is a label, and converts nothing.",
    ),
]
TimeZone = Annotated[str, typer.Option(metavar="ZONE", help="Show clock times in this zone, such as Europe/London.")]


def seconds_in(option: str, text: str) -> float:
    """Commands also take days, which durations in resources cannot have."""
    try:
        if days := re.fullmatch(r"([1-9][0-9]{0,4})d(.*)", text):
            return int(days[1]) * 86400 + (parse_duration(days[2]) if days[2] else 0)
        return parse_duration(text)
    except ValueError as error:
        raise InputError(f"{option}: {error}.") from None


def one_of(app: str | None, option: str, value: str | None) -> str:
    """For a command that is about either an app or something else."""
    if bool(app) == bool(value):
        raise InputError(f"Name either an APP or {option}.")
    return app or value or ""


Files = Annotated[
    list[str] | None,
    typer.Argument(
        metavar="FILE", help="Resources to lay over the cluster's: files, folders, or - for standard input."
    ),
]
