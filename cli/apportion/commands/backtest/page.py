"""The backtest report."""

from collections.abc import Sequence
from html import escape

from apportion.commands.backtest import summary as words
from apportion.report.layout import Timeline, page
from apportion_controller.kube.client import Json
from apportion_models.backtest.verdict import Comparison

_COLOURS = ".actual { --colour: #d55e00 } .apportion { --colour: #0072b2 } .twin { --colour: #009e73 }"
_STYLE = f"{_COLOURS} b {{ color: var(--colour) }} h3 {{ margin: 20px 0 4px }}"
_LEGEND = (
    '<nav><b class="actual">What happened</b> · <b class="twin">The twin, with the same replicas</b> · '
    '<b class="apportion">With Apportion</b></nav>'
)


def backtest_page(results: Sequence[words.PoolResult], summary: Json) -> str:
    parts = [f"<h1>Backtest</h1><p>From {summary['start']} to {summary['end']}.</p>"]
    for pool in summary["pools"]:
        parts.append(f"<h2>{escape(words.heading(pool))}</h2>")
        parts.append(_table(words.FIT_TITLE, words.FIT_HEADERS, words.fit_rows(pool), words.fit_notes(pool)))
        if pool["actual"]:
            rows, notes = words.outcome_rows(pool), words.outcome_notes(pool)
            parts.append(_table(words.OUTCOME_TITLE, words.OUTCOME_HEADERS, rows, notes))
    parts += [_LEGEND, *(_section(comparison) for result in results for comparison in result.comparisons)]
    return page("backtest", _STYLE, "\n".join(parts))


def _table(title: str, headers: Sequence[str], rows: Sequence[Sequence[str]], notes: Sequence[str]) -> str:
    head = "".join(f"<th>{header.lstrip('>')}" for header in headers)
    body = "".join("<tr>" + "".join(f"<td>{escape(cell)}" for cell in row) for row in rows)
    remarks = "".join(f"<p>{escape(note)}</p>" for note in notes)
    return f"<h3>{title}</h3><table><thead><tr>{head}</thead><tbody>{body}</tbody></table>{remarks}"


def _section(comparison: Comparison) -> str:
    twin, replayed, history = comparison.twin, comparison.replayed, comparison.twin.history
    time = Timeline(len(history.ready) * history.timing.interval_seconds)
    actual = time.line("actual", "actual", history.windows.latency_seconds)
    own, ours = (history.only_known(windows.latency_seconds) for windows in (twin.windows, replayed.windows))
    replicas = [
        time.line("actual", "actual", history.paid_pods),
        time.line("apportion", "Apportion", replayed.replicas),
    ]
    return (
        f"<section><h2>{escape(history.app.key)}</h2><p>{escape(twin.sla.summary())}</p>"
        + time.from_zero("Requests per second", [time.line("plain", "load", history.requests_per_second)])
        + time.from_zero("Replicas", replicas)
        + time.latency(twin.sla, [actual, time.line("apportion", "Apportion", ours)])
        + time.latency(twin.sla, [actual, time.line("twin", "twin", own)], ", against the twin's")
        + "</section>"
    )
