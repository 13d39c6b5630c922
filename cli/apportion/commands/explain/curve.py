"""Draw an app's value curve as bars, and say what it shows. It needs no colour, only ASCII, and 80 columns."""

import math
from collections.abc import Mapping

from rich.text import Text

from apportion_controller.kube.client import Json

COLUMNS = 80
BAR_WIDTH = 30
MIN_BAR_WIDTH = 10
# A model holds a count still by making it just barely the best. A gap below this share of the price is only that.
SLIGHT_SHARE = 0.05

_MARKS = {
    "current": "the workload's replica count when this was written",
    "wanted": "the best count that the app's own minimum and maximum allow",
    "granted": "the app's share of the pool, after all limits (desiredReplicas)",
    "recommended": "its share if every Shadow app in the pool were Active",
}


def marks_of(story: Json) -> dict[str, int]:
    """A Shadow app is granted nothing, and an Active app's recommendation is news only if it differs."""
    granted, recommended = story["desiredReplicas"], story["recommendedReplicas"]
    shadow = story["mode"] == "Shadow"
    marks = {
        "current": story["currentReplicas"],
        "wanted": story["decision"]["wantedReplicas"],
        "granted": None if shadow else granted,
        "recommended": recommended if shadow or recommended != granted else None,
    }
    return {name: count for name, count in marks.items() if count is not None}


def drawing(values: Mapping[int, float], marks: Mapping[str, int]) -> list[Text]:
    """One row for each count. A marked count that was not sampled, as one above maxReplicas, has no bar."""
    best = max(values.values())
    counts = sorted({*values, *marks.values()})
    figures = [("REPLICAS", "NET VALUE", "VS BEST")]
    for count in counts:
        if (value := values.get(count)) is None:
            figures.append((str(count), "-", "-"))
        else:
            figures.append((str(count), amount(value), amount(value - best) if value < best else "best"))
    widths = [max(map(len, column)) for column in zip(*figures, strict=True)]
    header, *rows = ["  ".join(map(str.rjust, row, widths)) for row in figures]
    labels = [", ".join(name for name, marked in marks.items() if marked == count) for count in counts]
    width = max(min(COLUMNS - len(header) - max(map(len, labels)) - len("  | < "), BAR_WIDTH), MIN_BAR_WIDTH)
    lengths, logarithmic = _bar_lengths({count: best - value for count, value in values.items()}, width)
    lines = [Text(f"{header}  LONGER IS BETTER{' (LOG SCALE)' * logarithmic}", style="bold")]
    for count, row, label in zip(counts, rows, labels, strict=True):
        bar = "#" * lengths.get(count, 0)
        lines.append(Text(f"{row}  |{bar:{width}} < {label}", style="bold") if label else Text(f"{row}  |{bar}"))
    return lines


def _bar_lengths(gaps: Mapping[int, float], width: int) -> tuple[dict[int, int], bool]:
    """From each count's gap to the best. Only the best get a full bar.

    One overloaded count can lose a million times the price of a replica. On an even scale all the others would then
    look alike, so the scale is logarithmic whenever the smallest gap would not show.
    """
    widest = max(gaps.values())
    finest = min((gap for gap in gaps.values() if gap), default=0)
    logarithmic = finest * 2 * width < widest

    def length(gap: float) -> int:
        if not gap:
            return width
        share = math.log1p(gap / finest) / math.log1p(widest / finest) if logarithmic else gap / widest
        return min(round(width - (width - 1) * share), width - 1)

    return {count: length(gap) for count, gap in gaps.items()}, logarithmic


def legend(marks: Mapping[str, int]) -> list[tuple[str, str]]:
    return [(f"{name} {count}", _MARKS[name]) for name, count in marks.items()]


def why_this_count(
    values: Mapping[int, float], marks: Mapping[str, int], limit: str | None, price_per_hour: float
) -> str:
    wanted = marks["wanted"]
    sentences = [f"The app wanted {_replicas(wanted)}."]
    if wanted in values:
        fewer = max((count for count in values if count < wanted), default=None)
        more = min((count for count in values if count > wanted), default=None)
        if fewer is not None and (loss := values[wanted] - values[fewer]) > 0:
            if loss < SLIGHT_SHARE * price_per_hour:
                sentences.append(f"With {fewer}, it would have done almost as well, so this was a close call.")
            else:
                sentences.append(f"With {fewer}, it would have lost {amount(loss)} an hour more than it saved.")
        if more is not None and (waste := values[wanted] - values[more]) > 0:
            sentences.append(f"With {more}, it would have paid {amount(waste)} an hour more than it gained.")
        if (best := max(values, key=values.__getitem__)) != wanted and values[best] > values[wanted]:
            bound = "maximum" if best > wanted else "minimum"
            sentences.append(f"The curve was highest at {best}, but the app's {bound} ruled that out.")
    name = "granted" if "granted" in marks else "recommended"
    if (given := marks.get(name)) == wanted:
        sentences.append(f"It was {name} that count.")
    elif given is not None:
        cause = f"because of the limit {limit}" if limit else "because it was not free to be scaled"
        loss = values[wanted] - values[given] if wanted in values and given in values else 0
        cost = f" That was worth {amount(loss)} an hour less." if loss > 0 else ""
        sentences.append(f"It was {name} {given} instead, {cause}.{cost}")
    return " ".join(sentences)


def _replicas(count: int) -> str:
    return f"{count} replica{'s' * (count != 1)}"


def amount(per_hour: float) -> str:
    """In at most ten characters."""
    size = abs(per_hour)
    if size >= 1e7 or 0 < size < 0.001:
        return f"{per_hour:.2g}"
    return f"{per_hour + 0.0:,.{0 if size >= 1000 else 3}f}"
