"""`apportion explain`: the curve, who gained, who paid, and the limit that bound."""

from pathlib import Path

from rich.table import Table
from rich.text import Text

from apportion.inputs.resources import app_summary, find_resource
from apportion.terminal import print_json, show, table
from apportion_controller.kube.client import Json, Kube
from apportion_models.units import format_duration

BAR_WIDTH = 30


def show_explanation(kubeconfig: Path | None, name: str, namespace: str | None, as_json: bool) -> None:
    app = find_resource(Kube(kubeconfig), "ManagedApp", name, namespace)
    status = app.get("status", {})
    story = app_summary(app) | {key: status.get(key) for key in ("decision", "lastScale", "conditions")}
    if as_json:
        print_json(story)
        return

    target = app["spec"]["scaleTargetRef"]
    title = f"{story['namespace']}/{story['name']}: {target['kind']}/{target['name']}"
    show(Text(f"{title}, {story['mode']} in pool {story['pool']}", style="bold"), story["reason"], "")
    facts = Table.grid(padding=(0, 2))
    for label, text in _facts(story):
        facts.add_row(label, text)
    show(facts)
    if story["decision"]:
        show("", _curve(story))


def _facts(story: Json) -> list[tuple[str, str]]:
    facts = []
    if seen := story["readings"]:
        text = f"{seen['requestsPerSecond']:.4g} requests/s in total on {seen['readyReplicas']} Ready pods"
        if "latencySeconds" in seen:
            text += f", latency {format_duration(seen['latencySeconds'])}"
        if "failuresPerSecond" in seen:
            text += f", {seen['failuresPerSecond']:.3g} failures/s"
        facts.append(("Readings", f"{text}, at {seen['time']}"))
    if decision := story["decision"]:
        facts.append(("Decided by", f"policy {decision['policy']}, model {decision['model']}, at {decision['time']}"))
        if other := decision.get("alternative"):
            counts = f"{other['wantedReplicas']} replicas, against {decision['wantedReplicas']}"
            facts.append(("Otherwise", f"policy {other['policy']}, model {other['model']}, would ask for {counts}"))
        text = f"costs {decision['pricePerReplicaHour']:g}/h and starts in {decision['startupSeconds']:g}s"
        if knee := decision.get("kneeRequestsPerSecond"):
            text += f"; its knee is near {knee:.3g} requests/s"
        facts += [("A replica", text), ("Limit", story["limit"] or "none")]
    if change := story["lastScale"]:
        facts.append(("Last change", f"at {change['time']}. {change['reason']}"))
        for key, sign in (("gained", "+"), ("paid", "-")):
            if moves := change.get(key):
                facts.append((f"Who {key}", ", ".join(f"{m['app']} ({sign}{m['replicas']})" for m in moves)))
    facts += [(c["type"], f"{c['status']} ({c['reason']}): {c['message']}") for c in story["conditions"] or ()]
    return facts


def _curve(story: Json) -> Table:
    marks = {name: story[f"{name}Replicas"] for name in ("current", "desired", "recommended")}
    marks["best"] = story["decision"]["wantedReplicas"]
    points = story["decision"]["curve"]
    values = [point["valuePerHour"] for point in points]
    rows = table(">Replicas", ">Net value/h", "", "")
    for point, value in zip(points, values, strict=True):
        length = round(BAR_WIDTH * (value - min(values)) / (max(values) - min(values) or 1))
        names = ", ".join(name for name, count in marks.items() if count == point["replicas"])
        rows.add_row(str(point["replicas"]), f"{value:.3f}", "#" * length, names)
    return rows
