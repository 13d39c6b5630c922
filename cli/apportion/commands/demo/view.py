"""The demo's live picture. It shows only what kubectl and the load generator can see."""

from collections.abc import Mapping, Sequence

import numpy as np
from rich.console import Group
from rich.text import Text

from apportion.commands.demo.plan import BATCH_APP, WebApp
from apportion.terminal import table
from apportion_controller.kube.client import Json
from apportion_loadgen.generator import LoadResults
from apportion_models.units import format_duration

RECENT_SECONDS = 4
_LEVELS = "▁▂▃▄▅▆▇█"
_SPARK_WIDTH = 16


def picture(
    apps: Sequence[WebApp],
    results: Mapping[str, LoadResults],
    deployments: Mapping[str, Json],
    pool: Json,
    elapsed: float,
) -> Group:
    rows = table("App", "Traffic", ">Req/s", ">p95", ">Goal", "Replicas (□ starting)")
    for app in apps:
        recent = [o for o in results[app.name].outcomes[-2000:] if o.due_seconds > elapsed - RECENT_SECONDS]
        latencies = [outcome.latency_seconds if outcome.ok else np.inf for outcome in recent]
        p95 = float(np.percentile(latencies, 95, method="higher")) if recent else 0.0
        shown = "failing" if np.isinf(p95) else format_duration(p95) if recent else "-"
        rows.add_row(
            app.name,
            _sparkline(app, elapsed),
            f"{len(recent) / np.clip(elapsed, 1, RECENT_SECONDS):.0f}",
            Text(shown, style="red" if p95 > app.objective_seconds else "green"),
            format_duration(app.objective_seconds),
            pods_bar(deployments[app.name]),
        )
    rows.add_row(BATCH_APP, "batch", "", "", "", pods_bar(deployments[BATCH_APP]))
    status = pool.get("status", {})
    use = f"{status['summary']} allocated, {status['wanted']['cpu']} wanted" if "summary" in status else "starting"
    return Group("", Text(f"{elapsed:.0f}s of {apps[0].load.seconds:.0f}s   Pool: {use}", style="bold"), rows)


def _sparkline(app: WebApp, elapsed: float) -> Text:
    """The whole run's load, bright as far as it has come."""
    shape = app.load.squeezed_into(1, _SPARK_WIDTH).scaled_to(len(_LEVELS) - 1)
    text = Text("".join(_LEVELS[round(level)] for level in shape.values))
    text.stylize("dim", start=int(np.ceil(_SPARK_WIDTH * elapsed / app.load.seconds)))
    return text


def pods_bar(deployment: Json) -> str:
    replicas = deployment["spec"]["replicas"]
    ready = min(deployment.get("status", {}).get("readyReplicas", 0), replicas)
    return f"{replicas:2} {'■' * ready}{'□' * (replicas - ready)}"
