"""The command line. Each command imports what it needs when it runs, so that --help answers at once."""

import os
import signal
import sys
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from apportion.commands.backtest.cli import backtest
from apportion.commands.check.cli import check
from apportion.commands.importing.cli import IMPORT_EXAMPLE, import_autoscalers
from apportion.commands.models.cli import model_commands
from apportion.commands.plan.cli import plan
from apportion.commands.report.cli import report
from apportion.commands.simulate.cli import simulate
from apportion.commands.train.cli import train
from apportion.escapes import escape_all_output
from apportion.options import (
    DEFAULT_STORE,
    AppName,
    AsJson,
    Kubeconfig,
    Namespace,
    OnlyApp,
    Pool,
    PoolSelector,
    Store,
    one_of,
    seconds_in,
)
from apportion_models.errors import InputError
from apportion_models.units import parse_amount

app = typer.Typer(
    help="Move replicas to where they are worth most, and Jobs to where they finish soonest.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)

# The module whose absence shows that an extra is not installed.
EXTRAS = {"pika": "demo", "rattler": "demo", "trustme": "demo", "numba": "simulate", "scipy": "train", "torch": "train"}
MIN_STORE_BYTES = 1_000_000


class ExportFormat(StrEnum):
    CSV = "csv"
    JSONL = "jsonl"


def _print_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        print(version("apportion"))
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[bool, typer.Option("--version", callback=_print_version, help="Print the version.")] = False,
) -> None:
    pass


@app.command(epilog="Example: apportion run --kubeconfig ~/.kube/config --store sqlite:///apportion.db")
def run(
    kubeconfig: Kubeconfig = None,
    store: Store = DEFAULT_STORE,
    listen: Annotated[
        str, typer.Option(metavar="HOST:PORT", help="Where to serve /metrics, /healthz and /readyz.")
    ] = "127.0.0.1:8080",
    retention: Annotated[str, typer.Option(metavar="DURATION", help="How long transitions are kept.")] = "168h",
    max_store_size: Annotated[
        str | None,
        typer.Option(
            metavar="SIZE", help="The room for a SQLite store, such as 5Gi. The default is what its disk has free."
        ),
    ] = None,
    namespace: Annotated[
        str | None,
        typer.Option(
            "--namespace",
            "-n",
            metavar="NAME",
            help="Of its Lease and Secrets. The default is the pod's or the context's.",
        ),
    ] = None,
    lease: Annotated[str | None, typer.Option(metavar="NAME", help="Operators that share it elect one leader.")] = None,
    pool_selector: PoolSelector = "",
) -> None:
    """Run the operator."""
    # A container's first process ignores a signal that it has no handler for. Until the operator sets its own, it
    # holds nothing that needs an orderly end.
    signal.signal(signal.SIGTERM, lambda *_: os._exit(0))
    host, _, port = listen.rpartition(":")
    if not host or not port.isdecimal() or not 0 < int(port) < 65536:
        raise InputError(f"--listen: {listen!r} is not HOST:PORT, such as 127.0.0.1:8080.")
    retention_seconds = seconds_in("--retention", retention)
    max_store_bytes = None if max_store_size is None else _store_bytes(max_store_size)

    import logging

    from apportion_controller import operator

    logging.basicConfig(level=logging.WARNING, format="%(asctime)s %(levelname)s %(message)s")
    logging.getLogger("apportion_controller").setLevel(logging.INFO)
    # It would log each retry of each watch, with a traceback. The operator says once what is wrong.
    logging.getLogger("kopf").setLevel(logging.CRITICAL)
    where = host.strip("[]"), int(port)
    operator.run(
        operator.Settings(
            kubeconfig, store, *where, retention_seconds, namespace, lease, pool_selector, max_store_bytes
        )
    )


def _store_bytes(size: str) -> int:
    try:
        size_bytes = parse_amount("memory", size)
    except ValueError:
        size_bytes = 0
    # A slip such as 5 or 500m would otherwise delete the whole log.
    if size_bytes < MIN_STORE_BYTES:
        raise InputError(f"--max-store-size: {size!r} is not a size of 1M or more, such as 5Gi.")
    return size_bytes


