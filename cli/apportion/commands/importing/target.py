"""The workload that an autoscaler names, as today's API server knows it."""

from apportion.commands.importing.foreign import ForeignTarget, parse
from apportion.commands.importing.notes import Notes, Topic
from apportion_models.specs.app import ScaleTargetRef

_BUILT_IN = {"Deployment": "apps/v1", "StatefulSet": "apps/v1", "ReplicaSet": "apps/v1", "ReplicationController": "v1"}


def convert_target(target: ForeignTarget, notes: Notes) -> ScaleTargetRef:
    given = target.api_version
    kind = next((kind for kind in _BUILT_IN if kind.lower() == str(target.kind).lower()), target.kind)
    # A group with a dot is a custom resource's, even where its kind is called StatefulSet.
    built_in = kind in _BUILT_IN and "." not in (given or "")
    version = _BUILT_IN[kind] if kind and built_in else given or "apps/v1"
    if given is None:
        notes.add(Topic.ASSUMED, f"The {kind}'s apiVersion, which was not given, is {version}.")
    elif given != version:
        notes.add(Topic.CHANGED, f"The {kind}'s apiVersion {given} is not served, and became {version}.")
    if not (built_in and kind in ("Deployment", "StatefulSet")):
        notes.add(Topic.NEXT, f"Add {kind} ({version}) to the chart's scaleTargets, so that the operator may scale it.")
    fields = {"apiVersion": version, "name": target.name} | ({"kind": kind} if kind else {})
    return parse(ScaleTargetRef, fields, "spec.scaleTargetRef")
