"""`apportion trace`: how a file of load over time is read."""

from pathlib import Path

import numpy as np

from apportion.terminal import console, print_json, show, table
from apportion_loadgen.traces.files import inspect_trace, printable
from apportion_loadgen.traces.steps import Gap

_MOST_GAPS_LISTED = 10


def show_trace(path: Path, column: str | None, as_json: bool) -> None:
    reading = inspect_trace(path, column)
    trace = reading.trace
    present = trace.values[~np.isnan(trace.values)]
    points, mean, peak = len(present), float(present.mean()), float(present.max())
    notes = [f"Note: {printable(note)}" for note in reading.notes]
    if as_json:
        print_json(
            {"stepSeconds": trace.step_seconds, "points": points, "gaps": trace.gaps, "mean": mean, "peak": peak}
        )
        for note in notes:
            console(stderr=True).print(note)
        return

    show(
        f"Series  {printable(reading.name)}",
        f"Step    {_duration(trace.step_seconds)}",
        f"Length  {_duration(trace.seconds)}",
        f"Points  {points:,}",
        f"Gaps    {_steps(trace.gaps) + ' missing' if trace.gaps else 'none'}",
        f"Mean    {_number(mean)}",
        f"Peak    {_number(peak)}",
    )
    if reading.gaps:
        _show_gaps(reading.gaps, trace.step_seconds)
    if negative := int((present < 0).sum()):
        notes.append(f"Note: Values below zero, which cannot be used as traffic: {negative:,}.")
    if notes:
        show("", *notes)


def _show_gaps(gaps: list[Gap], step_seconds: float) -> None:
    rows = table("Gap after", "At", ">Missing", ">Length")
    for gap in sorted(gaps, key=lambda gap: -gap.steps)[:_MOST_GAPS_LISTED]:
        rows.add_row(printable(gap.after), gap.place, _steps(gap.steps), _duration(gap.steps * step_seconds))
    show("", rows)
    if len(gaps) > _MOST_GAPS_LISTED:
        show(f"These are the longest {_MOST_GAPS_LISTED} of {len(gaps):,} gaps.")


def _duration(seconds: float) -> str:
    """Exact, like 1d 2h 30s, since a rounded step would look like a misread one."""
    parts, rest_seconds = [], round(seconds, 3)
    for unit, unit_seconds in (("d", 86_400), ("h", 3600), ("m", 60)):
        count, rest_seconds = divmod(rest_seconds, unit_seconds)
        if count:
            parts.append(f"{count:.0f}{unit}")
    return " ".join([*parts, f"{rest_seconds:g}s"] if rest_seconds else parts)


def _steps(count: int) -> str:
    return f"{count:,} step{'' if count == 1 else 's'}"


def _number(value: float) -> str:
    return f"{value:,.0f}" if 1e5 <= abs(value) < 1e15 else f"{value:,.6g}"
