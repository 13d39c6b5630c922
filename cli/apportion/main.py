"""The command line. Each command imports what it needs when it runs, so that --help answers at once."""

import os
import sys
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from apportion_models.errors import InputError
from apportion_models.units import parse_duration

app = typer.Typer(
    help="Move replicas to where they are worth most.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)

DEFAULT_STORE = "sqlite:///apportion.db"
# The module whose absence shows that an extra is not installed.
EXTRAS = {"rattler": "demo", "trustme": "demo", "numba": "simulate", "torch": "train"}

Kubeconfig = Annotated[
    Path | None,
    typer.Option(metavar="FILE", help="The default is $KUBECONFIG, the pod's ServiceAccount, or ~/.kube/config."),
]
Store = Annotated[str, typer.Option(metavar="URL", envvar="APPORTION_STORE", help="The transition log.")]
AsJson = Annotated[bool, typer.Option("--json", help="Print one JSON document and nothing else.")]
Namespace = Annotated[str | None, typer.Option("--namespace", "-n", metavar="NAME", help="Only this namespace.")]
Pool = Annotated[str | None, typer.Option(metavar="NAME", help="Only this pool.")]


class ExportFormat(StrEnum):
    CSV = "csv"
    JSONL = "jsonl"


class Engine(StrEnum):
    FLUID = "fluid"
    REQUEST = "request"


def seconds_in(option: str, text: str) -> float:
    try:
        return parse_duration(text)
    except ValueError as error:
        raise InputError(f"{option}: {error}.") from None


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
) -> None:
    """Run the operator."""
    host, _, port = listen.rpartition(":")
    if not host or not port.isdecimal() or not 0 < int(port) < 65536:
        raise InputError(f"--listen: {listen!r} is not HOST:PORT, such as 127.0.0.1:8080.")
    retention_seconds = seconds_in("--retention", retention)

    import logging

    from apportion_controller import operator

    logging.basicConfig(level=logging.WARNING, format="%(asctime)s %(levelname)s %(message)s")
    logging.getLogger("apportion_controller").setLevel(logging.INFO)
    operator.run(kubeconfig, store, host.strip("[]"), int(port), retention_seconds)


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
    as_json: AsJson = False,
) -> None:
    """Run the whole system, live, on a local cluster."""
    from apportion.demo.run import run_demo

    run_demo(seconds_in("--duration", duration), trace or [], column or [], as_json)


@app.command(epilog="Example: apportion status --pool shared")
def status(
    kubeconfig: Kubeconfig = None, pool: Pool = None, namespace: Namespace = None, as_json: AsJson = False
) -> None:
    """Show who has what in each pool."""
    from apportion.status import show_status

    show_status(kubeconfig, pool, namespace, as_json)


@app.command(epilog="Example: apportion explain shop/checkout")
def explain(
    name: Annotated[str, typer.Argument(metavar="APP", help="A ManagedApp, as NAME or NAMESPACE/NAME.")],
    kubeconfig: Kubeconfig = None,
    namespace: Namespace = None,
    as_json: AsJson = False,
) -> None:
    """Show why an app has the replicas that it has."""
    from apportion.explain import show_explanation

    show_explanation(kubeconfig, name, namespace, as_json)


@app.command(epilog="Example: apportion export --store sqlite:///apportion.db --app shop/checkout > checkout.csv")
def export(
    store: Store = DEFAULT_STORE,
    form: Annotated[ExportFormat, typer.Option("--format", help="CSV, or one JSON object a line.")] = ExportFormat.CSV,
    pool: Pool = None,
    name: Annotated[str | None, typer.Option("--app", metavar="APP", help="Only NAME or NAMESPACE/NAME.")] = None,
    since: Annotated[str | None, typer.Option(metavar="DURATION", help="Only the most recent, such as 24h.")] = None,
    as_json: AsJson = False,
) -> None:
    """Print the logged transitions."""
    from apportion.export import export_transitions

    since_seconds = seconds_in("--since", since) if since else None
    export_transitions(store, "json" if as_json else form, pool, name, since_seconds)


@app.command(epilog="Example: apportion trace grafana-export.csv --column checkout")
def trace(
    file: Annotated[Path, typer.Argument(metavar="FILE", help="CSV, or JSON from Prometheus or CloudWatch.")],
    column: Annotated[str | None, typer.Option(metavar="NAME", help="Which, if the file holds several.")] = None,
    as_json: AsJson = False,
) -> None:
    """Show how a trace file is read."""
    from apportion.trace import show_trace

    show_trace(file, column, as_json)


@app.command(epilog="Example: apportion simulate shop.yaml --policy hpa-tuned --policy queueing --report shop.html")
def simulate(
    scenario: Annotated[
        Path | None, typer.Argument(metavar="[SCENARIO]", help="A scenario file. The default is a built-in one.")
    ] = None,
    policy: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME",
            help="static, hpa, hpa-tuned, hpa-quota, mm1, queueing, sarsa or oracle; repeat it to compare. "
            "The default is all but mm1 and sarsa.",
        ),
    ] = None,
    engine: Annotated[
        Engine, typer.Option(help="request is the reference; fluid is for days of traffic.")
    ] = Engine.FLUID,
    seed: Annotated[int, typer.Option(min=0, help="The same seed gives the same result.")] = 0,
    report: Annotated[Path | None, typer.Option(metavar="FILE.html", help="Also write a page of charts.")] = None,
    as_json: AsJson = False,
) -> None:
    """Compare policies on simulated pods, under recorded or synthetic traffic."""
    from apportion.simulate import run_simulation

    run_simulation(scenario, policy or [], engine.value, seed, report, as_json)


@app.command(epilog='Example: helm install apportion "$(apportion chart)"')
def chart() -> None:
    """Print the folder of the Helm chart, which holds the CRDs in crds/."""
    package = Path(__file__).parent
    print(package / "chart" if (package / "chart").is_dir() else package.parents[1] / "charts" / "apportion")


def main() -> None:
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
