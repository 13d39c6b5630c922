"""The SLACurve of an SLO whose workload has no autoscaler among the documents."""

import json
import re
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from apportion.commands.importing.choices import Choices
from apportion.commands.importing.foreign import Metadata, parse
from apportion.commands.importing.notes import Notes, Topic
from apportion.commands.importing.pricing import TierPricing
from apportion.commands.importing.slos.curves import curve_spec
from apportion.commands.importing.slos.matching import SloCandidate, SloMatcher, aliases_in
from apportion.commands.importing.slos.metrics import metrics_block, server_of
from apportion.commands.importing.slos.objective import LatencySlo
from apportion.commands.importing.workloads import namespace_of, part
from apportion.inputs.manifests import Document
from apportion_models.errors import InputError
from apportion_models.specs import API_VERSION
from apportion_models.specs.base import MAX_REPLICAS
from apportion_models.specs.curve import SLACurveSpec

ASSUMED_REPLICAS = 10
# This leaves room for the percentile and the latency, which tell the objectives of one SLO apart.
_MOST_NAME_CHARACTERS = 200


class LoneCurves:
    def __init__(self, documents: Sequence[Document], choices: Choices, pricing: TierPricing) -> None:
        self._choices, self._pricing = choices, pricing
        self._specs = {
            SloCandidate(
                namespace_of(body, choices.namespace), str(part(body, "metadata", "name")), aliases_in(template)
            ): body["spec"]
            for body in (document.body for document in documents)
            if (template := part(body, "spec", "template")) and part(body, "spec", "selector")
        }
        self._matcher = SloMatcher(list(self._specs))

    def resource(self, slo: LatencySlo, notes: Notes, *, shares_name: bool) -> dict[str, Any]:
        """Raises InputError if the SLO makes no valid one."""
        workload = None
        with suppress(InputError):  # Of several workloads, none is better to go by than the assumed one.
            workload = next((match.workload for match in self._matcher.matches(slo)), None)
        series, known = slo.goal.indicator.series, self._specs[workload] if workload else {}
        server, _ = server_of(series)
        replicas = known.get("replicas")
        if not (isinstance(replicas, int) and 0 < replicas <= MAX_REPLICAS):
            replicas = ASSUMED_REPLICAS
            if self._choices.tier:
                notes.add(Topic.ASSUMED, f"Without an autoscaler, an app is taken to have up to {replicas} replicas.")
        priced = self._pricing.penalty_per_hour(replicas, known.get("template"), notes, on_gpus=bool(server))
        spec = curve_spec(slo, self._choices.with_penalty(priced).slo_penalty(notes, on_gpus=bool(server)), notes)
        parse(SLACurveSpec, spec, "the SLACurve's spec")
        block = {"preset": server} if server else metrics_block(series, workload, None, notes)
        notes.add(
            Topic.NEXT,
            "No autoscaler matches the SLO, so it became an SLACurve alone. Import it with the autoscaler, or write a "
            "ManagedApp that names the curve and has this as spec.metrics.",
            json.dumps(block),
        )
        name = slo.name[:_MOST_NAME_CHARACTERS]
        if shares_name:
            name += f"-p{spec.get('percentile', '')}-{spec['objective']['latency']}"
        metadata = {"name": re.sub(r"[^a-z0-9]+", "-", name.lower()).strip("-") or "slo"}
        if namespace := (workload and workload.namespace) or slo.namespace:
            metadata["namespace"] = namespace
        parse(Metadata, metadata, "the SLACurve's metadata")
        return {"apiVersion": API_VERSION, "kind": "SLACurve", "metadata": metadata, "spec": spec}
