"""The command line of `apportion import`."""

from typing import Annotated

import typer

from apportion.options import AsJson, Kubeconfig

IMPORT_EXAMPLE = "Example: apportion import hpa.yaml --pool shared --preset istio --latency 250ms > apportion.yaml"


def import_autoscalers(
    files: Annotated[
        list[str] | None,
        typer.Argument(metavar="FILE", help="Manifests, a folder of them, or - for standard input."),
    ] = None,
    pool: Annotated[
        str | None, typer.Option(metavar="NAME", help='The CapacityPool to join. The default is "default".')
    ] = None,
    preset: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="Scale every app on the request latency that this measures, such as istio."),
    ] = None,
    histogram: Annotated[
        str | None, typer.Option(metavar="NAME", help="In place of a preset: your own request latency histogram.")
    ] = None,
    unit: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="The histogram's: seconds or milliseconds. The default follows its name."),
    ] = None,
    workload_label: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="The histogram's label that holds the workload's name. The default is app."),
    ] = None,
    latency: Annotated[
        str | None,
        typer.Option(
            metavar="DURATION",
            help="The latency to stay within, or a message's wait. The default is 500ms, 2m for a queue, 15m for SQS.",
        ),
    ] = None,
    percentile: Annotated[
        float | None, typer.Option(metavar="NUMBER", help="The percentile that is judged. The default is 95.")
    ] = None,
    penalty_per_hour: Annotated[
        float | None,
        typer.Option(
            metavar="NUMBER", help="What an hour above that latency costs. The default is 10, 1000 for a model server."
        ),
    ] = None,
    tier: Annotated[
        str | None,
        typer.Option(
            metavar="NAME",
            help="In place of a penalty: critical, high, normal or low. Sets it from the price of each app's replicas.",
        ),
    ] = None,
    first_token: Annotated[
        str | None,
        typer.Option(
            metavar="DURATION", help="A model server's time to the first token. The default is 2500ms, 2s for SGLang."
        ),
    ] = None,
    between_tokens: Annotated[
        str | None,
        typer.Option(metavar="DURATION", help="A model server's mean time between tokens. The default is 100ms."),
    ] = None,
    namespace: Annotated[
        str | None,
        typer.Option(
            "--namespace", "-n", metavar="NAME", help="Only this namespace. Manifests that name none are put in it."
        ),
    ] = None,
    kubeconfig: Kubeconfig = None,
    as_json: AsJson = False,
) -> None:
    """Convert HPAs and KEDA ScaledObjects to apps in Shadow mode.

    Queue, cron, CPU and Prometheus triggers carry over, unless --preset or --histogram is given.
    An autoscaler on the metrics of vLLM or SGLang becomes a model server with two curves.
    A latency SLO of Pyrra, Sloth or OpenSLO gives its app the objective and the histogram.
    Without a FILE, it reads them from the cluster. It changes nothing: the resources go to standard output, and what
    was assumed or could not carry over goes to standard error.
    """
    from apportion.commands.importing.choices import Choices
    from apportion.commands.importing.run import run_import

    objectives = (latency, percentile, penalty_per_hour, first_token, between_tokens, tier)
    choices = Choices(pool, namespace, preset, histogram, unit, workload_label, *objectives)
    run_import(files or [], kubeconfig, choices, as_json)
