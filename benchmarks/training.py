"""Time and memory of training, from opening the store to the finished ScalingModels, on one core.

The log is a scenario's training period under queueing. For a larger pool its apps are repeated under new names.
"""

import argparse
import json
import multiprocessing
import os
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import closing
from dataclasses import replace
from pathlib import Path

from apportion.terminal import show, table
from apportion_controller.store.log import Store
from apportion_models.errors import InputError
from apportion_models.training.logs import Subject, read_log


def write_store(url: str, path: Path, copies: int) -> list[list[Subject]]:
    """The subjects of each copy."""
    # Imported here, so that the measured process does not load the simulator.
    from apportion_loadgen.simulator.scenario_reader import read_scenario
    from scenario_runs import logged

    scenario = read_scenario(path)
    policy = logged(scenario, seed=0).policy
    with closing(Store(url, create=True)) as store:
        for copy in range(copies):
            for rows in policy.log.values():
                store.append([replace(row, app=f"{row.app}-{copy}") for row in rows])
    timing = policy.decider.timing
    return [[Subject(f"{a.key}-{copy}", a.spec, a.objectives, timing) for a in scenario.apps] for copy in range(copies)]


def measure(url: str, subjects: list[Subject]) -> dict[str, float]:
    started = time.perf_counter()
    # Loading torch is part of every run.
    from apportion_models.training.publish import spec_of
    from apportion_models.training.trainer import ModelCandidate, Options, train_pool

    with closing(Store(url, create=False, copy=True)) as store:
        names = (subject.key.split("/") for subject in subjects)
        logs = (
            read_log(s, store.read(namespace=space, app=app)) for s, (space, app) in zip(subjects, names, strict=True)
        )
        specs = [spec_of(result) for result in train_pool(logs, Options()) if isinstance(result, ModelCandidate)]
    # Unlike getrusage, this does not count the process that this one was started from.
    peak_kib = int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0])
    return {
        "apps": len(subjects),
        "models": len(specs),
        "transitions": sum(spec.trained_on.transitions for spec in specs),
        "seconds": round(time.perf_counter() - started, 1),
        "peakMiB": round(peak_kib / 1024),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scenario", type=Path, required=True)
    parser.add_argument("--copies", type=int, nargs="+", default=[1, 10], help="sizes of the pool, in scenarios")
    parser.add_argument("--json", action="store_true")
    options = parser.parse_args()
    os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
    runs = []
    with tempfile.TemporaryDirectory() as folder:
        url = f"sqlite:///{folder}/log.db"
        try:
            subjects = write_store(url, options.scenario, max(options.copies))
        except InputError as error:
            parser.exit(2, f"Error: {error}\n")
        for copies in options.copies:
            with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
                runs.append(process.submit(measure, url, [s for own in subjects[:copies] for s in own]).result())
            print(json.dumps(runs[-1]), file=sys.stderr, flush=True)
    if options.json:
        print(json.dumps({"runs": runs}, indent=2))
        return
    rows = table(">Apps", ">Models", ">Transitions", ">Seconds", ">Peak MiB")
    for run in runs:
        rows.add_row(*map(str, run.values()))
    show(rows)


if __name__ == "__main__":
    main()
