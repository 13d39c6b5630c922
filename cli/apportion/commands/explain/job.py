"""`apportion explain --job`: where a Job was sent and why, or why it waits, and when it is expected to run."""

from contextlib import suppress
from pathlib import Path

from rich.text import Text

from apportion.inputs.ages import ClusterTime, ago, span
from apportion.inputs.liveness import Operators, pool_and_apps
from apportion.inputs.resources import find_resource
from apportion.inputs.retelling import in_the_past
from apportion.terminal import print_json, show, table
from apportion_controller.kube.cache import api_path
from apportion_controller.kube.client import FIELD_MANAGER, ApiError, Json, Kube, unreadable
from apportion_controller.kube.jobs import BatchJob, OutlookNote, RoutingNote
from apportion_loadgen.traces.files import printable
from apportion_models.domain.reasons import Reason
from apportion_models.errors import InputError
from apportion_models.specs.routing import OUTLOOK_ANNOTATION, POOL_LABEL
from apportion_models.units import format_duration, timestamp

_CURVE_REASONS = (Reason.CURVE_NOT_FOUND, Reason.CURVE_MISMATCH, Reason.INVALID_SPEC)
_WAITING_REASONS = tuple(reason for reason in Reason if reason not in (Reason.EXPECTED, *_CURVE_REASONS))
_SAID = {"reason": "The operator said", "curveProblem": "Of its SLACurve it said", "outlook": "It forecast"}
_NO_OUTLOOK = "No start is expected: it could never fit, or is far back in its namespace's queue, or is new."


def show_job(kubeconfig: Path | None, name: str, namespace: str | None, as_json: bool) -> None:
    kube = Kube(kubeconfig)
    if (job := BatchJob.parse(find_resource(kube, "Job", name, namespace))) is None:
        raise InputError(f"Job {name} has no label {POOL_LABEL}, so it is not routed.")
    events = [] if job.note else _events(kube, job)
    pool, apps = pool_and_apps(kube, job.pool, job.namespace)
    operators = Operators.read(kube)
    operator, time = operators.liveness(pool, apps), operators.clock(pool)
    story = _story(job, events)
    story |= _ages(story, events, time) | {"operator": operator.as_json()}
    if as_json:
        print_json(story)
        return
    of_class = f" of class {job.job_class}" if job.job_class else ""
    show(Text(f"Job {job.namespace}/{job.name}{of_class}: {story['state']} in pool {job.pool}", style="bold"))
    if job.note:
        _show_release(job, job.note, story, time)
    else:  # Only a Job that has yet to be released depends on the operator.
        show(operator.as_text(), "", *map(printable, _waiting(story, time)))


def _waiting(story: Json, time: ClusterTime) -> list[str]:
    """Events are not withdrawn when they cease to be true, so each is quoted with its age."""
    lines = [
        story[key] if story[f"{key}AgeSeconds"] is None else f'{lead} {ago(story[f"{key}AgeSeconds"])}: "{story[key]}"'
        for key, lead in _SAID.items()
        if story[key]
    ]
    if start := story["expectedStart"]:
        left = time.seconds_until(start)
        lines.append(f"That start is {span(left)} from now." if left > 0 else f"That start passed {ago(-left)}.")
    return lines


def _show_release(job: BatchJob, note: RoutingNote, story: Json, time: ClusterTime) -> None:
    def dated(moment: str) -> str:
        left = time.seconds_until(moment)
        return f"at {moment} ({f'in {span(left)}' if left > 0 else ago(-left)})"

    lines = [f"It was released {ago(story['releasedAgeSeconds'])}, at {story['time']}, by {note.model}."]
    if note.trial:
        lines.append(f"That was block {note.block} of the trial of {note.trial}.")
    if story["ended"]:
        took = format_duration(story["completionSeconds"])
        lines.append(f"{job.outcome} {ago(story['endedAgeSeconds'])}, at {story['ended']}, after {took}.")
    elif not job.outcome:
        end = story["expectedEnd"]
        lines.append(f"It was expected to end {dated(end)}." if end else "No Job of its class had finished before it.")
    if note.sla:
        due = f" made it due {dated(story['due'])}" if story["due"] else " valued it"
        lines.append(f"SLACurve {note.sla}{due}. It bid {note.bid_per_hour or 0:.3g} an hour.")
    rows = table("Site", ">Score", ">Index", ">Slots taken", "Load", "")
    for place, scored in enumerate(note.candidates):
        figures = f"{scored.score:.3f}", f"{scored.index:.3f}", f"{scored.running_share:.0%}"
        marks = ["chosen"] * (place == 0) + ["origin"] * (scored.site == job.origin)
        rows.add_row(printable(scored.site), *figures, "known" if scored.load_known else "unknown", ", ".join(marks))
    show(printable(in_the_past(story["reason"])), printable(" ".join(lines)), "")
    show(Text("The sites as they stood then. A lower score promised an earlier end.", style="bold"), rows)


def _story(job: BatchJob, events: list[Json]) -> Json:
    note = job.note.model_dump(by_alias=True, exclude={"uid"}) if job.note else {}
    state: str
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
        or _last(events, *_WAITING_REASONS).get("message")
        or "The operator has said nothing of this Job yet. Is it running?",
        **{key: note.get(key) for key in ("time", "model", "trial", "block", "transferSeconds")},
        "candidates": note.get("candidates", []),
        "ended": timestamp(job.ended) if job.ended else None,
        "completionSeconds": round(max(job.ended - job.note.seconds, 0), 3) if job.ended and job.note else None,
        **_expectations(job, events if state == "Waiting" else [], state),
    }


def _ages(story: Json, events: list[Json], time: ClusterTime) -> Json:
    """Each is None where the story has no such thing, or where the words are this command's own."""
    posted = {event.get("message"): event["metadata"]["creationTimestamp"] for event in events}
    return {
        "releasedAgeSeconds": time.operator_age(story["time"]),
        "endedAgeSeconds": time.age(story["ended"]),
        **{f"{key}AgeSeconds": time.age(posted.get(story[key])) if story[key] else None for key in _SAID},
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
