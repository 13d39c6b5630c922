"""Give each app the SLOs that it can follow, and account for all the others."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from apportion.commands.importing.choices import Choices
from apportion.commands.importing.notes import Notes, Topic
from apportion.commands.importing.slos.indicator import HistogramSeries
from apportion.commands.importing.slos.labels import namespace_matcher
from apportion.commands.importing.slos.matching import SloCandidate, SloMatch, SloMatcher
from apportion.commands.importing.slos.metrics import metrics_block, server_of
from apportion.commands.importing.slos.objective import LatencySlo
from apportion.commands.importing.slos.reading import read_slos
from apportion.inputs.manifests import Document
from apportion_models.errors import InputError
from apportion_models.specs.app import MAX_OBJECTIVES


@dataclass(frozen=True)
class AppSlos:
    slos: Sequence[LatencySlo] = ()
    metrics: dict[str, Any] | None = None
    """None for a model server, and where the user has said what measures latency."""
    server_preset: str | None = None


class SloAssignment:
    def __init__(self, documents: Sequence[Document], choices: Choices, general: Notes) -> None:
        found = read_slos(documents, choices.namespace)
        self._slos, self._skipped, self._choices, self._general = found.usable, found.skipped, choices, general
        self._matches: defaultdict[SloCandidate, list[SloMatch]] = defaultdict(list)
        self.unmatched: list[LatencySlo] = []
        if choices.names_objective:
            for slo in self._slos:
                self.skip(slo, "The objective that was given in options comes first.")
            self._slos = []

    def match(self, imported: Sequence[SloCandidate], managed: Sequence[SloCandidate]) -> None:
        matcher, taken = SloMatcher([*imported, *managed]), set(managed)
        for slo in self._slos:
            try:
                matches = matcher.matches(slo)
            except InputError as error:
                self.skip(slo, str(error))
                continue
            if not matches:
                self.unmatched.append(slo)
            elif all(match.workload in taken for match in matches):
                self.skip(slo, "Its workload has a ManagedApp already. Import the SLO's file alone, to get its curve.")
            for match in matches:
                self._matches[match.workload].append(match)

    def take(self, workload: SloCandidate, notes: Notes, *, has_queue: bool, server: str | None) -> AppSlos:
        """An app has one set of series, which is that of its own SLO with the fewest conditions."""
        chosen: dict[object, SloMatch] = {}
        metrics, lead = None, None
        for match in sorted(self._matches.pop(workload, ()), key=_precedence):
            series = match.slo.goal.indicator.series
            preset, signal = server_of(series)
            try:
                if has_queue:
                    raise InputError("Its workload is scaled on a queue, whose curve judges a message's wait.")
                if server and not preset:
                    raise InputError("Its workload is a model server, and its histogram is not that server's.")
                if preset and self._choices.names_latency_metric and not server:
                    raise InputError("Its histogram is a model server's, unlike the one that was given in options.")
                if lead and not preset and _requests(match) != _requests(lead):
                    raise InputError(f"It judges other requests than {lead.slo.origin}, which its app follows.")
                if (key := signal if preset else match.slo.goal.percentile) in chosen:
                    raise InputError(f"Its app follows {chosen[key].slo.origin}, which judges the same figure.")
                if len(chosen) == MAX_OBJECTIVES:
                    raise InputError(f"Its app has {MAX_OBJECTIVES} curves already, the most that is allowed.")
                if not (lead or preset or self._choices.names_latency_metric):
                    metrics = metrics_block(series, workload, match.by_grouping, own := Notes())
                    notes.extend(own)
            except InputError as error:
                self.skip(match.slo, str(error), workload if match.by_grouping else None)
                continue
            chosen[key], lead, server = match, lead or match, server or preset
            notes.add(Topic.ASSUMED, "These SLOs give the objectives.", f"{match.slo.origin}, by {match.evidence}")
        if chosen and metrics is None:
            notes.add(Topic.CHANGED, "The SLO gives the objective alone. Its selector is not what picks the series.")
        return AppSlos([match.slo for match in chosen.values()], metrics, server)

    def skip(self, slo: LatencySlo, reason: str, only_for: SloCandidate | None = None) -> None:
        self._skipped.append((reason, f"{slo.origin} for {only_for}" if only_for else slo.origin))

    def note_skipped(self) -> None:
        by_reason: defaultdict[str, dict[str, None]] = defaultdict(dict)
        for reason, origin in self._skipped:
            by_reason[reason][origin] = None
        for reason, origins in by_reason.items():
            self._general.add(Topic.SKIPPED, f"{', '.join(origins)}: {reason}")


def _requests(match: SloMatch) -> HistogramSeries:
    """An app's series are of its namespace, whether the selector says so or not."""
    series = match.slo.goal.indicator.series
    return replace(series, matchers=series.matchers - {namespace_matcher(series)})


def _precedence(match: SloMatch) -> tuple[bool, bool, int, float]:
    series, latency_seconds = match.slo.goal.indicator
    return bool(match.by_grouping), not server_of(series)[0], len(_requests(match).matchers), latency_seconds
