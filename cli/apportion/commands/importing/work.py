"""Choose an app's kind of work, its schedules and its minimum from its autoscaler's triggers."""

import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from pydantic import ValidationError

from apportion.commands.importing.foreign import ForeignAutoscaler
from apportion.commands.importing.notes import Notes, Topic
from apportion.commands.importing.presets import histogram_in, latency_advice, preset_in
from apportion.commands.importing.queues import QUEUE_TRIGGERS
from apportion.commands.importing.schedules import closing_of, floor_of
from apportion.commands.importing.triggers import Trigger, Unconvertible, cpu_metrics, query_metrics
from apportion.commands.importing.workloads import plain_environment
from apportion_models.specs.app import TOKEN_PRESETS, Metrics, ScaleTargetRef
from apportion_models.specs.base import MAX_REPLICAS
from apportion_models.specs.schedule import MAX_SCHEDULES

# Only these are looked up in a workload's environment, where the others may be logins.
_NAMES_FROM_ENVIRONMENT = ("queueName", "topic", "consumerGroup", "queueURL")
_IN_A_FORMULA = "scalingModifiers decides what its value means"


@dataclass(frozen=True)
class ImportedWork:
    """What an app is scaled on."""

    min_replicas: int
    metrics: dict[str, Any] | None = None
    """Those of a queue, of demand, of a model server or from an SLO."""
    schedules: Sequence[dict[str, Any]] = ()
    serves_requests: bool = False
    """Nothing else carried over, or the user has said where its latency is measured."""
    server_preset: str | None = None
    """Set for a model server, which serves requests too."""


def request_work(autoscaler: ForeignAutoscaler, notes: Notes) -> ImportedWork:
    """For --preset and --histogram, with which no trigger carries over."""
    for trigger in autoscaler.triggers:
        if trigger.type == "cron":
            _suggest_schedule(trigger, autoscaler, notes)
        elif trigger.type in QUEUE_TRIGGERS:
            notes.add(
                Topic.CHANGED,
                f"{trigger.title} does not carry over. If the workload serves no requests, "
                "import it without --preset and --histogram.",
            )
        else:
            _note_unused(trigger, notes)
    return _with_minimum(ImportedWork(autoscaler.min_replicas, serves_requests=True), autoscaler, False, notes)


def server_work(autoscaler: ForeignAutoscaler, preset: str, notes: Notes) -> ImportedWork:
    """For a model server, of whose triggers only the schedules are needed."""
    floors, lost_crons = _floors(autoscaler.triggers, autoscaler, notes)
    others = [trigger for trigger in autoscaler.triggers if trigger.type != "cron"]
    for trigger in others:
        notes.add(
            Topic.CHANGED,
            f"{trigger.title} was left out: a model server is scaled on its tokens, and what a replica can carry is "
            "learned, so it needs no threshold.",
        )
    work = ImportedWork(autoscaler.min_replicas, {"preset": preset}, floors, serves_requests=True, server_preset=preset)
    return _with_minimum(work, autoscaler, bool(lost_crons) or any(trigger.wakes for trigger in others), notes)


def slo_work(autoscaler: ForeignAutoscaler, metrics: dict[str, Any], notes: Notes) -> ImportedWork:
    """For an app whose SLO says where its latency is measured, of whose triggers only the schedules are needed."""
    floors, lost_crons = _floors(autoscaler.triggers, autoscaler, notes)
    others = [trigger for trigger in autoscaler.triggers if trigger.type != "cron"]
    for trigger in others:
        notes.add(Topic.CHANGED, f"{trigger.title} was left out: the app is scaled on the latency that its SLO judges.")
    work = ImportedWork(autoscaler.min_replicas, metrics, floors, serves_requests=True)
    return _with_minimum(work, autoscaler, bool(lost_crons) or any(trigger.wakes for trigger in others), notes)


