"""`apportion export`: the transition log, streamed so that its size does not matter."""

import csv
import json
import sys
import time
from contextlib import closing
from dataclasses import fields
from datetime import UTC, datetime
from typing import Any

from pydantic.alias_generators import to_camel

from apportion_controller.store.log import TransitionLog
from apportion_models.transitions import Transition

COLUMNS = {field.name: to_camel(field.name) for field in fields(Transition)}


def export_transitions(url: str, form: str, pool: str | None, app: str | None, since_seconds: float | None) -> None:
    namespace, _, name = (app or "").rpartition("/")
    since = time.time() - since_seconds if since_seconds else 0
    with closing(TransitionLog(url, create=False)) as store:
        records = map(_record, store.read(pool=pool, namespace=namespace or None, app=name or None, since=since))
        if form == "csv":
            writer = csv.writer(sys.stdout, lineterminator="\n")
            writer.writerow(COLUMNS.values())
            for record in records:
                writer.writerow(json.dumps(v) if isinstance(v, bool | list) else v for v in record.values())
        elif form == "jsonl":
            sys.stdout.writelines(f"{json.dumps(record)}\n" for record in records)
        else:
            sys.stdout.write('{"transitions": [')
            sys.stdout.writelines(f"{',' * bool(n)}\n{json.dumps(record)}" for n, record in enumerate(records))
            sys.stdout.write("\n]}\n")


def _record(transition: Transition) -> dict[str, Any]:
    record = {key: getattr(transition, name) for name, key in COLUMNS.items()}
    moment = datetime.fromtimestamp(transition.time, UTC)
    record["time"] = moment.isoformat(timespec="milliseconds").replace("+00:00", "Z")
    if histogram := transition.histogram:
        record["histogram"] = list(zip(histogram.edges_seconds, histogram.shares, strict=True))
    return record
