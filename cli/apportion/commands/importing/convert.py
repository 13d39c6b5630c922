"""From any documents to SLACurves and a ManagedApp for each workload that has an autoscaler."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from apportion.commands.importing.building import AcceptedAutoscaler, AppBuilder
from apportion.commands.importing.choices import Choices
from apportion.commands.importing.flagger import PRIMARY, Canaries, Canary, is_canary
from apportion.commands.importing.foreign import Foreign, ForeignTarget, Metadata, parse
from apportion.commands.importing.hpa import is_owned_by_keda, read_hpa
from apportion.commands.importing.keda import read_scaled_object, without_paused_replicas
from apportion.commands.importing.model_servers import note_maker
from apportion.commands.importing.notes import Notes, Topic
from apportion.commands.importing.pricing import TierPricing
from apportion.commands.importing.slos.assignment import SloAssignment
from apportion.commands.importing.slos.lone import LoneCurves
from apportion.commands.importing.slos.matching import SloCandidate, aliases_in
from apportion.commands.importing.slos.objective import LatencySlo
from apportion.commands.importing.slos.reading import slo_format
from apportion.commands.importing.target import convert_target
from apportion.commands.importing.workloads import namespace_of, part, qualified, workloads_in
from apportion.inputs.manifests import Document
from apportion_models.errors import InputError
from apportion_models.specs.app import ScaleTargetRef

_READERS = {"HorizontalPodAutoscaler": read_hpa, "ScaledObject": read_scaled_object}
MAX_NAME_CHARACTERS = 253
_OURS = ("ManagedApp", "SLACurve")


@dataclass(frozen=True)
class Imported:
    name: str
    """NAME or NAMESPACE/NAME."""
    origin: str
    resources: tuple[dict[str, Any], ...]
    """The SLACurves, and last the ManagedApp. An SLO without an autoscaler has only its curve."""
    notes: Notes
    slos: Sequence[LatencySlo]


class _ExistingApp(Foreign):
    scale_target_ref: ForeignTarget


def convert(documents: Sequence[Document], choices: Choices, general: Notes) -> list[Imported]:
    """`general` takes the notes that are about no one app."""
    conversion = _Conversion(documents, choices, general)
    for document in documents:
        with _blaming(document):
            if document.body.get("kind") in _OURS:
                conversion.reserve(document.body)
            elif is_canary(document.body):
                conversion.canaries.add(document.body)
    conversion.canaries.infer(documents)
    # The autoscaler that Flagger made is the one in force, so it goes before its pattern.
    for document in sorted(documents, key=conversion.is_flagger_pattern):
        with _blaming(document):
            conversion.add(document)
    conversion.build()
    conversion.add_lone_curves(documents)
    conversion.finish()
    return conversion.apps


@contextmanager
def _blaming(document: Document) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        metadata = document.body.get("metadata")
        metadata = metadata if isinstance(metadata, dict) else {}
        name = qualified(metadata.get("namespace"), metadata.get("name") or "without a name")
        raise InputError(f"{document.where} ({document.body.get('kind')} {name}): {error}") from None


class _Conversion:
    """Carries what the autoscalers of one import have in common while each is converted."""

    def __init__(self, documents: Sequence[Document], choices: Choices, general: Notes) -> None:
        self.apps: list[Imported] = []
        self.canaries = Canaries(choices.namespace)
        self._workloads = workloads_in(documents, choices.namespace)
        self._choices, self._notes = choices, general
        self._pricing = TierPricing(documents, choices, general)
        self._slos = SloAssignment(documents, choices, general)
        self._accepted: list[AcceptedAutoscaler] = []
        self._managed: list[SloCandidate] = []
        self._owners: dict[tuple[str | None, ...], str] = {}
        self._names: set[str] = set()
        self._skipped: dict[str, list[str]] = {}
        self._other_kinds: Counter[str] = Counter()
        self._used_workloads: dict[int, str] = {}

    def reserve(self, body: dict[str, Any]) -> None:
        """Applying the output must not put an Active app back in Shadow, nor overwrite a curve that was tuned."""
        metadata = parse(Metadata, body.get("metadata"), "metadata")
        namespace = metadata.namespace or self._choices.namespace
        self._names.add(name := qualified(namespace, metadata.name))
        if body["kind"] == "ManagedApp":
            target = convert_target(parse(_ExistingApp, body.get("spec"), "spec").scale_target_ref, Notes())
            self._owners[_workload(namespace, target)] = f"ManagedApp {name}"
            self._managed.append(SloCandidate(namespace, target.name))

    def is_flagger_pattern(self, document: Document) -> bool:
        target = part(document.body, "spec", "scaleTargetRef")
        namespace, name = namespace_of(document.body, self._choices.namespace), str(part(target, "name"))
        kind = str(part(target, "kind") or "Deployment")
        return (canary := self.canaries.of(namespace, kind, name)) is not None and canary.deployment == name

    def add(self, document: Document) -> None:
        body = document.body
        kind = str(body.get("kind") or "without a kind")
        if kind not in _READERS:
            gives_prices = kind == "CapacityPool" and self._choices.tier
            if not (kind in _OURS or is_canary(body) or slo_format(body) or gives_prices):
                self._other_kinds[kind] += 1
            return
        metadata = parse(Metadata, body.get("metadata"), "metadata")
        namespace = metadata.namespace or self._choices.namespace
        origin = f"{kind} {qualified(namespace, metadata.name)}"
        if self._choices.namespace not in (None, namespace):
            self._skip(f"Not in the namespace {self._choices.namespace}", origin)
            return
        if kind == "HorizontalPodAutoscaler" and is_owned_by_keda(metadata):
            self._skip(
                "HPAs that KEDA made, whose ScaledObjects are what to import", qualified(namespace, metadata.name)
            )
            return
        is_pattern = self.is_flagger_pattern(document)
        # Flagger pauses the pattern at zero between releases, and does not copy that.
        metadata = without_paused_replicas(metadata) if is_pattern else metadata
        autoscaler = _READERS[kind](body, metadata, notes := Notes())
        for key in body:
            if key not in ("apiVersion", "kind", "metadata", "spec", "status"):
                notes.add(Topic.CHANGED, f"{key} was left out: it is outside spec. Check its indentation.")
        target = convert_target(autoscaler.target, notes)
        canary = self.canaries.of(namespace, target.kind, target.name)
        if canary and is_pattern:
            autoscaler = canary.primary_autoscaler(autoscaler, notes)
            target = convert_target(autoscaler.target, notes)
        if owner := self._owners.get(workload := _workload(namespace, target)):
            if owner.startswith("ManagedApp"):
                self._skip("Their workloads have a ManagedApp already", origin)
            elif is_pattern:
                self._skip(f"Flagger's patterns, whose {PRIMARY} workloads have an autoscaler of their own", origin)
            else:
                self._skip("Their workloads have an earlier autoscaler", f"{origin} (after {owner})")
            return
        self._owners[workload] = origin
        note_maker(metadata, notes)
        template = self._template(namespace, target, canary)
        aliases = aliases_in(template) | ({canary.deployment, canary.service} if canary else set())
        candidate = SloCandidate(namespace, target.name, aliases)
        self._accepted.append(
            AcceptedAutoscaler(document, origin, autoscaler, target, template, canary, candidate, notes)
        )

    def build(self) -> None:
        """Only once all workloads are known can it be told which one an SLO is about."""
        self._slos.match([each.workload for each in self._accepted], self._managed)
        builder = AppBuilder(self._choices, self._pricing, self._slos, self._notes)
        for each in self._accepted:
            with _blaming(each.document):
                work, slos = builder.work(each)
                slas = builder.slas(each, work, slos)
                name = self._free_name(each.workload.namespace, each.target, slas.keys(), each.notes)
                resources = builder.resources(name, each, work, slas)
            self.apps.append(
                Imported(qualified(each.workload.namespace, name), each.origin, resources, each.notes, slos)
            )

    def add_lone_curves(self, documents: Sequence[Document]) -> None:
        curves = LoneCurves(documents, self._choices, self._pricing)
        origins = Counter(slo.origin for slo in self._slos.unmatched)
        for slo in self._slos.unmatched:
            try:
                if slo.from_cluster:  # Most are of the cluster's own parts, which nobody asked to import.
                    raise InputError("No autoscaler matches it. To get its curve alone, import it from a file.")
                curve = curves.resource(slo, notes := Notes(), shares_name=origins[slo.origin] > 1)
                if (name := qualified(curve["metadata"].get("namespace"), curve["metadata"]["name"])) in self._names:
                    raise InputError(f"No autoscaler matches it, and the name {name} is taken.")
            except InputError as error:
                self._slos.skip(slo, str(error))
                continue
            self._names.add(name)
            self.apps.append(Imported(name, slo.origin, (curve,), notes, [slo]))

    def finish(self) -> None:
        for reason, origins in self._skipped.items():
            self._notes.add(Topic.SKIPPED, f"{reason}: {', '.join(origins)}.")
        if unused := self._other_kinds - Counter(self._used_workloads.values()):
            counts = ", ".join(f"{count} {kind}" for kind, count in unused.items())
            self._notes.add(Topic.SKIPPED, f"Neither an HPA nor a ScaledObject: {counts}.")
        self._slos.note_skipped()
        if self._accepted:
            pool = self._choices.pool_name(self._notes)
            self._notes.add(Topic.NEXT, f"The CapacityPool {pool} must exist. It is not part of this output.")
            self._notes.add(
                Topic.NEXT,
                "Shadow only recommends, so keep each autoscaler for now. Delete it when you set mode: Active.",
            )

    def _skip(self, reason: str, origin: str) -> None:
        self._skipped.setdefault(reason, []).append(origin)

    def _free_name(self, namespace: str | None, target: ScaleTargetRef, endings: Iterable[str], notes: Notes) -> str:
        """The app's name. Those of its curves, which have these endings, are free too."""
        name, number, endings = target.name, 1, {"", *endings}
        room = MAX_NAME_CHARACTERS - max(map(len, endings))
        while len(name) > room or any(qualified(namespace, name + end) in self._names for end in endings):
            number += 1
            name = f"{target.name[: room - 13].rstrip('.-')}-{number}"
        if name != target.name:
            notes.add(Topic.CHANGED, "The workload's name was taken or too long, so the app's name ends in a number.")
        self._names.update(qualified(namespace, name + end) for end in endings)
        return name

    def _template(self, namespace: str | None, target: ScaleTargetRef, canary: Canary | None) -> Any:
        workload = self._workloads.get(namespace, target.kind, target.name)
        if canary:
            workload = workload or self._workloads.get(namespace, target.kind, canary.deployment)
        if workload:
            self._used_workloads[id(workload)] = target.kind
        return part(workload, "spec", "template")


def _workload(namespace: str | None, target: ScaleTargetRef) -> tuple[str | None, ...]:
    return namespace, target.api_version.rpartition("/")[0], target.kind, target.name