def own_work(
    autoscaler: ForeignAutoscaler, namespace: str | None, target: ScaleTargetRef, pod_template: object, notes: Notes
) -> ImportedWork:
    """An app has one signal. A queue tells the most, and a query at least shows work that finds no pod."""
    environment = plain_environment(pod_template, autoscaler.env_container)
    triggers = [_with_names_from(environment, trigger) for trigger in autoscaler.triggers]

    def metrics_of(trigger: Trigger, own_notes: Notes) -> dict[str, Any]:
        if trigger.type in QUEUE_TRIGGERS:
            return QUEUE_TRIGGERS[trigger.type](trigger)
        if trigger.type == "cpu":
            if any(other.type == "custom" for other in triggers):
                raise Unconvertible("it is only one of the HPA's metrics. If it is enough, set metrics.demand")
            return cpu_metrics(trigger)
        if autoscaler.has_formula:
            raise Unconvertible(_IN_A_FORMULA)
        return query_metrics(trigger, namespace, target, own_notes)

    candidates = [t for types in (QUEUE_TRIGGERS, ["prometheus"], ["cpu"]) for t in triggers if t.type in types]
    chosen, metrics = _first_that_converts(candidates, metrics_of, notes)
    floors, lost_crons = _floors(triggers, autoscaler, notes)
    others = [trigger for trigger in triggers if trigger.type != "cron" and trigger is not chosen]
    for trigger in others:
        if any(trigger is candidate for candidate in candidates):
            continue
        if chosen:
            _note_second(trigger, chosen, notes)
        else:
            _note_unused(trigger, notes)
    work = ImportedWork(autoscaler.min_replicas, metrics, floors, metrics is None and bool(others or not floors))
    return _with_minimum(work, autoscaler, bool(lost_crons) or any(trigger.wakes for trigger in others), notes)


def _with_names_from(environment: dict[str, str], trigger: Trigger) -> Trigger:
    settings = dict(trigger.settings)
    for key in _NAMES_FROM_ENVIRONMENT:
        if key not in settings and (value := environment.get(settings.get(f"{key}FromEnv", ""))):
            settings[key] = value
            del settings[f"{key}FromEnv"]
    return replace(trigger, settings=settings, used=set())


def _first_that_converts(
    candidates: Sequence[Trigger], metrics_of: Callable[[Trigger, Notes], dict[str, Any]], notes: Notes
) -> tuple[Trigger | None, dict[str, Any] | None]:
    for position, trigger in enumerate(candidates):
        try:
            Metrics.model_validate(metrics := metrics_of(trigger, own_notes := Notes()))
        except Unconvertible as error:
            notes.add(Topic.CHANGED, f"{trigger.title} does not carry over: {error}.")
        except ValidationError as error:
            field = ".".join(map(str, ["metrics", *error.errors()[0]["loc"]]))
            notes.add(Topic.CHANGED, f"{trigger.title} does not carry over: its value does not fit {field}.")
        else:
            notes.extend(own_notes)
            _note_converted(trigger, metrics, notes)
            for later in candidates[position + 1 :]:
                _note_second(later, trigger, notes)
            return trigger, metrics
    return None, None


def _floors(
    triggers: Sequence[Trigger], autoscaler: ForeignAutoscaler, notes: Notes
) -> tuple[list[dict[str, Any]], int]:
    """Also gives the number of cron triggers that were lost."""
    floors, lost = list[dict[str, Any]](), 0
    for trigger in (trigger for trigger in triggers if trigger.type == "cron"):
        try:
            if autoscaler.has_formula:
                raise Unconvertible(_IN_A_FORMULA)
            if len(floors) == MAX_SCHEDULES:
                raise Unconvertible(f"an app has at most {MAX_SCHEDULES} schedules")
            floor = floor_of(trigger, min(autoscaler.max_replicas, MAX_REPLICAS), notes)
        except Unconvertible as error:
            notes.add(Topic.CHANGED, f"{trigger.title} does not carry over: {error}.")
            lost += 1
            continue
        if floor["minReplicas"]:
            floors.append(floor)
            notes.add(Topic.CHANGED, f"{trigger.title} became a schedule, whose pods are Ready by its start.")
        else:
            notes.add(Topic.CHANGED, "A cron trigger for 0 replicas was left out: it raises no minimum.")
    return floors, lost


