"""`apportion explain --job`: where a Job was sent and why, or why it waits, and when it is expected to run."""

from contextlib import suppress
from pathlib import Path

from rich.text import Text

from apportion.inputs.resources import find_resource
from apportion.terminal import print_json, show, table
from apportion_controller.kube.cache import api_path
from apportion_controller.kube.client import FIELD_MANAGER, ApiError, Json, Kube, unreadable
from apportion_controller.kube.jobs import BatchJob, OutlookNote
from apportion_loadgen.traces.files import printable
from apportion_models.domain.reasons import Reason
from apportion_models.errors import InputError
from apportion_models.specs.routing import OUTLOOK_ANNOTATION, POOL_LABEL
from apportion_models.units import format_duration, timestamp

_CURVE_REASONS = (Reason.CURVE_NOT_FOUND, Reason.CURVE_MISMATCH, Reason.INVALID_SPEC)
_NO_OUTLOOK = "No start is expected: it could never fit, or is far back in its namespace's queue, or is new."


def show_job(kubeconfig: Path | None, name: str, namespace: str | None, as_json: bool) -> None:
    kube = Kube(kubeconfig)
    if (job := BatchJob.parse(find_resource(kube, "Job", name, namespace))) is None:
        raise InputError(f"Job {name} has no label {POOL_LABEL}, so it is not routed.")
    story = _story(kube, job)
    if as_json:
        print_json(story)
        return
    of_class = f" of class {job.job_class}" if job.job_class else ""
    show(Text(f"Job {job.namespace}/{job.name}{of_class}: {story['state']} in pool {job.pool}", style="bold"))
    show(printable(story["reason"]))
    for said in filter(None, (story["curveProblem"], story["outlook"])):
        show(printable(said))
    if job.note is None:
        return
    lines = [f"Released at {story['time']} by {job.note.model}."]
    if job.note.trial:
        lines.append(f"That was block {job.note.block} of the trial of {job.note.trial}.")
    if story["ended"]:
        lines.append(f"{job.outcome} at {story['ended']}, after {format_duration(story['completionSeconds'])}.")
    elif not job.outcome:
        end = story["expectedEnd"]
        lines.append(f"It is expected to end at {end}." if end else "No Job of its class had finished before it.")
    if job.note.sla:
        lines.append(
            f"SLACurve {job.note.sla} made it due at {story['due']}. It bid {job.note.bid_per_hour or 0:.3g} an hour."
        )
    rows = table("Site", ">Score", ">Index", ">Slots taken", "Load", "")
    for place, scored in enumerate(job.note.candidates):
        figures = f"{scored.score:.3f}", f"{scored.index:.3f}", f"{scored.running_share:.0%}"
        marks = ["chosen"] * (place == 0) + ["origin"] * (scored.site == job.origin)
        rows.add_row(printable(scored.site), *figures, "known" if scored.load_known else "unknown", ", ".join(marks))
    show(printable(" ".join(lines)), "", rows)


def _story(kube: Kube, job: BatchJob) -> Json:
    note = job.note.model_dump(by_alias=True, exclude={"uid"}) if job.note else {}
    state: str
    events = [] if job.note else _events(kube, job)
    if job.note:
        state = job.outcome or ("Suspended" if job.suspended else "Running")
    else:
        state = "Waiting" if job.awaits_routing and not job.manager else "NotRouted"
    return {
        "namespace": job.namespace,
        "name": job.name,
        "pool": job.pool,
        "class": job.job_class,
        "origin": job.origin,
        "state": state,
        "site": job.site,
        "reason": note.get("reason")
        or _last(events, *(set(Reason) - {Reason.EXPECTED, *_CURVE_REASONS})).get("message")
        or "The operator has said nothing of this Job yet. Is it running?",
        **{key: note.get(key) for key in ("time", "model", "trial", "block", "transferSeconds")},
        "candidates": note.get("candidates", []),
        "ended": timestamp(job.ended) if job.ended else None,
        "completionSeconds": round(max(job.ended - job.note.seconds, 0), 3) if job.ended and job.note else None,
        **_expectations(job, events if state == "Waiting" else [], state),
    }


def _expectations(job: BatchJob, events: list[Json], state: str) -> Json:
    """A released Job carries them in its note. Those of a waiting Job are in its newest event of that kind."""
    known: Json = dict.fromkeys(field.alias or name for name, field in OutlookNote.model_fields.items())
    known |= {"sla": job.sla, "outlook": _NO_OUTLOOK if state == "Waiting" else None, "curveProblem": None}
    if note := job.note:
        end = None if note.expected_seconds is None else timestamp(note.seconds + note.expected_seconds)
        due = None if note.due is None else timestamp(note.due)
        return known | {"sla": note.sla, "due": due, "bidPerHour": note.bid_per_hour, "expectedEnd": end}
    event = _last(events, Reason.EXPECTED)
    with suppress(KeyError, ValueError):
        outlook = OutlookNote.model_validate_json(event["metadata"]["annotations"][OUTLOOK_ANNOTATION])
        known |= outlook.model_dump(by_alias=True, exclude_none=True) | {"outlook": event["message"]}
    if known["bidPerHour"] is None and job.sla is not None:
        known["curveProblem"] = _last(events, *_CURVE_REASONS).get("message")
    return known


def _last(events: list[Json], *reasons: Reason) -> Json:
    return next((event for event in reversed(events) if event.get("reason") in reasons), {})


def _events(kube: Kube, job: BatchJob) -> list[Json]:
    """The operator's, oldest first."""
    selector = {"fieldSelector": f"involvedObject.uid={job.uid},source={FIELD_MANAGER}"}
    try:
        events = kube.get(api_path("v1", "events", job.namespace), selector)["items"]
    except ApiError as error:
        raise unreadable("events", error) from error
    return sorted(events, key=lambda event: int(event["metadata"]["resourceVersion"]))
