"""Print what the checks found."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

import yaml
from pydantic.alias_generators import to_camel

from apportion.commands.check.findings import CheckedResource, PenaltyProposal
from apportion.penalties import TIER_MULTIPLES, format_money
from apportion.terminal import print_json
from apportion_models.errors import InputError
from apportion_models.units import format_duration

# Beyond these, only routes that are no ordinary load are listed. --json has all.
MAX_ROUTES = 10
# The queries with these roles check a reading, and are of no use to paste. --json has them.
_CHECKING_ROLES = ("ages", "checks", "spellings", "age", "sampled", "since", "until", "gauges", "rates")
_KINDS = {"load": "", "probe": "probe or scrape", "slow": "always slow"}
_BASES = {"peak": "its peak in the last day", "current": "what it has or needs now", "maxReplicas": "its maxReplicas"}


def report(subjects: Sequence[CheckedResource], as_json: bool) -> None:
    counts = Counter(finding.level for subject in subjects for finding in subject.findings)
    tally = " and ".join(f"{counts[level]} {level}{'s' * (counts[level] != 1)}" for level in ("error", "warning"))
    if as_json:
        rows = [_as_json(subject) for subject in subjects]
        print_json({"errors": counts["error"], "warnings": counts["warning"], "subjects": rows})
    else:
        # Not wrapped, so that a query can be pasted.
        for subject in subjects:
            for line in _lines(subject):
                print(line)
    if counts["error"]:
        first = next(f"{s.name}: {f.message}" for s in subjects for f in s.findings if f.level == "error")
        raise InputError(f"The check found {tally}. The first: {first}")
    if not as_json:
        print(f"The check found {tally}.")


def _as_json(subject: CheckedResource) -> dict[str, Any]:
    return {
        "name": subject.name,
        "findings": [finding._asdict() for finding in subject.findings],
        "queries": subject.queries,
        "routes": [{to_camel(key): value for key, value in row._asdict().items()} for row in subject.routes],
        "suggestedMetrics": subject.suggested_metrics,
        "penalties": _penalties_as_json(subject.penalties) if subject.penalties else None,
    }


def _penalties_as_json(proposal: PenaltyProposal) -> dict[str, Any]:
    return {
        "replicas": proposal.cost.replicas,
        "basis": proposal.basis,
        "replicaPricePerHour": proposal.cost.replica_price_per_hour,
        "declaredPerHour": proposal.declared_per_hour,
        "proposedPerHour": {tier: proposal.cost.penalty_per_hour(tier) for tier in TIER_MULTIPLES},
    }


def _penalty_lines(proposal: PenaltyProposal) -> Iterator[str]:
    cost, several = proposal.cost, len(proposal.declared_per_hour) > 1
    replicas = f"{cost.replicas} replica{'s' * (cost.replicas != 1)} at {format_money(cost.replica_price_per_hour)}/h"
    yield f"  Penalties{' for each curve' * several}, going by {_BASES[proposal.basis]}, {replicas} each:"
    yield f"    {'TIER':<8}  PENALTY PER HOUR"
    for tier in TIER_MULTIPLES:
        yield f"    {tier:<8}  {format_money(cost.penalty_per_hour(tier)):>16}"
    yield f"    {'(now)':<8}  {', '.join(map(format_money, proposal.declared_per_hour)):>16}"


def _lines(subject: CheckedResource) -> Iterator[str]:
    yield subject.name + ": ok" * (not subject.findings)
    for finding in subject.findings:
        yield f"  {finding.level}: {finding.message}"
    if subject.penalties:
        yield from _penalty_lines(subject.penalties)
    if subject.routes:
        yield "  Routes in the last hour:"
        yield f"    {'SHARE':>6}  {'MEAN':>7}  {'PERCENTILE':>10}  ROUTE"
    for row in (row for place, row in enumerate(subject.routes) if place < MAX_ROUTES or row.kind != "load"):
        percentile = format_duration(row.latency_seconds) if row.latency_seconds else "-"
        remarks = ", ".join(filter(None, [_KINDS[row.kind], "excluded" * row.excluded]))
        figures = f"{row.share:6.1%}  {format_duration(row.mean_latency_seconds):>7}  {percentile:>10}"
        yield f"    {figures}  {row.route}{f' ({remarks})' * bool(remarks)}"
    for role, query in subject.queries.items():
        if role not in _CHECKING_ROLES:
            yield f"  query for {role}: {query}"
    if subject.suggested_metrics:
        yield "  Use this as spec.metrics:"
        block = yaml.safe_dump({"metrics": subject.suggested_metrics}, sort_keys=False, width=10_000)
        yield from (f"    {line}" for line in block.splitlines())
