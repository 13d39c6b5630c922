"""`apportion explain APP`: what the operator saw, the value curve, the limit that bound, and the last change."""

from collections.abc import Callable
from pathlib import Path

from rich.console import RenderableType
from rich.padding import Padding
from rich.table import Table
from rich.text import Text

from apportion.commands.explain.curve import drawing, legend, marks_of, why_this_count
from apportion.commands.explain.limits import LIMITS_IN_WORDS
from apportion.inputs.ages import ago
from apportion.inputs.app_story import dated_summary
from apportion.inputs.liveness import Operators, pool_and_apps
from apportion.inputs.resources import find_resource, scheduled_in_words
from apportion.inputs.retelling import retold
from apportion.terminal import cell, print_json, show, table
from apportion_controller.kube.client import Json, Kube
from apportion_models.domain.sla import SIGNALS_IN_WORDS
from apportion_models.units import format_duration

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
    "backlogMessages": lambda count: f"{count:.0f} message{'s' * (round(count) != 1)} waiting",
    "waitSeconds": lambda seconds: f"longest wait {format_duration(seconds)}",
    "inFlightMessages": "{:.0f} in flight".format,
    "arrivalsPerSecond": "{:.4g}/s arriving".format,
    "completionsPerSecond": "{:.4g}/s finished".format,
    "demandedReplicas": "demand for {:.1f} replicas".format,
    "promptTokensPerSecond": "{:.0f} prompt tokens/s".format,
    "generatedTokensPerSecond": "{:.0f} generated tokens/s".format,
    "runningRequests": lambda count: f"{count:.0f} request{'s' * (round(count) != 1)} running",
    "waitingRequests": "{:.0f} waiting".format,
    "kvCacheShare": "KV cache {:.0%} full".format,
}


def show_explanation(kubeconfig: Path | None, name: str, namespace: str | None, as_json: bool) -> None:
    kube = Kube(kubeconfig)
    app = find_resource(kube, "ManagedApp", name, namespace)
    pool, neighbours = pool_and_apps(kube, app["spec"]["poolRef"]["name"], app["metadata"]["namespace"])
    operators, status = Operators.read(kube), app.get("status", {})
    operator, time = operators.liveness(pool, neighbours), operators.clock(pool).for_status(app)
    story = dated_summary(app, time, operator)
    story |= {key: status.get(key) for key in ("decision", "lastScale", "conditions")}
    story["conditionAgeSeconds"] = {
        each["type"]: time.operator_age(each.get("lastTransitionTime")) for each in story["conditions"] or ()
    }
    if as_json:
        print_json(story)
        return

    target = app["spec"]["scaleTargetRef"]
    title = f"{story['namespace']}/{story['name']}: {target['kind']}/{target['name']}"
    show(Text(f"{title}, {story['mode']} in pool {story['pool']}", style="bold"), operator.as_text())
    show("", cell(story["summary"]))
    when = ago(story["statusAgeSeconds"]) + ", before the spec was changed" * (story["state"] == "Pending")
    _section(f"What the operator saw {when}", _facts(_evidence(story)))
    if decision := story["decision"]:
        if "objectives" in decision:
            _section("How the objectives stood then", _objectives(story))
            if any(each.get("binds") for each in decision["objectives"]):
                show(_indented("The objective that needs the most replicas is the one that binds."))
        if decision.get("curve"):
            _show_curve(story)
    _section("The last change", _facts(_last_change(story)))
    stand = "" if operator.state == "Running" and story["state"] != "Pending" else f", as they stood {when}"
    _section(f"Conditions{stand}", _facts(_conditions(story)))


def _section(title: str, rows: Table) -> None:
    if rows.row_count:
        show("", Text(title, style="bold"), _indented(rows))


def _indented(part: RenderableType) -> Padding:
    return Padding(part, (0, 0, 0, 2), expand=False)


def _facts(facts: list[tuple[str, str]]) -> Table:
    rows = Table.grid(padding=(0, 2))
    rows.add_column(no_wrap=True)
    rows.add_column(overflow="fold")
    for label, text in facts:
        rows.add_row(label, text)
    return rows