@app.command(epilog="Example: apportion demo --duration 3m --trace shop.csv --trace search.csv")
def demo(
    duration: Annotated[str, typer.Option(metavar="DURATION", help="How long traffic runs.")] = "3m",
    trace: Annotated[
        list[Path] | None,
        typer.Option(metavar="FILE", help="A web app follows the busiest stretch of this trace. Up to four."),
    ] = None,
    column: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME", help="The column to read, given once for all traces or once for each."),
    ] = None,
    no_queue: Annotated[
        bool, typer.Option("--no-queue", help="Leave out the queue, and so the download of RabbitMQ.")
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Run the whole system, live, on a local cluster."""
    from apportion.commands.demo.run import run_demo

    run_demo(seconds_in("--duration", duration), trace or [], column or [], not no_queue, as_json)


@app.command(epilog="Example: apportion status --pool shared")
def status(
    kubeconfig: Kubeconfig = None, pool: Pool = None, namespace: Namespace = None, as_json: AsJson = False
) -> None:
    """Show who has what in each pool."""
    from apportion.commands.status import show_status

    show_status(kubeconfig, pool, namespace, as_json)


@app.command(epilog="Example: apportion explain shop/checkout")
def explain(
    name: AppName = None,
    job: Annotated[
        str | None, typer.Option("--job", metavar="JOB", help="Or a Job, as NAME or NAMESPACE/NAME.")
    ] = None,
    kubeconfig: Kubeconfig = None,
    namespace: Namespace = None,
    as_json: AsJson = False,
) -> None:
    """Show why an app has the replicas that it has, or a Job its site."""
    subject = one_of(name, "--job", job)

    from apportion.commands.explain.app import show_explanation
    from apportion.commands.explain.job import show_job

    (show_job if job else show_explanation)(kubeconfig, subject, namespace, as_json)


@app.command(epilog="Example: apportion export --store sqlite:///apportion.db --app shop/checkout > checkout.csv")
def export(
    store: Store = DEFAULT_STORE,
    form: Annotated[ExportFormat, typer.Option("--format", help="CSV, or one JSON object a line.")] = ExportFormat.CSV,
    pool: Pool = None,
    name: OnlyApp = None,
    since: Annotated[str | None, typer.Option(metavar="DURATION", help="Only the most recent, such as 24h.")] = None,
    jobs: Annotated[bool, typer.Option("--jobs", help="The routed Jobs, in place of the transitions.")] = False,
    as_json: AsJson = False,
) -> None:
    """Print the logged transitions, or the routed Jobs."""
    from apportion.commands.export import export_jobs, export_transitions

    since_seconds = seconds_in("--since", since) if since else None
    if jobs and name:
        raise InputError("--app picks transitions, so it cannot go with --jobs.")
    if jobs:
        export_jobs(store, "json" if as_json else form, pool, since_seconds)
    else:
        export_transitions(store, "json" if as_json else form, pool, name, since_seconds)


@app.command(epilog="Example: apportion trace grafana-export.csv --column checkout")
def trace(
    file: Annotated[
        Path, typer.Argument(metavar="FILE", help="CSV, JSON from Prometheus or CloudWatch, or a load tool's log.")
    ],
    column: Annotated[str | None, typer.Option(metavar="NAME", help="Which, if the file holds several.")] = None,
    as_json: AsJson = False,
) -> None:
    """Show how a trace file is read."""
    from apportion.commands.trace import show_trace

    show_trace(file, column, as_json)


app.command(epilog="Example: apportion simulate shop.yaml --policy keda-tuned --policy queueing --report shop.html")(
    simulate
)
app.command(epilog="Example: apportion train --store sqlite:///apportion.db --app shop/checkout")(train)
app.command("import", epilog=IMPORT_EXAMPLE)(import_autoscalers)
app.command(epilog="Example: apportion check apps.yaml --prometheus http://127.0.0.1:9090")(check)
app.command(epilog="Example: apportion backtest apps.yaml --prometheus http://127.0.0.1:9090 --report week.html")(
    backtest
)
app.command(epilog="Example: apportion report --since 7d --by namespace --report week.html")(report)
app.command(epilog="Example: apportion plan --node cpu=8,memory=32Gi")(plan)
app.add_typer(model_commands, name="models", epilog="Example: apportion models --app shop/checkout")


@app.command(epilog='Example: helm install apportion "$(apportion chart)"')
def chart() -> None:
    """Print the folder of the Helm chart, which holds the CRDs in crds/."""
    package = Path(__file__).parent
    print(package / "chart" if (package / "chart").is_dir() else package.parents[1] / "charts" / "apportion")


def main() -> None:
    escape_all_output()
    try:
        app(prog_name="apportion")
    except InputError as error:
        _fail(str(error))
    except ModuleNotFoundError as error:
        if (extra := EXTRAS.get(error.name or "")) is None:
            raise
        _fail(
            f'This command needs the extra "{extra}". Install Apportion again with it, as in: pip install ".[{extra}]"'
        )
    except BrokenPipeError:  # As in `apportion export | head`.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def _fail(message: str) -> None:
    print(f"Error: {message}", file=sys.stderr)
    sys.exit(2)
