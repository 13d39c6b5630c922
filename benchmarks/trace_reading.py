"""How long a trace file with four weeks of minutes takes to read."""

import argparse
import json
import statistics
import tempfile
import timeit
from datetime import datetime, timedelta
from pathlib import Path

from apportion_loadgen.traces.files import read_trace

ROWS = 40_000
REPEATS = 9


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--json", action="store_true")
    as_json = parser.parse_args().json
    start = datetime(2024, 3, 12)
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory) / "trace.csv"
        rows = (f"{start + timedelta(minutes=n):%FT%TZ},{n / 7:.6g}\n" for n in range(ROWS))
        path.write_text("time,requests\n" + "".join(rows))
        seconds = timeit.repeat(lambda: read_trace(path), setup="gc.enable()", number=1, repeat=REPEATS)
    median = round(statistics.median(seconds), 3)
    print(json.dumps({"rows": ROWS, "medianSeconds": median}) if as_json else f"{ROWS:,} rows: {median} s")


if __name__ == "__main__":
    main()
