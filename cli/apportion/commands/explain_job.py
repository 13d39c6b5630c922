"""`apportion explain --job`: where a Job was sent and why, or why it waits."""

from pathlib import Path

from rich.text import Text

from apportion.inputs.resources import find_resource
from apportion.terminal import print_json, show, table
from apportion_controller.kube.cache import api_path
from apportion_controller.kube.client import FIELD_MANAGER, ApiError, Json, Kube, unreadable
from apportion_controller.kube.jobs import BatchJob
from apportion_loadgen.traces.files import printable
from apportion_models.errors import InputError
from apportion_models.specs.routing import POOL_LABEL
from apportion_models.units import format_duration, timestamp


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
    if job.note is None:
        return
    lines = [f"Released at {story['time']} by {job.note.model}."]
    if job.note.trial:
        lines.append(f"That was block {job.note.block} of the trial of {job.note.trial}.")
    if story["ended"]:
        lines.append(f"{job.outcome} at {story['ended']}, after {format_duration(story['completionSeconds'])}.")
    rows = table("Site", ">Score", ">Index", ">Slots taken", "Load", "")
    for place, scored in enumerate(job.note.candidates):
        figures = f"{scored.score:.3f}", f"{scored.index:.3f}", f"{scored.running_share:.0%}"
        marks = ["chosen"] * (place == 0) + ["origin"] * (scored.site == job.origin)
        rows.add_row(printable(scored.site), *figures, "known" if scored.load_known else "unknown", ", ".join(marks))
    show(printable(" ".join(lines)), "", rows)


def _story(kube: Kube, job: BatchJob) -> Json:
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
        "reason": note.get("reason") or _last_event(kube, job),
        **{key: note.get(key) for key in ("time", "model", "trial", "block", "transferSeconds")},
        "candidates": note.get("candidates", []),
        "ended": timestamp(job.ended) if job.ended else None,
        "completionSeconds": round(max(job.ended - job.note.seconds, 0), 3) if job.ended and job.note else None,
    }


def _last_event(kube: Kube, job: BatchJob) -> str:
    selector = {"fieldSelector": f"involvedObject.uid={job.uid},source={FIELD_MANAGER}"}
    try:
        events = kube.get(api_path("v1", "events", job.namespace), selector)["items"]
    except ApiError as error:
        raise unreadable("events", error) from error
    events.sort(key=lambda event: int(event["metadata"]["resourceVersion"]))
    return str(events[-1]["message"]) if events else "The operator has said nothing of this Job yet. Is it running?"
