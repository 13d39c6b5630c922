"""The report's tables and sentences, which the terminal and the page share."""

from collections.abc import Sequence

from apportion.commands.report.savings import BASELINE_DAYS
from apportion.commands.report.summary import ReportRow, UsageReport
from apportion.notation import Notation

UNKNOWN = "?"
MOST_NAMED = 3
# A leading ">" aligns a column to the right.
USAGE_HEADERS = (">Replica-hours", ">Cost", ">Value lost", ">Min over SLO", ">Min short", ">Min missing")
SAVING_HEADERS = (">Hours compared", ">Replica-hours saved", ">Cost saved", ">Lost value avoided")
SAVING_BASELINE = (
    "A saving compares an app's hours in Active mode with its own time in Shadow mode, at the same hours of the day "
    f"and up to {BASELINE_DAYS} days before this period. A negative figure means that Active mode did worse."
)


def verdict(report: UsageReport, notation: Notation) -> str:
    total = report.total
    if not report.apps:
        return "The log has nothing for this period."
    parts = [f"The work cost {notation.money(total.cost)}"]
    if total.value_lost is None:
        parts.append("the value lost was not measured")
    else:
        parts.append(f"{notation.money(total.value_lost)} of value was lost")
    short = sum(row.minutes_short > 0 for row in report.apps)
    who = f"{short:,} of {len(report.apps):,} apps" if len(report.apps) > 1 else report.apps[0].name
    parts.append(f"and {who if short else 'nobody'} went short")
    sentence = ", ".join(parts)
    if saving := total.saving:
        direction = "less" if saving.cost >= 0 else "more"
        sentence += f"; Active mode cost {notation.money(abs(saving.cost))} {direction} than Shadow mode"
        if avoided := saving.value_lost:
            joint = "and" if (avoided > 0) == (saving.cost >= 0) else "but"
            sentence += f", {joint} lost {notation.money(abs(avoided))} {'less' if avoided > 0 else 'more'}"
    logged_share = total.minutes_logged / (total.minutes_missing + total.minutes_logged)
    part = f"{logged_share:.0%}" if logged_share >= 0.01 else "under 1%"
    return sentence + (f" (the log covers {part} of the period)." if logged_share < 0.99 else ".")


def usage_cells(row: ReportRow, notation: Notation) -> list[str]:
    return [
        row.name,
        _amount(row.replica_hours),
        notation.money(row.cost),
        UNKNOWN if row.value_lost is None else notation.money(row.value_lost),
        UNKNOWN if row.minutes_over_slo is None else _minutes(row.minutes_over_slo),
        _minutes(row.minutes_short),
        _minutes(row.minutes_missing),
    ]


def saving_cells(rows: Sequence[ReportRow], notation: Notation) -> list[list[str]]:
    return [
        [
            row.name,
            _amount(saving.hours),
            _amount(saving.replica_hours),
            notation.money(saving.cost),
            notation.money(saving.value_lost),
        ]
        for row in rows
        if (saving := row.saving)
    ]


def shortages(rows: Sequence[ReportRow]) -> list[str]:
    """The longest first."""
    sentences = []
    for row in sorted((row for row in rows if row.minutes_short), key=lambda row: -row.minutes_short):
        cause = (
            f"while {', '.join(row.lost_to)} had the capacity" if row.lost_to else "but not because others had the room"
        )
        sentences.append(f"{row.name} was short for {_length(row.minutes_short * 60)}, {cause}.")
    return sentences


def saving_notes(report: UsageReport) -> list[str]:
    return [f"No saving is given for an app that {reason}: {_some(keys)}." for reason, keys in report.no_saving.items()]


def gap_notes(report: UsageReport, notation: Notation) -> list[str]:
    notes = []
    for pool in report.pools:
        longest = sorted(pool.gaps, key=lambda gap: -gap.seconds)
        for gap in sorted(longest[:MOST_NAMED]):
            when = f"from {notation.moment(gap.start)} to {notation.moment(gap.end)}"
            notes.append(f"The log of pool {pool.name} has nothing for {_length(gap.seconds)}, {when}.")
        if others := longest[MOST_NAMED:]:
            notes.append(f"Its shorter gaps, {len(others)} in all, come to {_length(sum(g.seconds for g in others))}.")
    if notes or report.total.minutes_missing >= 0.05:
        notes.append("No figure includes the minutes that are missing, so the true totals may be higher.")
    unmeasured = sorted(
        (row for row in report.apps if row.minutes_unmeasured >= 1), key=lambda r: -r.minutes_unmeasured
    )
    if unmeasured:
        named = _some([f"{row.name} ({_length(row.minutes_unmeasured * 60)})" for row in unmeasured])
        notes.append(f"Value lost and minutes over the SLO leave out time that was not measured: {named}.")
    return notes


def _some(names: Sequence[str]) -> str:
    more = len(names) - MOST_NAMED
    return ", ".join(names[:MOST_NAMED]) + (f" and {more:,} more" if more > 0 else "")


def _amount(value: float) -> str:
    return f"{round(value, 2) + 0.0:,.2f}" if abs(value) < 10 else f"{value:,.1f}"


def _minutes(minutes: float) -> str:
    return f"{minutes:,.0f}" if minutes >= 10 or minutes < 0.05 else f"{minutes:.1f}"


def _length(seconds: float) -> str:
    for unit, unit_seconds in (("days", 86_400), ("hours", 3600), ("minutes", 60)):
        if seconds >= 2 * unit_seconds:
            return f"{seconds / unit_seconds:.1f}".removesuffix(".0") + f" {unit}"
    return f"{seconds:.0f} s"
