"""Propose an app's penalty from what its replicas cost, and say when the one that it has is too small."""

from collections.abc import Mapping, Sequence

import numpy as np

from apportion.commands.check.advice import last_day
from apportion.commands.check.browser import Browser
from apportion.commands.check.findings import CheckedResource, PenaltyProposal, ReplicaBasis
from apportion.penalties import LEAST_MULTIPLE, USUAL_TIER, PeakCost, format_money
from apportion_models.domain.observation import App
from apportion_models.domain.problems import Explanation, Problem
from apportion_models.domain.reasons import Reason
from apportion_models.domain.samples import Unusable
from apportion_models.domain.sla import Sla
from apportion_models.specs.app import ManagedAppSpec
from apportion_models.units import Resources, price_of


def check_penalty_for_need(subject: CheckedResource, browser: Browser, app: App, needed_replicas: int) -> None:
    """For an app that needs this many at times, whatever it had in the last day."""
    try:
        check_penalty(subject, browser, app, list(last_day(browser, app).ready), needed_replicas)
    except Unusable as error:
        subject.add("warning", error.problem)


def check_penalty(
    subject: CheckedResource, browser: Browser, app: App, past_replicas: Sequence[float], needed_replicas: int = 0
) -> None:
    peak = int(np.nanmax([*past_replicas, needed_replicas, app.workload.replicas]))
    basis: ReplicaBasis = "peak" if np.isfinite(past_replicas).any() else "current"
    prices = browser.pool.price_per_hour
    if proposal := propose_penalties(subject, app.objectives, app.workload.size, prices, peak, basis):
        subject.add(
            "warning", _short_at_peak(app, peak, proposal) or buys_no_replica(app.spec, app.objectives, proposal)
        )
    elif app.workload.size:
        message = "Its replicas are free at the pool's prices, so no penalty can be proposed from them."
        subject.add("note", Explanation(Reason.NOT_CONFIGURED, message))


def propose_penalties(
    subject: CheckedResource,
    objectives: Sequence[Sla],
    size: Resources,
    prices_per_hour: Mapping[str, float],
    replicas: int,
    basis: ReplicaBasis,
) -> PenaltyProposal | None:
    """A batch curve has no penalty, and a free replica gives nothing to go by."""
    cost = PeakCost(max(replicas, 1), price_of(size, prices_per_hour))
    if objectives and not any(sla.is_batch for sla in objectives) and cost.per_hour:
        subject.penalties = PenaltyProposal(cost, basis, [sla.range_per_hour for sla in objectives])
    return subject.penalties


def buys_no_replica(spec: ManagedAppSpec, objectives: Sequence[Sla], proposal: PenaltyProposal) -> Problem | None:
    price = proposal.cost.replica_price_per_hour
    name, sla = min(zip(spec.sla_names, objectives, strict=True), key=lambda pair: pair[1].range_per_hour)
    if sla.range_per_hour > price or spec.max_replicas == spec.min_replicas:
        return None
    return Problem(
        Reason.PENALTY_TOO_LOW,
        f"Missing SLACurve {name} costs {format_money(sla.range_per_hour)}/h, which can never pay for a replica at "
        f"{format_money(price)}/h. {_advice(proposal)}",
    )


def _short_at_peak(app: App, peak: int, proposal: PenaltyProposal) -> Problem | None:
    cost, at_stake_per_hour = proposal.cost, sum(proposal.declared_per_hour)
    if peak <= app.spec.min_replicas or at_stake_per_hour >= LEAST_MULTIPLE * cost.per_hour:
        return None
    never = at_stake_per_hour <= cost.replica_price_per_hour
    outcome = "which can never pay for a replica" if never else "so at the peak it would be left short"
    return Problem(
        Reason.PENALTY_TOO_LOW,
        f"Its peak of {peak} replica{'s' * (peak != 1)} costs {format_money(cost.per_hour)}/h, and missing its "
        f"objective{'s' * (len(app.objectives) > 1)} only {format_money(at_stake_per_hour)}/h, {outcome}. "
        f"{_advice(proposal)}",
    )


def _advice(proposal: PenaltyProposal) -> str:
    return f"Raise the penalty to about {format_money(proposal.cost.penalty_per_hour(USUAL_TIER))}."
