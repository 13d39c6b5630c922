"""Choose the best of the histograms that measure an app's requests, and write the `metrics` block for it."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from apportion.commands.check.browser import Browser, TriedBlock, block_of, changed
from apportion.commands.check.discovery import found_presets, pod_histograms
from apportion.commands.check.failures import FoundFailures, find_failures
from apportion.commands.check.findings import Finding
from apportion.commands.check.routes import Route, Routes, routes_of
from apportion_models.domain.reasons import Reason
from apportion_models.kinds.promql import POD_LABEL, alternatives
from apportion_models.kinds.requests.presets import preset_of
from apportion_models.kinds.requests.warnings import edge_problem, hidden_failures
from apportion_models.specs.app import MAX_EXCLUSION_CHARACTERS, MAX_EXCLUSIONS, Metrics
from apportion_models.units import format_duration

# Two histograms are of the same requests if their totals and their means agree this well. A proxy adds some time.
SAME_TOTAL, SAME_MEAN, PROXY_SECONDS = 0.15, 0.3, 0.01
# A histogram that cannot leave probes out will still do while they are less than this share of its requests.
HARMLESS_PROBE_SHARE = 0.05
# A histogram with this many times the buckets is worth naming, even where the objective lies on an edge.
FINER_FACTOR = 2
# A proxy that counts this many times the app's own total shows that the app's is too low.
UNCOUNTED_FACTOR, MIN_COMPARED_REQUESTS = 1.5, 200
MAX_NAMED_ROUTES = 8


@dataclass(frozen=True)
class Candidate:
    """One histogram, with what its series show."""

    trial: TriedBlock
    routes: Routes
    failures: FoundFailures | None
    """Where they show, if its block does not say so yet."""

    @property
    def name(self) -> str:
        return preset_of(self.trial.metrics).histogram

    @property
    def edges_seconds(self) -> Sequence[float]:
        return self.routes.routes[0].histogram.edges_seconds if self.routes.routes else ()

    @property
    def reported_by_pods(self) -> bool:
        return self.trial.metrics.preset is None or preset_of(self.trial.metrics).label == POD_LABEL

    @property
    def sees_failures(self) -> bool:
        return bool(self.failures) or not hidden_failures(self.trial.app)

    @property
    def can_judge(self) -> bool:
        """Whether it has an edge at the objective, and one beyond the usual latency."""
        app, edges = self.trial.app, self.edges_seconds
        assert app.sla is not None
        if self.trial.metrics.native or app.sla.quantile is None:
            return True
        busiest = next((route for route in self.routes.routes if route.kind == "load"), None)
        usual_seconds = busiest.histogram.quantile(app.sla.quantile) if busiest else 0.0
        return not edge_problem(edges, app.sla) and usual_seconds <= edges[-1]

    def block(self) -> Metrics | None:
        fields: dict[str, object] = {"failures": self.failures.fields} if self.failures else {}
        if names := [route.name for kind in ("probe", "slow") for route in self.routes.to_exclude(kind)]:
            added = [{"label": self.routes.label, "regex": regex} for regex in _regexes(names)]
            fields["exclude"] = [*block_of(self.trial.metrics).get("exclude", []), *added][:MAX_EXCLUSIONS]
        return changed(self.trial.metrics, **fields)


@dataclass(frozen=True)
class MetricsProposal:
    chosen: Candidate
    findings: Sequence[Finding]


def propose(browser: Browser, trial: TriedBlock) -> MetricsProposal:
    """The app's present histogram stays, unless another of the same requests is better."""
    present = _candidate(browser, trial)
    others = list(_others(browser, trial))
    same = [present, *(other for other in others if _same_requests(present.routes, other.routes))]
    routed = next((each.routes for each in same if each.routes.to_exclude("slow")), None)
    routed = routed or next((each.routes for each in same if each.routes.label), None)

    def merits(each: Candidate) -> tuple[bool, bool, bool]:
        return not _counts_unwanted(each.routes, routed), each.sees_failures, each.can_judge

    chosen, findings = max((each for each in same if _can_replace(each, present)), key=merits), []
    if chosen is not present:
        gains = ("can leave out probes and slow routes", "shows failures", "has buckets that suit the objective")
        gained = [gain for gain, new, old in zip(gains, merits(chosen), merits(present), strict=True) if new > old]
        message = f"{chosen.name} measures the same requests as {present.name}, and {' and '.join(gained)}."
        findings.append(Finding("warning", Reason.BETTER_HISTOGRAM, message))
    finest = max(same, key=lambda each: len(each.edges_seconds))
    if len(finest.edges_seconds) >= FINER_FACTOR * len(chosen.edges_seconds) > 0 and not chosen.trial.metrics.native:
        buckets = f"{len(finest.edges_seconds)} buckets, up to {format_duration(finest.edges_seconds[-1])}"
        catch = " It cannot leave out probes and slow routes." if _counts_unwanted(finest.routes, routed) else ""
        findings.append(Finding("note", Reason.BETTER_HISTOGRAM, f"{finest.name} is finer, with {buckets}.{catch}"))
    return MetricsProposal(chosen, [*findings, *_reasons(chosen), *_uncounted(chosen, others)])


