"""The command line of `apportion train`."""

import importlib.util
import os
from enum import StrEnum
from typing import Annotated

import typer

from apportion.options import (
    DEFAULT_STORE,
    AsJson,
    Kubeconfig,
    Namespace,
    OnlyApp,
    Pool,
    PoolSelector,
    PrometheusUrl,
    Store,
    seconds_in,
)
from apportion_models.errors import InputError


class Learner(StrEnum):
    DELAY_AWARE = "delay-aware"
    SARSA = "sarsa"


class RoutingLearner(StrEnum):
    CONSTRAINED = "constrained"
    NETWORK = "network"
    SIGN = "sign"
    S_MODEL = "s-model"
    GENETIC = "genetic"


def train(
    store: Store = DEFAULT_STORE,
    kubeconfig: Kubeconfig = None,
    pool: Pool = None,
    pool_selector: PoolSelector = "",
    namespace: Namespace = None,
    name: OnlyApp = None,
    learner: Annotated[Learner, typer.Option(help="sarsa is the paper's network.")] = Learner.DELAY_AWARE,
    min_history: Annotated[
        str | None, typer.Option(metavar="DURATION", help="The shortest log to train on. The default is 1200 windows.")
    ] = None,
    from_prometheus: Annotated[
        str | None,
        typer.Option(metavar="DURATION", help="Train apps on this much history, such as 7d, not on the store."),
    ] = None,
    prometheus: PrometheusUrl = None,
    routing_learner: Annotated[
        RoutingLearner, typer.Option(help="For Jobs. All but the default follow the paper.")
    ] = RoutingLearner.CONSTRAINED,
    min_jobs: Annotated[int, typer.Option(min=2, help="The fewest new finished Jobs to train a router on.")] = 100,
    trial_block: Annotated[
        str | None,
        typer.Option(
            metavar="DURATION", help="How long a new router and the old each route. The default is 60 windows."
        ),
    ] = None,
    seed: Annotated[int, typer.Option(min=0, max=2**32, help="The same seed and log give the same model.")] = 0,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Train and judge, but store nothing.")] = False,
    skips_ok: Annotated[
        bool, typer.Option("--skips-ok", help="Exit with 0 even if there is nothing to train yet.")
    ] = False,
    every: Annotated[str | None, typer.Option(metavar="DURATION", help="Keep running, and train this often.")] = None,
    as_json: AsJson = False,
) -> None:
    """Train a model for each app and a router for each pool, and promote those that prove better."""
    block_seconds = seconds_in("--trial-block", trial_block) if trial_block else None
    history_seconds = seconds_in("--min-history", min_history) if min_history else None
    past_seconds = seconds_in("--from-prometheus", from_prometheus) if from_prometheus else None
    if prometheus and not from_prometheus:
        raise InputError("--prometheus says where history is read, so it needs --from-prometheus.")
    if every:
        from apportion.commands.train.schedule import repeat

        if as_json:
            raise InputError("--json prints one document, so it cannot go with --every.")
        if importlib.util.find_spec("torch") is None:
            raise ModuleNotFoundError(name="torch")
        os.environ["APPORTION_STORE"] = store  # Not an argument, where a password would show in the list of processes.
        given = {"kubeconfig": kubeconfig, "pool": pool, "namespace": namespace, "app": name}
        given |= {"learner": learner, "min-history": min_history, "seed": str(seed)}
        given |= {"routing-learner": routing_learner, "min-jobs": str(min_jobs), "trial-block": trial_block}
        given |= {"pool-selector": pool_selector, "from-prometheus": from_prometheus, "prometheus": prometheus}
        options = [f"--{option}={value}" for option, value in given.items() if value] + ["--dry-run"] * dry_run
        options += ["--skips-ok"] * skips_ok
        repeat(["train", *options], seconds_in("--every", every))

    from apportion.commands.train.history import Origin
    from apportion.commands.train.routing import RoutingOptions
    from apportion.commands.train.run import Selection, run_training
    from apportion_models.training.trainer import Options

    chosen = Options("Sarsa" if learner is Learner.SARSA else "DelayAware", seed, history_seconds)
    routing = RoutingOptions(routing_learner.title().replace("-", ""), min_jobs, block_seconds, seed, dry_run)
    origin = Origin(past_seconds, prometheus) if past_seconds else store
    run_training(
        kubeconfig, origin, Selection(pool, pool_selector, namespace, name, skips_ok), chosen, routing, as_json
    )