def _with_minimum(work: ImportedWork, autoscaler: ForeignAutoscaler, lost_waker: bool, notes: Notes) -> ImportedWork:
    """A minimum of 0 stays if all that could wake the app still can."""
    sees_work = work.metrics is not None and Metrics.model_validate(work.metrics).seen_without_pods
    needs_pods = work.serves_requests or (work.metrics is not None and not sees_work)
    cause = None
    if lost_waker:
        cause = "A trigger that could wake the app did not carry over."
    elif needs_pods and not work.schedules:
        cause = "With no pods, an app's traffic cannot be seen."
    elif needs_pods and len(work.schedules) > 1:
        cause = "Between several cron triggers, write the schedules with maxReplicas: 0 yourself."
    # With cron triggers alone to wake it, the minimum is one for their hours.
    idles = autoscaler.idles_at_zero and not (cause or sees_work)
    if autoscaler.idles_at_zero and not idles:
        notes.add(Topic.CHANGED, "idleReplicaCount was left out: an idle app keeps minReplicas.")
    if cause:
        if work.min_replicas == 0:
            notes.add(Topic.CHANGED, f"A minimum of 0 became minReplicas: 1. {cause}")
        return replace(work, min_replicas=max(work.min_replicas, 1))
    if work.min_replicas and not idles:
        return work
    fewest = min(work.min_replicas, MAX_REPLICAS)
    schedules = [floor | {"minReplicas": max(floor["minReplicas"], fewest)} for floor in work.schedules]
    if needs_pods:
        notes.add(Topic.CHANGED, "A second schedule closes the app outside the cron trigger's hours, as KEDA does.")
        schedules.append(closing_of(schedules[0]))
    return replace(work, min_replicas=0, schedules=schedules)


def _note_converted(trigger: Trigger, metrics: dict[str, Any], notes: Notes) -> None:
    if "queue" in metrics:
        notes.add(
            Topic.CHANGED,
            f"{trigger.title} became metrics.queue. Its threshold is not needed, as a worker's rate is learned.",
        )
        notes.add(
            Topic.ASSUMED,
            "The pool's Prometheus scrapes the broker's metrics. `apportion check` shows whether it does.",
        )
    else:
        notes.add(Topic.CHANGED, f"{trigger.title} became metrics.demand.")
    if trigger.type == "cpu":
        notes.add(Topic.ASSUMED, "The pool's Prometheus scrapes the kubelets' container_cpu_usage_seconds_total.")
        notes.add(Topic.NEXT, "An app that reports its latency can be scaled on that: give --preset or --histogram.")
    elif (preset := preset_in(trigger.signal)) and preset not in TOKEN_PRESETS:
        notes.add(Topic.NEXT, f"The app may report its latency. To scale on that, give --preset {preset}.")
    elif histogram := histogram_in(trigger.signal):
        notes.add(Topic.NEXT, "If the query's histogram is of request latency, --histogram scales on that.", histogram)
    if unused := sorted(trigger.settings.keys() - trigger.used):
        notes.add(Topic.CHANGED, "These settings of the trigger were left out.", *unused)
    if any(key.startswith("activation") for key in unused) and trigger.wakes:
        notes.add(Topic.CHANGED, "There is no activation threshold: any work at all wakes an app.")


def _note_second(trigger: Trigger, chosen: Trigger, notes: Notes) -> None:
    notes.add(
        Topic.CHANGED,
        f"{trigger.title} was left out: an app has one signal, and this one's is {chosen.title[0].lower()}"
        f"{chosen.title[1:]}{' that comes first' * (trigger.type == chosen.type)}.",
    )


def _note_unused(trigger: Trigger, notes: Notes) -> None:
    """For an app that is scaled on its requests."""
    if trigger.signal or not trigger.wakes:
        advice = latency_advice(trigger.signal)
    else:
        advice = "It has no latency metric: if the workload serves no requests, give it a queue or demand."
    name = histogram_in(trigger.signal) or (trigger.signal if trigger.type == "custom" else None)
    notes.add(Topic.CHANGED, f"{trigger.title} does not carry over. {advice}", *filter(None, [name]))


def _suggest_schedule(trigger: Trigger, autoscaler: ForeignAutoscaler, notes: Notes) -> None:
    try:
        floor = floor_of(trigger, min(autoscaler.max_replicas, MAX_REPLICAS), Notes())
    except Unconvertible as error:
        notes.add(Topic.CHANGED, f"{trigger.title} does not carry over: {error}.")
    else:
        text = "does not carry over with --preset or --histogram. To keep it, add this to spec.schedules."
        notes.add(Topic.CHANGED, f"{trigger.title} {text}", json.dumps(floor))
