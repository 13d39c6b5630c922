"""Tell waiting Jobs what they bid and when they may run. `explain --job` reads it back from the event."""

import math
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from apportion_controller.kube.jobs import BatchJob, OutlookNote
from apportion_controller.status.job_events import REPEAT_SECONDS, JobEvents
from apportion_models.allocation.job_bids import JobAwards
from apportion_models.domain.problems import Explanation
from apportion_models.domain.reasons import Reason
from apportion_models.domain.timing import Timing
from apportion_models.routing.job_value import bid_per_hour, due_seconds, urgent_from
from apportion_models.routing.outlook import Awaited, JobOutlook
from apportion_models.specs.routing import OUTLOOK_ANNOTATION
from apportion_models.units import seconds_of, timestamp

# Figures that merely drift are told again no more often than this.
RETELL_WINDOWS = 10
# A later time says nothing, and may have no date.
MAX_SECONDS_AHEAD = 10 * 365 * 86_400

_WORDS = {
    Awaited.APPS_GIVING_WAY: "It has won its room, and is expected to start by {start}, once other pods end",
    Awaited.OTHER_JOBS: "It is expected to start at {start}, when other Jobs have ended",
    Awaited.OWN_BID: "It is expected to start by {start}, if its bid is then worth more than apps would lose",
    Awaited.OWN_TURN: "It is expected to start at {start} at the earliest, when batch apps give it a turn",
    Awaited.UNMEASURED_JOBS: "Its start cannot be told, since it waits for Jobs whose run time is not known yet",
    Awaited.ROOM: "Its start cannot be told, since it waits until apps or other pods need less",
}


class _Told(NamedTuple):
    time: float
    note: OutlookNote


class OutlookEvents:
    """Remembers what each Job was last told, so that an estimate which moves with every tick is no flood of events."""

    def __init__(self, job_events: JobEvents) -> None:
        self._job_events, self._told = job_events, dict[str, _Told]()

    def tell(
        self,
        outlooks: Iterable[JobOutlook],
        jobs: Mapping[str, BatchJob],
        awards: JobAwards,
        timing: Timing,
        now: float,
    ) -> None:
        before, self._told = self._told, {}
        for outlook in outlooks:
            job, note = jobs[outlook.job.uid], _note(outlook, jobs[outlook.job.uid], awards, timing, now)
            if (last := before.get(job.uid)) and not _is_news(note, last, timing, now):
                self._told[job.uid] = last
                continue
            self._told[job.uid] = _Told(now, note)
            annotations = {OUTLOOK_ANNOTATION: note.model_dump_json(by_alias=True, exclude_none=True)}
            news = Explanation(
                Reason.EXPECTED, f"{_describe(note, outlook.awaited, now)} That is as of {timestamp(now)}."
            )
            self._job_events.tell(job, news, now, warning=False, annotations=annotations)


def _is_news(note: OutlookNote, last: _Told, timing: Timing, now: float) -> bool:
    def gist(note: OutlookNote) -> object:
        return note.waits_for, note.sla, note.due, bool(note.bid_per_hour)

    windows = 1 if gist(note) != gist(last.note) else RETELL_WINDOWS if note != last.note else math.inf
    return now - last.time >= min(windows * timing.window_seconds, REPEAT_SECONDS)


def _note(outlook: JobOutlook, job: BatchJob, awards: JobAwards, timing: Timing, now: float) -> OutlookNote:
    def moment(seconds: float) -> str | None:
        return timestamp(seconds) if seconds < now + MAX_SECONDS_AHEAD else None

    queued = outlook.job
    fields: dict[str, object] = {
        "waitsFor": outlook.awaited,
        "expectedStart": moment(outlook.start),
        "expectedEnd": moment(outlook.end),
    }
    if queued.sla:
        # Until a tick has answered, it is not known how much of the bid the tenant's cap lets count.
        own, counted = bid_per_hour(queued, timing, now), awards.bids.get(job.uid)
        capped = counted and queued.tenant.max_value_per_hour is not None
        fields |= {
            "sla": job.sla,
            "due": moment(job.created + due_seconds(queued.sla)),
            "urgentFrom": moment(urgent_from(queued, timing)),
            "bidPerHour": float(f"{counted.value_per_hour if counted and capped else own:.3g}"),
        }
    return OutlookNote.model_validate(fields)


def _describe(note: OutlookNote, awaited: Awaited, now: float) -> str:
    sentences = [
        _WORDS[awaited if note.expected_start or awaited is Awaited.UNMEASURED_JOBS else Awaited.ROOM].format(
            start=note.expected_start
        )
    ]
    if note.expected_start:
        sentences.append(
            f"It would end at {note.expected_end}" if note.expected_end else "Its run time is not known yet"
        )
    if note.sla:
        due = f" at {note.due}" if note.due else " in many years"
        bid = f"It bids {note.bid_per_hour:g} an hour"
        if note.urgent_from and seconds_of(note.urgent_from) > now:
            bid += f", and all that lateness would cost from {note.urgent_from}"
        sentences.append(f"SLACurve {note.sla} makes it due{due}. {bid}")
    return ". ".join(sentences) + "."
