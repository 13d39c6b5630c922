"""How far one operator goes: a live pool of many apps, deciding alone, the largest pools, and a simulated week."""

import argparse
import json
import os
from pathlib import Path

os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # As in the image. It must be set before NumPy loads.

from scale_parts.deciding import time_deciding
from scale_parts.largest import measure_largest
from scale_parts.live_pool import time_live_pool
from scale_parts.live_world import DEFAULT_INTERVAL_SECONDS, live_world
from scale_parts.week import run_week
from support.operator_process import PACKAGE_FOLDERS

PARTS = ("live", "deciding", "largest", "week")


def checkout(text: str) -> Path:
    """Without the packages there, the installed ones would be timed under its name."""
    if not all((Path(text) / folder).is_dir() for folder in PACKAGE_FOLDERS):
        raise argparse.ArgumentTypeError(f"{text} is not a checkout of Apportion")
    return Path(text).resolve()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--part", action="append", choices=PARTS, help="the default is all")
    parser.add_argument(
        "--apps", type=int, default=1000, help="in the live pool; deciding is also timed at ten times this"
    )
    parser.add_argument("--ticks", type=int, default=70, help="of the live pool; 70 include a full list of the cluster")
    parser.add_argument(
        "--interval",
        type=int,
        default=DEFAULT_INTERVAL_SECONDS,
        metavar="SECONDS",
        help="of the live pool's ticks and scrapes; allow about 5 for each 1,000 apps",
    )
    parser.add_argument(
        "--nodes", type=int, default=0, help="bind the pods to this many nodes, from which the pool takes its capacity"
    )
    parser.add_argument(
        "--beside", type=checkout, metavar="PATH", help="time this checkout's operator too, in turns with ours"
    )
    parser.add_argument("--turns", type=int, default=2, help="for each operator with --beside, of --ticks ticks each")
    parser.add_argument("--days", type=int, default=7)
    parser.add_argument("--json", action="store_true")
    options = parser.parse_args()
    parts, results = options.part or PARTS, {}
    if "week" in parts:  # First, while this process's memory is still its own.
        results["week"] = run_week(options.days)
    if "live" in parts:
        with live_world(options.apps, options.nodes, options.interval) as world:
            results["live"] = time_live_pool(world, options.ticks, options.beside, options.turns)
    if "deciding" in parts:
        results["deciding"] = [time_deciding(apps) for apps in (options.apps, 10 * options.apps)]
    if "largest" in parts:
        results["largest"] = measure_largest()
    print(
        json.dumps(results, indent=2) if options.json else "\n".join(f"{name}: {own}" for name, own in results.items())
    )


if __name__ == "__main__":
    main()
