"""The result as Markdown tables, aligned so that they read in a terminal too."""

from collections.abc import Sequence

from paper_setting.summary import Row

_GAIN_HEADINGS = ["Initial", "Learned", "Gain", "Gain, %", "Seeds improved"]


def render(result: Row) -> str:
    cells = result["cells"]
    sections = [
        f"Utility per interval, seeds {result['seeds']}. ± is the 95 % interval of the paired difference.",
        _table(
            f"The queueing policy, and what {result['optimizer']} learns from its log",
            ["Cell", *_GAIN_HEADINGS, "Paper, %"],
            [[_name(row), *_gain(row), f"{row['paper']['gainPercent']:+.1f}"] for row in cells],
        ),
        _table(
            "Mean servers of a web app, and their RMS change per interval",
            ["Cell", "Initial", "Paper", "Learned", "Paper"],
            [
                [_name(row), *(_servers(of, policy) for policy in ("initial", "learned") for of in (row, row["paper"]))]
                for row in cells
            ],
        ),
    ]
    if "otherOptimizer" in result:
        rows = result["otherOptimizer"]
        other = rows[0]["optimizer"]
        sections += [
            _table(
                f"The same logs, learned with {other}",
                ["Cell", *_GAIN_HEADINGS, f"Against {result['optimizer']}"],
                [[_name(row), *_gain(row), _interval(row["lead"]["mean"], row["lead"]["ci95"])] for row in rows],
            ),
            _table(
                "Without the ceiling on values, which the paper does not have",
                ["Optimizer", "Cell", *_GAIN_HEADINGS],
                [[result["optimizer"], _name(row), *_gain(row)] for row in result["withoutCeiling"]]
                + [[other, _name(row), *_gain(row)] for row in result["otherOptimizerWithoutCeiling"]],
            ),
            _table(
                "Weaker starting policies",
                ["Start", "Cell", *_GAIN_HEADINGS],
                [[row["start"], _name(row), *_gain(row)] for row in result["weakStarts"]],
            ),
            _table(
                "A second round, which starts from the learned policy",
                ["Cell", *_GAIN_HEADINGS],
                [[_name(row), *_gain(row)] for row in result["secondRound"]],
            ),
        ]
    return "\n\n".join(sections)


def _name(row: Row) -> str:
    return f"{row['loop'].title()}, {row['delaySeconds']:g} s"


def _gain(row: Row) -> list[str]:
    return [
        f"{row['initialUtility']:.1f}",
        f"{row['learnedUtility']:.1f}",
        _interval(row["gain"], row["gainCi95"]),
        _interval(row["gainPercent"], row["gainPercentCi95"]),
        f"{row['seedsImproved']} of {len(row['initialUtilityBySeed'])}",
    ]


def _interval(mean: float | None, half_width: float | None) -> str:
    if mean is None:
        return "n/a"
    return f"{mean:+.1f}" if half_width is None else f"{mean:+.1f} ± {half_width:.1f}"


def _servers(row: Row, policy: str) -> str:
    return f"{row[f'{policy}MeanServers']:.2f}, {row[f'{policy}RmsChange']:.2f}"


def _table(title: str, headings: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    widths = [max(map(len, column)) for column in zip(headings, *rows, strict=True)]
    lines = [
        f"| {' | '.join(text.ljust(width) for text, width in zip(line, widths, strict=True))} |"
        for line in (headings, ["-" * width for width in widths], *rows)
    ]
    return "\n".join([f"{title}:", "", *lines])
