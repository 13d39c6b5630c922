"""How close `apportion report` comes to the truth of a simulated week, and how long a week of many apps takes."""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import numpy as np

from apportion_controller.store.log import Store
from apportion_loadgen.simulator.builtin import builtin_scenario
from apportion_loadgen.simulator.scenario_reader import read_scenario
from apportion_models.accounting.totals import HOUR_SECONDS, Totals, hour_of
from apportion_testing.postgres import postgres
from support.reported_runs import Figures, reported_and_true

WEEK_HOURS = 168
APPS_OF_A_NAMESPACE = 10
# The peak that a parent is told of includes the parent's own memory at the fork, so the command reads its own.
COMMAND_WITH_PEAK = """
import atexit, pathlib, sys
from apportion.main import main
atexit.register(lambda: sys.stderr.write(pathlib.Path("/proc/self/status").read_text()))
main()
"""


def accuracy(path: Path | None) -> dict[str, object]:
    """Reported over true, in the scenario's test period. Without a path, that is a week of the built-in scenario."""
    scenario = read_scenario(path) if path else builtin_scenario(WEEK_HOURS)
    with tempfile.TemporaryDirectory() as folder, closing(Store(f"sqlite:///{folder}/log.db", create=True)) as store:
        pairs = reported_and_true(scenario, store)
    reported, true = np.array(list(pairs.values())).sum(axis=0)
    ratios = dict(zip(Figures._fields, np.round(reported / true, 4).tolist(), strict=True))
    minutes = {key: [side.minutes_over_slo for side in pair] for key, pair in pairs.items()}
    return ratios | {"minutes_by_app": minutes}


def fill(url: str, apps: int, end: float) -> None:
    """A week in Shadow mode and then one in Active mode, so that savings are worked out too. A fifth go short."""
    random = np.random.default_rng(0)
    keys = [f"team-{number // APPS_OF_A_NAMESPACE}/app-{number}" for number in range(apps)]
    with closing(Store(url, create=True)) as store:
        for hour in range(-2 * WEEK_HOURS, 0):
            start, active = end + hour * HOUR_SECONDS, hour >= -WEEK_HOURS
            pool = Totals(start, start + HOUR_SECONDS, "pool", "", "", True, HOUR_SECONDS)
            rows = [replace(pool, held=_held(10 * apps))]
            for key, replicas, short in zip(keys, random.uniform(2, 16, apps), random.random(apps) < 0.2, strict=True):
                namespace, app = key.split("/")
                seconds = 300.0 * bool(short and active)
                figures = replicas * HOUR_SECONDS, replicas * 0.045, seconds, HOUR_SECONDS, seconds / 900, seconds / 4
                lost_to = dict.fromkeys(keys[:5], seconds) if seconds else {}
                identity = start, start + HOUR_SECONDS, "pool", namespace, app, active, HOUR_SECONDS
                rows.append(Totals(*identity, *map(float, figures), 1e5, _held(float(replicas)), lost_to))
            store.append([], rows)


def _held(replicas: float) -> dict[str, float]:
    return {"cpu": replicas * 1000 * HOUR_SECONDS, "memory": replicas * 2**30 * HOUR_SECONDS}


def timed(url: str, *flags: str) -> dict[str, float]:
    """The whole command, in a process of its own."""
    command = [sys.executable, "-c", COMMAND_WITH_PEAK, "report", "--since=7d", *flags]
    began = time.perf_counter()
    done = subprocess.run(
        command, capture_output=True, text=True, check=True, env=os.environ | {"APPORTION_STORE": url}
    )
    seconds, peak_kib = time.perf_counter() - began, int(done.stderr.split("VmHWM:")[1].split()[0])
    return {"seconds": round(seconds, 1), "peak_mib": round(peak_kib / 1024)}


def speed(apps: int) -> dict[str, object]:
    results: dict[str, object] = {}
    with tempfile.TemporaryDirectory() as folder, postgres() as server:
        for name, url in {"sqlite": f"sqlite:///{folder}/log.db", "postgresql": server.url()}.items():
            fill(url, apps, hour_of(time.time()))
            results[name] = {"json": timed(url, "--json"), "terminal_and_page": timed(url, f"--report={folder}/a.html")}
        results["sqlite_bytes_for_an_app_hour"] = round(Path(folder, "log.db").stat().st_size / (2 * WEEK_HOURS * apps))
    return results


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--week", action="store_true", help="measure accuracy on a synthetic week")
    parser.add_argument("--scenarios", type=Path, nargs="*", default=[], help="measure accuracy on these files")
    parser.add_argument("--apps", type=int, default=0, help="measure the speed of a week of this many apps")
    options = parser.parse_args()
    for path in [None] * options.week + options.scenarios:
        print(json.dumps({path.stem if path else "week": accuracy(path)}), flush=True)
    if options.apps:
        print(json.dumps(speed(options.apps)))


if __name__ == "__main__":
    main()
