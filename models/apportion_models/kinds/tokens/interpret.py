"""Add a model server's pods up to a reading, or say which metric is missing."""

import math
from collections.abc import Collection, Iterable, Mapping, Sequence
from statistics import fmean

from apportion_models.domain.histogram import Histogram
from apportion_models.domain.reasons import Reason
from apportion_models.domain.samples import Answers, Sample, Unusable, require_measurements
from apportion_models.kinds.requests import counters
from apportion_models.kinds.requests.coverage import MIN_TELLING_REQUESTS, Reporters
from apportion_models.kinds.requests.interpret import bucket_rates, histogram_of
from apportion_models.kinds.tokens.family import TokenFamily
from apportion_models.kinds.tokens.figures import PodFigures
from apportion_models.kinds.tokens.presets import Measure
from apportion_models.kinds.tokens.reading import TokenReading
from apportion_models.specs.curve import Signal


def missing_metrics(
    family: TokenFamily, pods: Collection[PodFigures], answers: Answers, signals: Iterable[Signal]
) -> list[str]:
    """The names of those that the reading needs, and that the server must have by now."""
    server, seen = family.server, {figure for pod in pods for figure in pod.rates}
    found = {server.waiting.names[0]: any(pod.gauges(Measure.LEAST_WAITING) for pod in pods)}
    # A health check makes a token or two, but is no request, and does not stay in the batch.
    if server.complete_from_start or any(pod.works and any(pod.gauges(Measure.RUNNING)) for pod in pods):
        found[server.counters[Measure.PROMPT].names[0]] = not seen.isdisjoint((Measure.PROMPT, Measure.STEP_PROMPT))
        found[server.counters[Measure.GENERATED].names[0]] = not seen.isdisjoint(
            (Measure.GENERATED, Measure.STEP_GENERATED)
        )
        found[server.histograms["TimeToFirstToken"][0] + "_count"] = Measure.STARTED in seen
        # With exclusions, no series may mean that every request so far was excluded.
        if not family.first_token.excluded:
            suffix = "" if family.first_token.native else "_bucket"
            found |= {server.histograms[signal][0] + suffix: bool(answers[signal]) for signal in signals}
    return [name for name, there in found.items() if not there]


def reading_of(
    family: TokenFamily, pods: Mapping[str, PodFigures], reporters: Reporters, answers: Answers
) -> TokenReading:
    """A gauge counts for the share of the window in which its pod was scraped, as a rate does by itself."""
    scraped, serving, idle = reporters.scraped_shares(), reporters.serving_shares(), _idle(pods, reporters)
    working = {name: serving.get(name, 0.0) for name in pods if name not in idle}
    every = pods.values()
    tokens, latest = [pod.tokens() for pod in every], [found for pod in every if (found := pod.latest_tokens())]
    cached = [rates.cached for rates in tokens if rates.cached is not None]
    caches = [(full, share) for name, share in working.items() if share for full in pods[name].gauges(Measure.KV_CACHE)]
    queued = [
        engine.get(Measure.RUNNING_NOW, 0.0)
        for pod in every
        for engine in pod.engines.values()
        if engine.get(Measure.WAITING_NOW)
    ]
    sees_failures = not family.server.complete_from_start or any(
        Measure.BROKEN in pod.rates or Measure.REFUSED in pod.rates for pod in every
    )

    def total(figure: Measure) -> float:
        return math.fsum(value for pod in every for value in pod.gauges(figure))

    return TokenReading(
        started_per_second=math.fsum(pod.started_per_second for pod in every),
        prompt_tokens_per_second=math.fsum(rates.prompt for rates in tokens),
        generated_tokens_per_second=math.fsum(rates.generated for rates in tokens),
        running=math.fsum(scraped.get(name, 0.0) * sum(pod.gauges(Measure.RUNNING)) for name, pod in pods.items()),
        waiting=total(Measure.WAITING_NOW),
        engines=math.fsum(share * len(pods[name].gauges(Measure.RUNNING)) for name, share in working.items()),
        reporting_pods=math.fsum(working.values()),
        waiting_growth_per_second=total(Measure.WAITING_GROWTH),
        failures_per_second=math.fsum(pod.failures_per_second for pod in every) if sees_failures else None,
        cached_tokens_per_second=math.fsum(cached) if cached else None,
        kv_cache_share=min(fmean(*zip(*caches, strict=True)), 1.0) if caches else None,
        most_running=max((value for pod in every for value in pod.gauges(Measure.MOST_RUNNING)), default=None),
        running_while_queued=fmean(queued) if queued else None,
        latest_prompt_tokens_per_second=math.fsum(rates.prompt for rates in latest) if latest else None,
        latest_generated_tokens_per_second=math.fsum(rates.generated for rates in latest) if latest else None,
        first_token=_histogram(family, "TimeToFirstToken", answers),
        between_tokens=_histogram(family, "InterTokenLatency", answers),
        whole_request=_histogram(family, "Latency", answers),
        idle_pods=len(idle),
        samples=max(reporters.scrapes.values()),
    )


def _idle(pods: Mapping[str, PodFigures], reporters: Reporters) -> list[str]:
    """Pods that had no request in the whole window, while another had too many for that to be chance."""
    busiest = max((pod.started_per_second for pod in pods.values()), default=0.0)
    if busiest * reporters.window_seconds < MIN_TELLING_REQUESTS:
        return []
    settled = {name: pods[name] for name in reporters.settled() if name in pods}
    return [name for name, pod in settled.items() if not (pod.rates.get(Measure.STARTED) or pod.holds_requests)]


def _histogram(family: TokenFamily, signal: Signal, answers: Answers) -> Histogram | None:
    buckets: Sequence[Sample] = answers[signal]
    about, seconds = f"The query for {family.server.histograms[signal][0]}", counters.checked(answers, signal)
    require_measurements([*buckets, Sample({}, seconds or 0.0)], about)
    if not (rates := bucket_rates(family.first_token, buckets, about, 1.0)):
        return None
    if math.inf not in rates or seconds is None:
        name = family.server.histograms[signal][0]
        raise Unusable(Reason.INVALID_DATA, f"The histogram {name} lacks its +Inf bucket or its _sum.")
    count = rates.pop(math.inf)
    return histogram_of(rates, count, seconds / count) if count else None
