"""The kind of work, the curves and the resources of one app."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from apportion.commands.importing.behavior import convert_behavior
from apportion.commands.importing.choices import Choices
from apportion.commands.importing.exclusions import without_probes
from apportion.commands.importing.flagger import Canary
from apportion.commands.importing.foreign import ForeignAutoscaler, parse
from apportion.commands.importing.model_servers import server_in
from apportion.commands.importing.notes import Notes, Topic
from apportion.commands.importing.pricing import TierPricing
from apportion.commands.importing.slos.assignment import SloAssignment
from apportion.commands.importing.slos.curves import curve_specs
from apportion.commands.importing.slos.matching import SloCandidate
from apportion.commands.importing.slos.objective import LatencySlo
from apportion.commands.importing.work import ImportedWork, own_work, request_work, server_work, slo_work
from apportion.inputs.manifests import Document
from apportion_models.specs import API_VERSION
from apportion_models.specs.app import TOKEN_PRESETS, ManagedAppSpec, ScaleTargetRef
from apportion_models.specs.base import MAX_REPLICAS
from apportion_models.specs.curve import SLACurveSpec

_WORTH_NOTHING = [{"replicas": 0, "valuePerHour": 0}, {"replicas": 1, "valuePerHour": 0}]


class AcceptedAutoscaler(NamedTuple):
    """An autoscaler that is to become an app."""

    document: Document
    origin: str
    autoscaler: ForeignAutoscaler
    target: ScaleTargetRef
    template: Any
    canary: Canary | None
    workload: SloCandidate
    notes: Notes


class AppBuilder:
    def __init__(self, choices: Choices, pricing: TierPricing, slos: SloAssignment, general: Notes) -> None:
        self._choices, self._pricing, self._slos, self._notes = choices, pricing, slos, general

    def work(self, app: AcceptedAutoscaler) -> tuple[ImportedWork, Sequence[LatencySlo]]:
        autoscaler, target, notes, choices = app.autoscaler, app.target, app.notes, self._choices
        server, own, own_notes = choices.server_preset, None, Notes()
        if not choices.names_latency_metric:
            server = server_in(autoscaler.triggers, target, app.template, notes)
            own = None if server else own_work(autoscaler, app.workload.namespace, target, app.template, own_notes)
        has_queue = own is not None and "queue" in (own.metrics or {})
        followed = self._slos.take(app.workload, notes, has_queue=has_queue, server=server)
        if followed.server_preset:
            work = server_work(autoscaler, followed.server_preset, notes)
        elif followed.metrics:
            work = slo_work(autoscaler, followed.metrics, notes)
        elif own:
            work = own
            notes.extend(own_notes)
        else:
            work = request_work(autoscaler, notes)
        metrics = work.metrics or {}
        if work.serves_requests and not metrics:
            metrics = choices.metrics(target.name, [trigger.signal for trigger in autoscaler.triggers], notes)
        if app.canary:
            metrics = app.canary.adapt(metrics, notes)
        metrics = without_probes(metrics, app.template, notes) if work.serves_requests else metrics
        return replace(work, metrics=metrics), followed.slos

    def slas(
        self, app: AcceptedAutoscaler, work: ImportedWork, slos: Sequence[LatencySlo]
    ) -> dict[str, dict[str, Any]]:
        """By what follows the app's name in each curve's."""
        notes, metrics = app.notes, work.metrics or {}
        if not metrics:
            notes.add(Topic.ASSUMED, "Replicas beyond the schedules' are worth nothing, so the app needs no metrics.")
            return {"": {"batch": [dict(point) for point in _WORTH_NOTHING]}}
        most, on_gpus = min(app.autoscaler.max_replicas, MAX_REPLICAS), metrics.get("preset") in TOKEN_PRESETS
        choices = self._choices.with_penalty(self._pricing.penalty_per_hour(most, app.template, notes, on_gpus=on_gpus))
        if work.server_preset:
            own = curve_specs(slos, choices.slo_penalty(Notes(), on_gpus=True), notes, of_a_server=True)
            return choices.token_slas(work.server_preset, notes, own)
        if slos:
            return curve_specs(slos, choices.slo_penalty(notes, on_gpus=False), notes, of_a_server=False)
        if work.serves_requests:
            return {"": choices.request_sla(self._notes)}
        if "queue" in metrics:
            return {"": choices.queue_sla(metrics["queue"].get("preset"), notes)}
        return {"": choices.demand_sla(notes)}

    def resources(
        self, name: str, accepted: AcceptedAutoscaler, work: ImportedWork, slas: Mapping[str, dict[str, Any]]
    ) -> tuple[dict[str, Any], ...]:
        autoscaler, target, notes = accepted.autoscaler, accepted.target, accepted.notes
        namespace = accepted.workload.namespace
        references = [{"name": name + ending} for ending in slas]
        app: dict[str, Any] = {
            "poolRef": {"name": self._choices.pool_name(self._notes)},
            **({"slaRefs": references} if len(references) > 1 else {"slaRef": references[0]}),
            "mode": "Shadow",
            "scaleTargetRef": target.model_dump(by_alias=True),
            "minReplicas": notes.at_most(MAX_REPLICAS, "minReplicas", work.min_replicas),
            "maxReplicas": notes.at_most(MAX_REPLICAS, "maxReplicas", autoscaler.max_replicas),
        }
        optional = {
            "schedules": list(work.schedules),
            "metrics": work.metrics,
            "behavior": convert_behavior(autoscaler.behavior, notes, default_window=work.serves_requests),
        }
        app |= {field: value for field, value in optional.items() if value}
        for sla in slas.values():
            parse(SLACurveSpec, sla, "the SLACurve's spec")
        parse(ManagedAppSpec, app, "the ManagedApp's spec")
        # Labels and other annotations stay behind: they would hand the new resources to a Helm release or Argo CD.
        metadata = {"name": name} | ({"namespace": namespace} if namespace else {})
        annotations = {"annotations": autoscaler.annotations} if autoscaler.annotations else {}
        return (
            *(
                {"apiVersion": API_VERSION, "kind": "SLACurve", "metadata": metadata | reference, "spec": sla}
                for reference, sla in zip(references, slas.values(), strict=True)
            ),
            {"apiVersion": API_VERSION, "kind": "ManagedApp", "metadata": metadata | annotations, "spec": app},
        )
