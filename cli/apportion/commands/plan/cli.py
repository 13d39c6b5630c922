"""The command line of `apportion plan`."""

from typing import Annotated

import typer

from apportion.options import AsJson, Kubeconfig, Pool


def plan(
    node: Annotated[
        str | None,
        typer.Option(
            metavar="AMOUNTS",
            help="What one step adds, such as cpu=8,memory=32Gi or nvidia.com/gpu=8. The default is about a tenth.",
        ),
    ] = None,
    kubeconfig: Kubeconfig = None,
    pool: Pool = None,
    as_json: AsJson = False,
) -> None:
    """Show what more capacity would buy, and which app hurts first with less."""
    from apportion.commands.plan.run import show_plan

    show_plan(kubeconfig, pool, node, as_json)
