"""`apportion export`: the logs, streamed so that their size does not matter."""

import json
import sys
import time
from collections.abc import Iterable
from contextlib import closing
from dataclasses import fields
from typing import Any

from pydantic.alias_generators import to_camel

from apportion.spreadsheets import print_csv
from apportion_controller.store.log import Store, plain_figures
from apportion_models.routing.records import JobRecord
from apportion_models.scaling.transitions import Transition
from apportion_models.units import format_resources, precise_timestamp

COLUMNS = {field.name: to_camel(field.name) for field in fields(Transition)}
JOB_COLUMNS = {field.name: to_camel(field.name) for field in fields(JobRecord)} | {"job_class": "class"}
# New columns go last, and these came after one that is worked out from others.
_BID_COLUMNS = ("sla", "bidPerHour", "expectedSeconds", "due")
_JOB_ORDER = (
    *(key for key in JOB_COLUMNS.values() if key not in _BID_COLUMNS),
    *("completionSeconds", *_BID_COLUMNS, "lateSeconds"),
)


def export_transitions(url: str, form: str, pool: str | None, app: str | None, since_seconds: float | None) -> None:
    namespace, _, name = (app or "").rpartition("/")
    with closing(Store(url, create=False)) as store:
        rows = store.read(pool=pool, namespace=namespace or None, app=name or None, since=_since(since_seconds))
        _write("transitions", COLUMNS.values(), map(transition_record, rows), form)


def export_jobs(url: str, form: str, pool: str | None, since_seconds: float | None) -> None:
    with closing(Store(url, create=False)) as store:
        rows = store.jobs.read(pool=pool, since=_since(since_seconds))
        _write("jobs", _JOB_ORDER, map(job_record, rows), form)


def _since(seconds: float | None) -> float:
    return time.time() - seconds if seconds else 0


def _write(title: str, columns: Iterable[str], records: Iterable[dict[str, Any]], form: str) -> None:
    if form == "csv":
        print_csv(columns, (record.values() for record in records))
    elif form == "jsonl":
        sys.stdout.writelines(f"{json.dumps(record)}\n" for record in records)
    else:
        sys.stdout.write(f'{{"{title}": [')
        sys.stdout.writelines(f"{',' * bool(n)}\n{json.dumps(record)}" for n, record in enumerate(records))
        sys.stdout.write("\n]}\n")


def transition_record(transition: Transition) -> dict[str, Any]:
    record = {key: getattr(transition, name) for name, key in COLUMNS.items()}
    record["time"] = precise_timestamp(transition.time)
    if histogram := transition.histogram:
        record["histogram"] = list(zip(histogram.edges_seconds, histogram.shares, strict=True))
    if transition.figures is not None:
        record["figures"] = {to_camel(name): value for name, value in plain_figures(transition.figures).items()}
    return record


def job_record(job: JobRecord) -> dict[str, Any]:
    record = {key: getattr(job, name) for name, key in JOB_COLUMNS.items()}
    record |= {key: _time(record[key]) for key in ("time", "created", "ended", "due")}
    record["requests"] = format_resources(job.requests)
    record["candidates"] = [
        {
            "site": c.site,
            "score": c.score,
            "index": c.load_index,
            "sampleTime": _time(c.sample_time),
            "inputs": c.inputs,
        }
        for c in job.candidates
    ]
    for key, start in (("completionSeconds", job.time), ("lateSeconds", job.due)):
        record[key] = None if job.ended is None or start is None else round(max(job.ended - start, 0), 3)
    return {key: record[key] for key in _JOB_ORDER}


def _time(seconds: float | None) -> str | None:
    return None if seconds is None else precise_timestamp(seconds)
