"""The routing half of `apportion train`: judge each pool's trial, or else start the next."""

import math
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from apportion.inputs.resources import StoredModel, list_resources, list_routers
from apportion_controller.kube.client import Json, Kube
from apportion_controller.kube.model_store import ROUTING_MODELS, ModelStore
from apportion_controller.store.log import Store
from apportion_models.domain.model_lifecycle import ModelRecord, expendable
from apportion_models.routing.records import JobRecord
from apportion_models.routing.trial import DEFAULT_BLOCK_WINDOWS, TRIAL_BLOCKS, on_trial
from apportion_models.specs.pool import CapacityPoolSpec
from apportion_models.specs.routing import RoutingModelSpec, Trial
from apportion_models.training.routing.publish import routing_spec
from apportion_models.training.routing.runs import Runs, usable
from apportion_models.training.routing.trainer import train_router
from apportion_models.training.routing.verdict import MIN_PAIRS, judge
from apportion_models.units import format_duration, seconds_of, timestamp


@dataclass(frozen=True)
class RoutingOptions:
    learner: str
    min_jobs: int
    block_seconds: float | None
    seed: int
    dry_run: bool


def train_routers(
    kube: Kube, store: Store, pools: Mapping[str, CapacityPoolSpec], options: RoutingOptions
) -> list[Json]:
    with_sites = {site["spec"]["poolRef"]["name"] for site in list_resources(kube, "placementsites", optional=True)}
    models, outcomes = list_routers(kube), []
    for name in sorted(with_sites & pools.keys()):
        records = list(store.jobs.read(pool=name))
        outcomes.append(_PoolTraining(kube, name, pools[name], models[name], options).run(records))
    for name, own in () if options.dry_run else list_routers(kube).items():
        doomed = expendable([model.entry for model in own], pools[name].pinned_routing_model) if name in pools else []
        for model in own:
            if model.entry in doomed:
                ModelStore(kube, ROUTING_MODELS).delete("", model.entry.name, model.resource_version)
    return outcomes


@dataclass(frozen=True)
class _PoolTraining:
    """Takes one pool's router a step on: it judges the trial that has ended, or trains for the next."""

    kube: Kube
    name: str
    pool: CapacityPoolSpec
    models: Sequence[StoredModel[RoutingModelSpec]]
    options: RoutingOptions

    def run(self, records: Sequence[JobRecord]) -> Json:
        if self.pool.routes_by_rule or self.pool.pinned_routing_model:
            field = "policy is Queueing" if self.pool.routes_by_rule else "pinnedRoutingModel is set"
            return self._outcome("Skipped", f"The pool's {field}, so no model could be tried.")
        if candidate := on_trial([model.entry for model in self.models]):
            return self._judge(candidate, records)
        return self._train(usable(records))

    def _outcome(self, outcome: str, message: str, model: str | None = None, verdict: Json | None = None) -> Json:
        return {"pool": self.name, "outcome": outcome, "model": model, "message": message, "verdict": verdict}

    def _judge(self, candidate: ModelRecord[RoutingModelSpec], records: Sequence[JobRecord]) -> Json:
        trial, now = candidate.spec.trial, time.time()
        over = min(max(int((now - trial.start_seconds) // trial.block_seconds), 0), TRIAL_BLOCKS)
        if (verdict := judge(candidate.name, records, over, now)) is None:
            message = f"Its trial goes on: after {over} of {TRIAL_BLOCKS} blocks the difference may still be chance."
            return self._outcome("Trial", message, candidate.name)
        promote = verdict.passed and self.pool.promotion == "Automatic" and not self.options.dry_run
        if not self.options.dry_run:
            entries = [model.entry for model in self.models]
            ModelStore(self.kube, ROUTING_MODELS).record_verdict(candidate.name, verdict, entries, promote=promote)
        if verdict.pairs < MIN_PAIRS:
            message = f"Only {verdict.pairs} pairs of blocks held Jobs, of {MIN_PAIRS} needed. Lengthen --trial-block."
        else:
            change = math.exp(-verdict.gain) - 1
            message = f"Jobs took {abs(change):.1%} {'longer' if change > 0 else 'less time'} than under "
            message += verdict.incumbent_name + (", which may be chance." if change < 0 and not verdict.passed else ".")
        outcome = "Promoted" if promote else "Candidate" if verdict.passed else "Rejected"
        return self._outcome(outcome, message, candidate.name, verdict.model_dump(by_alias=True))

    def _train(self, records: Sequence[JobRecord]) -> Json:
        options, window_seconds = self.options, self.pool.prometheus.window_seconds
        learned_until = max((seconds_of(model.entry.spec.trained_on.end) + 1 for model in self.models), default=0)
        if (fresh := sum(record.time >= learned_until for record in records)) < options.min_jobs:
            return self._outcome(
                "Skipped",
                f"The log holds {fresh} finished Jobs{' since the last model' * bool(self.models)} that share a class "
                f"with another, and {options.min_jobs} are needed. A Job's class is its label apportion.dev/class, or "
                "its CronJob.",
            )
        runs = Runs.of(records)
        policy = train_router("", runs, options.learner, options.seed)
        block_seconds = options.block_seconds or DEFAULT_BLOCK_WINDOWS * window_seconds
        trial = Trial.model_validate({"start": timestamp(math.ceil(time.time())), "blockSeconds": block_seconds})
        spec = routing_spec(self.name, options.learner, policy, runs, window_seconds, trial)
        name = None if options.dry_run else ModelStore(self.kube, ROUTING_MODELS).create("", self.name, spec, []).name
        return self._outcome(
            "Trial",
            f"Trained on {len(records)} Jobs. It {'would take' if options.dry_run else 'now takes'} turns of "
            f"{format_duration(block_seconds)} with the incumbent, and a later training judges it.",
            name,
        )
