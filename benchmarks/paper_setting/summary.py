"""Rounds, reduced over seeds to the figures that are reported."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy import stats

from paper_setting.episode import Log
from paper_setting.experiments import Round
from paper_setting.world import Cell

Row = dict[str, Any]

_PUBLISHED_KEYS = "gainPercent", "initialMeanServers", "initialRmsChange", "learnedMeanServers", "learnedRmsChange"
_PUBLISHED = {
    Cell("open", 0): (10.0, 2.27, 0.58, 2.04, 0.46),
    Cell("open", 4.5): (16.4, 2.31, 0.58, 1.86, 0.27),
    Cell("closed", 0): (11.9, 2.38, 0.65, 2.24, 0.49),
    Cell("closed", 4.5): (27.9, 2.36, 0.74, 1.95, 0.33),
}


def published(cell: Cell) -> Row:
    return dict(zip(_PUBLISHED_KEYS, _PUBLISHED[cell], strict=True))


def summarize(rounds: Sequence[Round]) -> Row:
    """One cell's rounds, one for each seed."""
    cell = rounds[0].trial.cell
    initial, learned = [each.initial for each in rounds], [each.learned for each in rounds]
    row: Row = {"loop": cell.loop, "delaySeconds": cell.delay_seconds}
    row |= _describe("initial", initial) | _describe("learned", learned)
    gain = paired_difference(initial, learned)
    # A share of a utility that is not positive would mislead.
    percent = 100 / row["initialUtility"] if row["initialUtility"] > 0 else None
    return row | {
        "gain": gain["mean"],
        "gainCi95": gain["ci95"],
        "gainPercent": percent and percent * gain["mean"],
        "gainPercentCi95": percent and gain["ci95"] and percent * gain["ci95"],
        "seedsImproved": gain["seedsAhead"],
    }


def paired_difference(before: Sequence[Log], after: Sequence[Log]) -> Row:
    """`ci95` is half the width of Student's 95 % interval, or None for a single seed."""
    differences = np.array([new.utility - old.utility for old, new in zip(before, after, strict=True)])
    seeds = len(differences)
    return {
        "mean": float(differences.mean()),
        "ci95": float(stats.t.ppf(0.975, seeds - 1) * stats.sem(differences)) if seeds > 1 else None,
        "seedsAhead": int((differences > 0).sum()),
    }


def _describe(prefix: str, tests: Sequence[Log]) -> Row:
    return {
        f"{prefix}Utility": float(np.mean([test.utility for test in tests])),
        f"{prefix}UtilityBySeed": [test.utility for test in tests],
        f"{prefix}MeanServers": float(np.mean([test.mean_servers for test in tests])),
        f"{prefix}RmsChange": float(np.mean([test.rms_change for test in tests])),
    }
