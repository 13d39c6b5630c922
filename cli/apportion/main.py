"""The command line. Each command imports what it needs when it runs, so that --help answers at once."""

import importlib.util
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
AppName = Annotated[str, typer.Argument(metavar="APP", help="A ManagedApp, as NAME or NAMESPACE/NAME.")]
OnlyApp = Annotated[str | None, typer.Option("--app", metavar="APP", help="Only NAME or NAMESPACE/NAME.")]


class ExportFormat(StrEnum):
    CSV = "csv"
    JSONL = "jsonl"


class Engine(StrEnum):
    FLUID = "fluid"
    REQUEST = "request"


class Learner(StrEnum):
    DELAY_AWARE = "delay-aware"
    SARSA = "sarsa"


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
    name: AppName,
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
    name: OnlyApp = None,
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
            help="static, hpa, hpa-tuned, hpa-quota, mm1, queueing, sarsa, hybrid or oracle; repeat it to compare. "
            "The default is all but mm1, sarsa and hybrid.",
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


@app.command(epilog="Example: apportion train --store sqlite:///apportion.db --app shop/checkout")
def train(
    store: Store = DEFAULT_STORE,
    kubeconfig: Kubeconfig = None,
    pool: Pool = None,
    namespace: Namespace = None,
    name: OnlyApp = None,
    learner: Annotated[Learner, typer.Option(help="sarsa is the paper's network.")] = Learner.DELAY_AWARE,
    min_history: Annotated[
        str | None, typer.Option(metavar="DURATION", help="The shortest log to train on. The default is 1200 windows.")
    ] = None,
    seed: Annotated[int, typer.Option(min=0, max=2**32, help="The same seed and log give the same model.")] = 0,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Train and judge, but store nothing.")] = False,
    every: Annotated[str | None, typer.Option(metavar="DURATION", help="Keep running, and train this often.")] = None,
    as_json: AsJson = False,
) -> None:
    """Train a model for each app from the transition log, and promote those that pass the gate."""
    history_seconds = seconds_in("--min-history", min_history) if min_history else None
    if every:
        from apportion.schedule import repeat

        if as_json:
            raise InputError("--json prints one document, so it cannot go with --every.")
        if importlib.util.find_spec("torch") is None:
            raise ModuleNotFoundError(name="torch")
        given = {"store": store, "kubeconfig": kubeconfig, "pool": pool, "namespace": namespace, "app": name}
        given |= {"learner": learner, "min-history": min_history, "seed": str(seed)}
        options = [f"--{option}={value}" for option, value in given.items() if value] + ["--dry-run"] * dry_run
        repeat(["train", *options], seconds_in("--every", every))

    from apportion.train import Selection, run_training
    from apportion_models.training.trainer import Options

    chosen = Options("Sarsa" if learner is Learner.SARSA else "DelayAware", seed, history_seconds)
    run_training(kubeconfig, store, Selection(pool, namespace, name), chosen, dry_run, as_json)


model_commands = typer.Typer(rich_markup_mode=None)
app.add_typer(model_commands, name="models", epilog="Example: apportion models --app shop/checkout")


@model_commands.callback(invoke_without_command=True)
def _models(
    context: typer.Context,
    kubeconfig: Kubeconfig = None,
    namespace: Namespace = None,
    name: OnlyApp = None,
    as_json: AsJson = False,
) -> None:
    """List trained models, or promote, pin or roll back one."""
    if context.invoked_subcommand is None:
        list_models(kubeconfig, namespace, name, as_json)
    elif kubeconfig or namespace or name or as_json:  # Ignoring a kubeconfig would change the wrong cluster.
        raise InputError(f"Put the options after {context.invoked_subcommand}, not before it.")


@model_commands.command("list", epilog="Example: apportion models list --app shop/checkout")
def list_models(
    kubeconfig: Kubeconfig = None, namespace: Namespace = None, name: OnlyApp = None, as_json: AsJson = False
) -> None:
    """List the models, with their phase and their gain in the twin."""
    from apportion.models import show_models

    show_models(kubeconfig, namespace, name, as_json)


@model_commands.command(epilog="Example: apportion models promote checkout-20270104-0600-3fa9")
def promote(
    name: Annotated[str, typer.Argument(metavar="MODEL", help="A ScalingModel, as NAME or NAMESPACE/NAME.")],
    force: Annotated[bool, typer.Option("--force", help="Even if it failed the gate, or was demoted.")] = False,
    kubeconfig: Kubeconfig = None,
    namespace: Namespace = None,
    as_json: AsJson = False,
) -> None:
    """Put a model in charge of its app."""
    from apportion import models

    models.promote(kubeconfig, namespace, name, force, as_json)


@model_commands.command(epilog="Example: apportion models rollback shop/checkout")
def rollback(
    name: AppName, kubeconfig: Kubeconfig = None, namespace: Namespace = None, as_json: AsJson = False
) -> None:
    """Withdraw an app's last promotion. The model before it takes over, or else queueing."""
    from apportion import models

    models.roll_back(kubeconfig, namespace, name, as_json)


@model_commands.command(epilog="Example: apportion models pin shop/checkout queueing")
def pin(
    name: AppName,
    model: Annotated[str, typer.Argument(metavar="MODEL", help='One of its ScalingModels, or "queueing" for none.')],
    kubeconfig: Kubeconfig = None,
    namespace: Namespace = None,
    as_json: AsJson = False,
) -> None:
    """Keep an app on one model, whatever is promoted."""
    from apportion import models

    models.pin(kubeconfig, namespace, name, model, as_json)


@model_commands.command(epilog="Example: apportion models unpin shop/checkout")
def unpin(name: AppName, kubeconfig: Kubeconfig = None, namespace: Namespace = None, as_json: AsJson = False) -> None:
    """Let an app follow promotions again."""
    from apportion import models

    models.pin(kubeconfig, namespace, name, None, as_json)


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
