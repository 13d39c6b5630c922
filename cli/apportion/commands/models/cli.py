"""The command line of `apportion models`."""

from typing import Annotated

import typer

from apportion.options import AppName, AsJson, Kubeconfig, Namespace, OnlyApp, Pool, one_of
from apportion_models.errors import InputError

RoutingPool = Annotated[
    str | None, typer.Option("--pool", metavar="NAME", help="In place of APP: this pool's routing of Jobs.")
]

model_commands = typer.Typer(rich_markup_mode=None)


@model_commands.callback(invoke_without_command=True)
def _models(
    context: typer.Context,
    kubeconfig: Kubeconfig = None,
    namespace: Namespace = None,
    name: OnlyApp = None,
    pool: Pool = None,
    as_json: AsJson = False,
) -> None:
    """List trained models, or promote, pin or roll back one."""
    if context.invoked_subcommand is None:
        list_models(kubeconfig, namespace, name, pool, as_json)
    elif kubeconfig or namespace or name or pool or as_json:  # Ignoring a kubeconfig would change the wrong cluster.
        raise InputError(f"Put the options after {context.invoked_subcommand}, not before it.")


@model_commands.command("list", epilog="Example: apportion models list --app shop/checkout")
def list_models(
    kubeconfig: Kubeconfig = None,
    namespace: Namespace = None,
    name: OnlyApp = None,
    pool: Pool = None,
    as_json: AsJson = False,
) -> None:
    """List the models, with their phase and their gain."""
    from apportion.commands.models.scaling import show_models

    show_models(kubeconfig, namespace, name, pool, as_json)


@model_commands.command(epilog="Example: apportion models promote checkout-20270104-0600-3fa9")
def promote(
    name: Annotated[
        str, typer.Argument(metavar="MODEL", help="A RoutingModel, or a ScalingModel as NAME or NAMESPACE/NAME.")
    ],
    force: Annotated[
        bool, typer.Option("--force", help="Even if it has not passed its gate or trial, or was demoted.")
    ] = False,
    kubeconfig: Kubeconfig = None,
    namespace: Namespace = None,
    as_json: AsJson = False,
) -> None:
    """Put a model in charge of its app, or of its pool's Jobs."""
    from apportion.commands.models import scaling

    scaling.promote(kubeconfig, namespace, name, force, as_json)


@model_commands.command(epilog="Example: apportion models rollback shop/checkout")
def rollback(
    name: AppName = None,
    pool: RoutingPool = None,
    kubeconfig: Kubeconfig = None,
    namespace: Namespace = None,
    as_json: AsJson = False,
) -> None:
    """Withdraw the last promotion. The model before it takes over, or else the untrained policy."""
    owner = one_of(name, "--pool", pool)

    from apportion.commands.models import routing, scaling

    if pool:
        routing.roll_back(kubeconfig, owner, as_json)
    else:
        scaling.roll_back(kubeconfig, namespace, owner, as_json)


@model_commands.command(epilog="Example: apportion models pin shop/checkout queueing")
def pin(
    names: Annotated[
        list[str],
        typer.Argument(metavar="[APP] MODEL", help='For no model: "queueing" for an app, "hand-index" for a pool.'),
    ],
    pool: RoutingPool = None,
    kubeconfig: Kubeconfig = None,
    namespace: Namespace = None,
    as_json: AsJson = False,
) -> None:
    """Keep an app, or a pool's routing, on one model whatever is promoted."""
    if len(names) != (1 if pool else 2):
        raise InputError("Name either an APP or --pool, and then a MODEL.")
    _pin(None if pool else names[0], pool, names[-1], kubeconfig, namespace, as_json)


@model_commands.command(epilog="Example: apportion models unpin shop/checkout")
def unpin(
    name: AppName = None,
    pool: RoutingPool = None,
    kubeconfig: Kubeconfig = None,
    namespace: Namespace = None,
    as_json: AsJson = False,
) -> None:
    """Let an app, or a pool's routing, follow promotions again."""
    _pin(name, pool, None, kubeconfig, namespace, as_json)


def _pin(
    app: str | None, pool: str | None, model: str | None, kubeconfig: Kubeconfig, namespace: Namespace, as_json: bool
) -> None:
    owner = one_of(app, "--pool", pool)

    from apportion.commands.models import routing, scaling

    if pool:
        routing.pin(kubeconfig, owner, model, as_json)
    else:
        scaling.pin(kubeconfig, namespace, owner, model, as_json)
