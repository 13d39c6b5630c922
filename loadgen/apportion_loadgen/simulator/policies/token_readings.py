"""A simulated model server, as Prometheus would show vLLM's metrics."""

from apportion_loadgen.simulator.world import record
from apportion_loadgen.simulator.world.tokens import columns
from apportion_models.arrays import Floats
from apportion_models.domain.histogram import Histogram
from apportion_models.kinds.tokens.reading import TokenReading


def token_reading_of(
    rows: Floats, window_ticks: int, scrape_ticks: int, interval_seconds: float, delay_seconds: float
) -> TokenReading | None:
    """`rows` is [tick, column] from the start of the run to the newest scrape. None if no replica was there to ask."""
    ticks = min(max(window_ticks // scrape_ticks, 1) * scrape_ticks, len(rows))
    window, seconds = rows[-ticks:], ticks * interval_seconds
    counted, newest = window.sum(axis=0).tolist(), window[-1].tolist()
    if not newest[columns.ENGINES]:
        return None
    # Gauges are known only at the moments of the scrapes.
    scrapes = window[::-scrape_ticks]
    gauges = counted if scrape_ticks == 1 else scrapes.sum(axis=0).tolist()
    latest = newest if scrape_ticks == 1 else window[-scrape_ticks:].mean(axis=0).tolist()
    waiting_before = float(rows[-ticks - 1, columns.WAITING]) if ticks < len(rows) else 0.0
    engines, queued = gauges[columns.ENGINES] / len(scrapes), newest[columns.QUEUED_ENGINES]
    return TokenReading(
        started_per_second=counted[record.SERVED] / seconds,
        prompt_tokens_per_second=counted[columns.PROMPT_TOKENS] / seconds,
        generated_tokens_per_second=counted[columns.GENERATED_TOKENS] / seconds,
        running=gauges[columns.RUNNING] / len(scrapes),
        waiting=newest[columns.WAITING],
        engines=engines,
        reporting_pods=engines,
        waiting_growth_per_second=(newest[columns.WAITING] - waiting_before) / seconds,
        failures_per_second=counted[columns.GIVEN_UP] / seconds,
        cached_tokens_per_second=0.0,
        kv_cache_share=gauges[columns.KV_SHARES] / gauges[columns.ENGINES],
        most_running=max(scrapes[:, columns.MOST_RUNNING].tolist()),
        running_while_queued=newest[columns.RUNNING_WHILE_QUEUED] / queued if queued else None,
        latest_prompt_tokens_per_second=latest[columns.PROMPT_TOKENS] / interval_seconds,
        latest_generated_tokens_per_second=latest[columns.GENERATED_TOKENS] / interval_seconds,
        first_token=_histogram(counted, columns.FIRST_TOKEN),
        between_tokens=_histogram(counted, columns.BETWEEN_TOKENS),
        whole_request=_histogram(counted, columns.WHOLE_REQUEST),
        samples=float(len(scrapes)),
        delay_seconds=delay_seconds,
    )


def _histogram(counted: list[float], signal: int) -> Histogram | None:
    start, edges = columns.HISTOGRAMS + signal * columns.HISTOGRAM_WIDTH, columns.EDGES[signal]
    if not (count := counted[start + columns.COUNT]):
        return None
    within = counted[start + columns.WITHIN : start + columns.WITHIN + len(edges)]
    return Histogram(edges, tuple([own / count for own in within]), counted[start + columns.SUM] / count)
