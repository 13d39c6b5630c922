"""The command line of `apportion check`."""

from typing import Annotated

import typer

from apportion.options import AsJson, Files, Kubeconfig, Namespace, PrometheusUrl


def check(
    files: Files = None,
    prometheus: PrometheusUrl = None,
    offline: Annotated[bool, typer.Option("--offline", help="Check the files alone, without a cluster.")] = False,
    kubeconfig: Kubeconfig = None,
    namespace: Namespace = None,
    as_json: AsJson = False,
) -> None:
    """Check resources, their workloads and their metrics, and print the PromQL."""
    from apportion.commands.check.run import run_check

    run_check(files or [], kubeconfig, namespace, prometheus, offline, as_json)