def _uncounted(chosen: Candidate, others: Sequence[Candidate]) -> Iterator[Finding]:
    """An app may get requests that bypass its proxy, but cannot get fewer than the proxy sends it."""
    proxies = [other for other in others if other.trial.metrics.preset and not other.reported_by_pods]
    busiest = max(proxies, key=lambda other: other.routes.requests(), default=None)
    own = chosen.routes.requests()
    if (
        busiest
        and chosen.reported_by_pods
        and busiest.routes.requests() > UNCOUNTED_FACTOR * own > MIN_COMPARED_REQUESTS
    ):
        yield Finding(
            "warning",
            Reason.PARTIAL_DATA,
            f"{busiest.name} counts {busiest.routes.requests() / own:.1f} times as many requests for it as "
            f"{chosen.name}. Its pods may have several worker processes, of which a scrape sees only one.",
        )


def _regexes(names: Sequence[str]) -> Iterator[str]:
    """As few as the limit on their length allows."""
    group: list[str] = []
    for name in (name for name in names if len(alternatives([name])) <= MAX_EXCLUSION_CHARACTERS):
        if len(alternatives([*group, name])) > MAX_EXCLUSION_CHARACTERS:
            yield alternatives(group)
            group = []
        group.append(name)
    if group:
        yield alternatives(group)


def _candidate(browser: Browser, trial: TriedBlock) -> Candidate:
    assert trial.app.sla is not None
    series = browser.series_of(trial)
    routes = routes_of(browser, trial, series, trial.app.sla.middle_seconds)
    hidden = hidden_failures(trial.app)
    return Candidate(trial, routes, find_failures(browser, trial, series, routes.requests()) if hidden else None)


def _others(browser: Browser, trial: TriedBlock) -> Iterator[Candidate]:
    """Each histogram once, by its preset if it has one."""
    seen = {preset_of(trial.metrics).histogram}
    for metrics in (*found_presets(browser), *pod_histograms(browser)[1]):
        if (name := preset_of(metrics).histogram) not in seen:
            seen.add(name)
            if (other := browser.tried_in_place_of(trial.metrics, metrics)) and other.app.reading:
                yield _candidate(browser, other)


def _can_replace(other: Candidate, present: Candidate) -> bool:
    """Not if it would count what the user has left out, or lose what the user calls a failure."""
    failures = present.trial.metrics.failures
    loses_failures = failures and not hidden_failures(present.trial.app) and other.trial.metrics.failures != failures
    return not loses_failures and other.routes.counted_load <= (1 + SAME_TOTAL) * present.routes.counted_load


def _same_requests(first: Routes, second: Routes) -> bool:
    """Probes do not pass through a proxy, so each is also compared without them."""
    views = ((), ("load", "slow"))
    return any(
        first.requests(*one) > 0
        and math.isclose(first.requests(*one), second.requests(*other), rel_tol=SAME_TOTAL)
        and math.isclose(
            first.mean_seconds(*one), second.mean_seconds(*other), rel_tol=SAME_MEAN, abs_tol=PROXY_SECONDS
        )
        for one in views
        for other in views
    )


def _counts_unwanted(routes: Routes, routed: Routes | None) -> bool:
    """Whether a histogram has requests in it that `routed` shows to be no load, and cannot tell them apart."""
    if routed is None or routes is routed:
        return False
    unwanted = {
        route.name for route in routed.routes if route.kind == "slow" or (route.excluded and route.kind == "load")
    }
    if routes.label and unwanted <= {route.name for route in routes.routes if route.kind == "slow" or route.excluded}:
        return False
    probes = min(routed.requests("probe"), routes.requests() - routed.requests("load", "slow"))
    return bool(unwanted) or probes > HARMLESS_PROBE_SHARE * routes.requests()


def _reasons(chosen: Candidate) -> Iterator[Finding]:
    def named(found: Sequence[Route]) -> str:
        names, more = [route.name for route in found[:MAX_NAMED_ROUTES]], len(found) - MAX_NAMED_ROUTES
        share = sum(route.requests for route in found) / chosen.routes.requests()
        return f"{share:.0%} of the requests go to {', '.join(names)}{f' and {more} more' * (more > 0)}"

    if probes := chosen.routes.to_exclude("probe"):
        yield Finding(
            "warning", Reason.PROBES_COUNTED, f"{named(probes)}. Probes and scrapes are no load, so exclude them."
        )
    if slow := chosen.routes.to_exclude("slow"):
        yield Finding(
            "warning",
            Reason.SLOW_ROUTE,
            f"{named(slow)}, where most miss the objective even though the other routes meet it. More replicas "
            "will not make them fast, so exclude them.",
        )
    if found := chosen.failures:
        where = f"the label {found.fields['label']} of {found.fields.get('counter', chosen.name)}"
        yield Finding(
            "warning",
            Reason.FAILURES_FOUND,
            f"An error would count as a reply, though {where} tells them apart. "
            f"Lately {found.failed_share:.0%} failed. Set spec.metrics.failures.",
        )