def _evidence(story: Json) -> list[tuple[str, str]]:
    facts = [("Work", _KINDS.get(kind) or kind)] if (kind := story["workKind"]) else []
    if seen := story["readings"]:
        facts.append(("Readings", _readings(seen)))
    if limits := story["scheduled"]:
        facts.append(("Schedule", f"spec.schedules {scheduled_in_words(limits, past=True)}"))
    if decision := story["decision"]:
        facts.append(("A replica", _replica(decision)))
        if learned := decision.get("learnedReplica"):
            facts.append(("Learned", _learned(learned)))
        trained = "a trained model" if decision["policy"] == "Hybrid" else "built in, needs no training"
        facts.append(("Decided by", f"policy {decision['policy']}, model {decision['model']} ({trained})"))
        if other := decision.get("alternative"):
            counts = f"{other['wantedReplicas']} replicas, against {decision['wantedReplicas']}"
            facts.append(("Otherwise", f"policy {other['policy']}, model {other['model']}, would ask for {counts}"))
    return facts


def _replica(decision: Json) -> str:
    text = f"cost {decision['pricePerReplicaHour']:g} an hour and took {decision['startupSeconds']:g}s to start"
    if knee := decision.get("kneeRequestsPerSecond"):
        text += f"; it could serve about {knee:.3g} requests/s before missing the objective"
    if rate := decision.get("workerMessagesPerSecond"):
        text += f"; it finished about {rate:.3g} messages/s"
    return text


def _show_curve(story: Json) -> None:
    values = {point["replicas"]: point["valuePerHour"] for point in story["decision"]["curve"]}
    marks, limit = marks_of(story), story["limit"]
    show("", Text(f"The value curve, drawn {ago(story['statusAgeSeconds'])}", style="bold"))
    meaning = "Net value is what the app was expected to be worth per hour, less the price of its replicas."
    show(_indented(f"{meaning} Only the differences between counts matter."), "", *drawing(values, marks))
    show("", _indented(_facts(legend(marks))))
    facts = [("Choice", why_this_count(values, marks, limit, story["decision"]["pricePerReplicaHour"]))]
    facts.append(("Limit", f"{limit}. {LIMITS_IN_WORDS.get(limit, '')}" if limit else "None applied."))
    _section("Why this count", _facts(facts))


def _last_change(story: Json) -> list[tuple[str, str]]:
    if not (change := story["lastScale"]):
        return []
    facts = [("What", retold(change["reason"], story["lastScaleAgeSeconds"], still_true=False))]
    facts.append(("When", change["time"]))
    for key, sign in (("gained", "+"), ("paid", "-")):
        if moves := change.get(key):
            facts.append((f"Who {key}", ", ".join(f"{m['app']} ({sign}{m['replicas']})" for m in moves)))
    return facts


def _conditions(story: Json) -> list[tuple[str, str]]:
    """The age is that of True or False. The reason may have changed since."""
    facts = []
    for each in story["conditions"] or ():
        age = story["conditionAgeSeconds"][each["type"]]
        truth = each["status"] if age is None else f"Became {each['status']} {ago(age)}"
        facts.append((each["type"], f"{truth}. {each['reason']}: {each['message']}"))
    return facts


def _readings(seen: Json) -> str:
    parts = [words(seen[key]) for key, words in _READINGS.items() if key in seen]
    ready, noun = seen["readyReplicas"], "replica" if "runningRequests" in seen else "pod"
    return ", ".join([*parts, f"{ready} Ready {noun}{'s' * (ready != 1)}"])


def _learned(replica: Json) -> str:
    step, request = format_duration(replica["stepSeconds"]), format_duration(replica["requestSeconds"])
    prompt = format_duration(1000 * replica["promptTokenSeconds"])
    batch = f"a batch held {replica['batchLimit']}" if "batchLimit" in replica else "no batch had been full"
    costs = f"a step took {step}, plus {request} for each running request and {prompt} for 1,000 prompt tokens"
    return f"{costs}; {batch}; it was {replica['busyShare']:.0%} busy"


def _objectives(story: Json) -> Table:
    rows = table("SLACurve", "Judges", ">Target", ">Measured", "Met", ">Needed", "")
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
