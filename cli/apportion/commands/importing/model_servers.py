"""Tell that an autoscaler scales a model server, and which one, from its metrics and its workload."""

import re
from collections.abc import Sequence

from apportion.commands.importing.foreign import Metadata
from apportion.commands.importing.notes import Notes, Topic
from apportion.commands.importing.presets import metric_names
from apportion.commands.importing.queues import QUEUE_TRIGGERS
from apportion.commands.importing.triggers import Trigger
from apportion.commands.importing.workloads import command_lines
from apportion_models.specs.app import PresetName, ScaleTargetRef

# Metrics adapters respell the colon, and AIBrix leaves the whole prefix out.
_SERVER_METRICS: dict[PresetName, re.Pattern[str]] = {
    "vllm": re.compile(r"vllm[:_.-].+|num_requests_(waiting|running)|(gpu|kv)_cache_usage_perc"),
    "sglang": re.compile(r"sglang[:_.-].+|num_(queue|running)_reqs"),
}
# Those of llm-d's router and of its variant autoscaler, which stand in front of either server.
_ROUTER_METRICS = re.compile(r"(llm_d_epp|inference_(objective|extension|pool))_.+|wva_desired_replicas")
# Neither a router nor a server that only reads prompts makes the tokens of a reply.
_OTHER_ROLE_IN_NAME = re.compile(r"\b(prefill|router)\b")
_OTHER_ROLE_IN_COMMAND = re.compile(r"--disaggregation-mode[ =]prefill|kv_producer|(lmstack|vllm|sglang)[-_]router")
_MAKERS = {
    "InferenceService": "set its annotation serving.kserve.io/autoscalerClass to external",
    "PodAutoscaler": "delete the PodAutoscaler",
}


def server_in(triggers: Sequence[Trigger], target: ScaleTargetRef, pod_template: object, notes: Notes) -> str | None:
    """The preset. A server that takes its work from a queue is left to be scaled as a worker."""
    names = [name for trigger in triggers for name in metric_names(trigger.signal)]
    named = next((preset for name in names for preset, own in _SERVER_METRICS.items() if own.fullmatch(name)), None)
    if not (named or any(map(_ROUTER_METRICS.fullmatch, names))) or any(t.type in QUEUE_TRIGGERS for t in triggers):
        return None
    commands = command_lines(pod_template)
    if _OTHER_ROLE_IN_NAME.search(target.name) or _OTHER_ROLE_IN_COMMAND.search(commands):
        notes.add(
            Topic.ASSUMED,
            "The workload is a router or only reads prompts, going by its name or its command, so it is not scaled on "
            "tokens. If it serves whole requests, give --preset vllm or --preset sglang.",
        )
        return None
    preset, evidence = named, "going by the autoscaler's metrics"
    if preset is None:
        run = next((each for each in ("sglang", "vllm") if each in commands), None)
        preset = "sglang" if run == "sglang" else "vllm"
        evidence = "going by the workload's containers" if run else "as the autoscaler reads only a router's metrics"
    notes.add(Topic.ASSUMED, f"The preset is {preset}, {evidence}. If not, give --preset.")
    notes.add(Topic.ASSUMED, "The pool's Prometheus scrapes the model server's pods. `apportion check` shows that.")
    return preset


def note_maker(metadata: Metadata, notes: Notes) -> None:
    """KServe and AIBrix make an autoscaler again when it is deleted."""
    for owner in metadata.owner_references:
        if mend := _MAKERS.get(owner.kind):
            notes.add(Topic.NEXT, f"Its {owner.kind} would make the autoscaler again. To go Active, {mend}.")
