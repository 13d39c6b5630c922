"""`apportion explain`: the curve, who gained, who paid, and the limit that bound."""

from collections.abc import Callable
from pathlib import Path

from rich.table import Table
from rich.text import Text

from apportion.inputs.resources import app_summary, find_resource, scheduled_in_words
from apportion.terminal import cell, print_json, show, table
from apportion_controller.kube.client import Json, Kube
from apportion_models.domain.sla import SIGNALS_IN_WORDS
from apportion_models.units import format_duration

BAR_WIDTH = 30
_KINDS = {
    "Requests": "Requests, valued by their latency",
    "Tokens": "Tokens, valued by how soon and how fast a model server replies",
    "Queue": "Queue, valued by how long its oldest message has waited",
    "Demand": "Demand, valued by the share of the demanded replicas that it has",
    "Batch": "Batch, valued by its Ready replicas",
}
_READINGS: dict[str, Callable[[float], str]] = {
    "requestsPerSecond": "{:.4g} requests/s in total".format,
    "latencySeconds": lambda seconds: f"latency {format_duration(seconds)}",
    "failuresPerSecond": "{:.3g} failures/s".format,
    "backlogMessages": "{:.0f} messages waiting".format,
    "waitSeconds": lambda seconds: f"longest wait {format_duration(seconds)}",
    "inFlightMessages": "{:.0f} in flight".format,
    "arrivalsPerSecond": "{:.4g}/s arriving".format,
    "completionsPerSecond": "{:.4g}/s finished".format,
    "demandedReplicas": "demand for {:.1f} replicas".format,
    "promptTokensPerSecond": "{:.0f} prompt tokens/s".format,
    "generatedTokensPerSecond": "{:.0f} generated tokens/s".format,
    "runningRequests": "{:.0f} requests running".format,
    "waitingRequests": "{:.0f} waiting".format,
    "kvCacheShare": "KV cache {:.0%} full".format,
}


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
        if "objectives" in story["decision"]:
            show("", _objectives(story))
        show("", _curve(story))


def _facts(story: Json) -> list[tuple[str, str]]:
    facts = [("Work", _KINDS.get(kind) or kind)] if (kind := story["workKind"]) else []
    if seen := story["readings"]:
        facts.append(("Readings", f"{_readings(seen)}, at {seen['time']}"))
    if limits := story["scheduled"]:
        facts.append(("Schedule", f"spec.schedules {scheduled_in_words(limits)} now"))
    if decision := story["decision"]:
        facts.append(("Decided by", f"policy {decision['policy']}, model {decision['model']}, at {decision['time']}"))
        if other := decision.get("alternative"):
            counts = f"{other['wantedReplicas']} replicas, against {decision['wantedReplicas']}"
            facts.append(("Otherwise", f"policy {other['policy']}, model {other['model']}, would ask for {counts}"))
        text = f"costs {decision['pricePerReplicaHour']:g}/h and starts in {decision['startupSeconds']:g}s"
        if knee := decision.get("kneeRequestsPerSecond"):
            text += f"; its knee is near {knee:.3g} requests/s"
        if rate := decision.get("workerMessagesPerSecond"):
            text += f"; it finishes about {rate:.3g} messages/s"
        facts.append(("A replica", text))
        if learned := decision.get("learnedReplica"):
            facts.append(("Learned", _learned(learned)))
        facts.append(("Limit", story["limit"] or "none"))
    if change := story["lastScale"]:
        facts.append(("Last change", f"at {change['time']}. {change['reason']}"))
        for key, sign in (("gained", "+"), ("paid", "-")):
            if moves := change.get(key):
                facts.append((f"Who {key}", ", ".join(f"{m['app']} ({sign}{m['replicas']})" for m in moves)))
    facts += [(c["type"], f"{c['status']} ({c['reason']}): {c['message']}") for c in story["conditions"] or ()]
    return facts


def _readings(seen: Json) -> str:
    parts = [words(seen[key]) for key, words in _READINGS.items() if key in seen]
    ready, noun = seen["readyReplicas"], "replica" if "runningRequests" in seen else "pod"
    return ", ".join([*parts, f"{ready} Ready {noun}{'s' * (ready != 1)}"])


def _learned(replica: Json) -> str:
    step, request = format_duration(replica["stepSeconds"]), format_duration(replica["requestSeconds"])
    prompt = format_duration(1000 * replica["promptTokenSeconds"])
    batch = f"a batch holds {replica['batchLimit']}" if "batchLimit" in replica else "no batch has been full"
    costs = f"a step takes {step}, plus {request} for each running request and {prompt} for 1,000 prompt tokens"
    return f"{costs}; {batch}; it is {replica['busyShare']:.0%} busy"


def _objectives(story: Json) -> Table:
    rows = table("Curve", "Judges", ">Target", ">Measured", "Met", ">Calls for", "")
    for each in story["decision"]["objectives"]:
        statistic = f"p{each['percentile']:g}" if "percentile" in each else "mean"
        signal = SIGNALS_IN_WORDS.get(each["signal"], each["signal"])
        rows.add_row(
            each["curve"],
            "longest wait" if story["workKind"] == "Queue" else f"{statistic} {signal}",
            format_duration(each["targetSeconds"]),
            format_duration(each["measuredSeconds"]) if "measuredSeconds" in each else "-",
            "yes" if each["met"] else "no",
            cell(each.get("wantedReplicas")),
            "binds" if each.get("binds") else "",
            style="" if each["met"] else "yellow",
        )
    return rows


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
