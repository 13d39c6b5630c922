"""Reproduce Tesauro, Jong, Das and Bennani (2006): learn from a queueing policy's log, then play against it."""

import argparse
import json
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, get_args

import torch

from apportion_models.training.sarsa import MIN_TRANSITIONS, Optimizer
from paper_setting import hysteresis, tables
from paper_setting.experiments import (
    CELLS,
    SECOND_ROUND_CELLS,
    WEAK_STARTS,
    Round,
    Trial,
    first_round,
    retrained,
    second_round,
    without_ceiling,
)
from paper_setting.summary import Row, paired_difference, published, summarize
from paper_setting.world import Cell


def main() -> None:
    options = _parse_arguments()
    torch.set_num_threads(1)  # The network is too small to gain from more.
    started = time.monotonic()
    rounds = {cell: _first_rounds(options, cell) for cell in CELLS}
    result: Row = {
        "seeds": options.seeds,
        "trainIntervals": options.train_intervals,
        "testIntervals": options.test_intervals,
        "optimizer": options.optimizer,
        "cells": [summarize(rounds[cell]) | {"paper": published(cell)} for cell in CELLS],
    }
    if options.plot:
        panels = {
            f"Switching delay {cell.delay_seconds:g} s": [net for each in rounds[cell] for net in each.networks]
            for cell in CELLS
            if cell.loop == "open"
        }
        options.plot.write_text(hysteresis.plot(panels))
    if not options.main_only:
        result |= _variations(options, rounds)
    result["runSeconds"] = round(time.monotonic() - started, 1)
    print(json.dumps(result, indent=2) if options.json else tables.render(result))


def _first_rounds(options: argparse.Namespace, cell: Cell, weakness: str | None = None) -> list[Round]:
    _announce(cell, f"starting from {weakness or 'the queueing policy'}")
    trials = [Trial(cell, seed, options.train_intervals, options.test_intervals) for seed in options.seeds]
    return [first_round(trial, options.optimizer, weakness) for trial in trials]


def _variations(options: argparse.Namespace, rounds: dict[Cell, list[Round]]) -> Row:
    other: Optimizer = "backprop" if options.optimizer == "adam" else "adam"
    result: Row = {"withoutCeiling": [], "otherOptimizer": [], "otherOptimizerWithoutCeiling": []}
    result |= {"weakStarts": [], "secondRound": []}
    for cell in CELLS:
        _announce(cell, f"learning with {other}, and lifting the ceiling on values")
        result["withoutCeiling"].append(summarize([without_ceiling(each) for each in rounds[cell]]))
        again = [retrained(each, other) for each in rounds[cell]]
        lead = paired_difference([each.learned for each in rounds[cell]], [each.learned for each in again])
        result["otherOptimizer"].append(summarize(again) | {"optimizer": other, "lead": lead})
        result["otherOptimizerWithoutCeiling"].append(summarize([without_ceiling(each) for each in again]))
    for weakness, cell in WEAK_STARTS.items():
        result["weakStarts"].append(summarize(_first_rounds(options, cell, weakness)) | {"start": weakness})
    for cell in SECOND_ROUND_CELLS:
        _announce(cell, "second round")
        result["secondRound"].append(summarize([second_round(each, options.optimizer) for each in rounds[cell]]))
    return result


def _announce(cell: Cell, step: str) -> None:
    print(f"{cell.loop} loop, {cell.delay_seconds:g} s delay: {step}", file=sys.stderr, flush=True)


def _at_least(least: int) -> Callable[[str], int]:
    def integer(text: str) -> int:
        if int(text) < least:
            raise argparse.ArgumentTypeError(f"must be at least {least}")
        return int(text)

    return integer


def _parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, epilog="example: python benchmarks/paper.py --main-only --seeds 1 2 --plot hysteresis.svg"
    )
    add = parser.add_argument
    add("--json", action="store_true", help="print one JSON document in place of the tables")
    add("--seeds", type=_at_least(0), nargs="+", default=[0, 1, 2, 3, 4], metavar="SEED", help="default: 0 to 4")
    length: dict[str, Any] = {"metavar": "N", "help": "of 5 s each (default: %(default)s)"}
    add("--train-intervals", type=_at_least(MIN_TRANSITIONS + 1), default=10_000, **length)
    add("--test-intervals", type=_at_least(1), default=2_500, **length)
    add("--optimizer", choices=get_args(Optimizer), default="adam", help="default: %(default)s")
    add("--main-only", action="store_true", help="run the four main cells and none of the variations")
    add("--plot", type=Path, metavar="FILE.svg", help="draw the learned hysteresis")
    options = parser.parse_args()
    if len(set(options.seeds)) < len(options.seeds):
        parser.error("--seeds repeats a seed, which would narrow the intervals; give each once")
    if options.plot and not options.plot.parent.is_dir():
        parser.error(f"--plot: there is no folder {options.plot.parent}; create it first")
    return options


if __name__ == "__main__":
    main()
