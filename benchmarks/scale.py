"""How far one operator goes: a live pool of many apps, deciding alone, and a simulated week."""

import argparse
import json
import os

os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # As in the image. It must be set before NumPy loads.

from scale_parts.deciding import time_deciding
from scale_parts.live_pool import time_live_pool
from scale_parts.week import run_week

PARTS = ("live", "deciding", "week")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--part", action="append", choices=PARTS, help="the default is all")
    parser.add_argument(
        "--apps", type=int, default=1000, help="in the live pool; deciding is also timed at ten times this"
    )
    parser.add_argument("--ticks", type=int, default=70, help="of the live pool; 70 include a full list of the cluster")
    parser.add_argument("--days", type=int, default=7)
    parser.add_argument("--json", action="store_true")
    options = parser.parse_args()
    parts, results = options.part or PARTS, {}
    if "week" in parts:  # First, while this process's memory is still its own.
        results["week"] = run_week(options.days)
    if "live" in parts:
        results["live"] = time_live_pool(options.apps, options.ticks)
    if "deciding" in parts:
        results["deciding"] = [time_deciding(apps) for apps in (options.apps, 10 * options.apps)]
    print(
        json.dumps(results, indent=2) if options.json else "\n".join(f"{name}: {own}" for name, own in results.items())
    )


if __name__ == "__main__":
    main()
