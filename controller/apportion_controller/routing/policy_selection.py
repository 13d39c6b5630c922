"""Which policy routes a pool's Jobs at each moment, and where each of its RoutingModels stands."""

from collections.abc import Iterator
from typing import NamedTuple

from apportion_controller.kube.cache import Cache
from apportion_controller.kube.objects import Custom
from apportion_controller.status.build import condition, not_ready, readiness
from apportion_models.domain.model_lifecycle import ModelRecord, in_charge
from apportion_models.domain.problems import Explanation, Problem
from apportion_models.domain.reasons import Reason
from apportion_models.routing.codec import decode
from apportion_models.routing.policy import HAND_POLICY, RoutingPolicy
from apportion_models.routing.trial import block_at, is_candidates_turn, on_trial
from apportion_models.specs.pool import CapacityPoolSpec
from apportion_models.specs.routing import HAND_INDEX, RoutingModelSpec
from apportion_models.specs.status import Condition, RoutingModelStatus


class ActivePolicy(NamedTuple):
    """The policy that routes at one moment, and the trial and block that this moment belongs to, if any."""

    policy: RoutingPolicy
    trial: str | None = None
    block: int | None = None


class PolicySelector:
    """Follows a pool's RoutingModels. During a trial, the candidate and the incumbent take turns."""

    def __init__(self, pool: str, cache: Cache) -> None:
        self._pool, self._cache = pool, cache
        self._models: list[tuple[Custom[RoutingModelSpec], ModelRecord[RoutingModelSpec]]] = []
        self._decoded: dict[str, RoutingPolicy | Problem] = {}
        self._found: dict[str, RoutingPolicy | Problem] = {}
        self._leader: ModelRecord[RoutingModelSpec] | None = None
        self._candidate: ModelRecord[RoutingModelSpec] | None = None
        self.incumbent = HAND_POLICY
        self.condition: Condition | None = None
        """RoutingModelActive, for a pool that has a promoted model or a pin."""

    def refresh(self, spec: CapacityPoolSpec, now: float) -> None:
        resources = [model for model in self._cache.routing_models.snapshot().values() if model.pool == self._pool]
        self._models = [(model, ModelRecord(model.name, model.spec)) for model in resources if model.spec]
        entries, pinned = [entry for _, entry in self._models], spec.pinned_routing_model
        self._leader = in_charge(entries, pinned)
        self._candidate = None if spec.routes_by_rule or pinned else on_trial(entries)
        served = [(model, entry) for model, entry in self._models if entry in (self._leader, self._candidate)]
        self._decoded = {model.uid: self._decoded.get(model.uid) or decode(e.name, e.spec) for model, e in served}
        self._found = {entry.name: _stale(entry, spec) or self._decoded[model.uid] for model, entry in served}

        found = self._found[self._leader.name] if self._leader else None
        if pinned and not self._leader:
            missing = Problem(
                Reason.MODEL_NOT_FOUND, f"spec.pinnedRoutingModel names {pinned}, which is no model of this pool."
            )
            found = (
                Problem(Reason.PINNED_TO_HAND_INDEX, f"spec.pinnedRoutingModel is {pinned}.")
                if pinned == HAND_INDEX
                else missing
            )
        elif found and spec.routes_by_rule:
            found = Problem(Reason.POLICY_QUEUEING, "The pool's policy is Queueing, which uses no trained model.")
        self.incumbent, self.condition = HAND_POLICY, None
        if isinstance(found, RoutingPolicy):
            cause = Explanation(Reason.PINNED if pinned else Reason.PROMOTED, f"RoutingModel {found.name} routes Jobs.")
            self.incumbent, self.condition = found, condition("RoutingModelActive", True, cause)
        elif found:
            cause = Problem(found.reason, f"The hand index routes Jobs. {found.message}")
            self.condition = condition("RoutingModelActive", False, cause)

    def active_at(self, now: float) -> ActivePolicy:
        if (entry := self._candidate) and isinstance(candidate := self._found[entry.name], RoutingPolicy):
            block = block_at(now, entry.spec.trial.start_seconds, entry.spec.trial.block_seconds)
            if block is not None:
                return ActivePolicy(
                    candidate if is_candidates_turn(entry.name, block) else self.incumbent, entry.name, block
                )
        return ActivePolicy(self.incumbent)

    def statuses(self, now: float) -> Iterator[tuple[Custom[RoutingModelSpec], RoutingModelStatus]]:
        for model, entry in self._models:
            if isinstance(problem := self._found.get(entry.name), Problem):
                phase = Reason.STALE if problem.reason == Reason.TIMING_CHANGED else Reason.INVALID
                yield model, RoutingModelStatus(phase=phase, conditions=not_ready(problem))
            elif entry.name == self.incumbent.name:
                yield model, _status(Reason.ACTIVE, f"It routes the Jobs of CapacityPool {self._pool}.")
            elif entry.name == self.active_at(now).trial:
                yield (
                    model,
                    _status(Reason.TRIAL, f"It takes turns with {self.incumbent.name}, until a training judges it."),
                )
            else:
                yield model, resting_routing_status(entry, entry is self._leader)


def resting_routing_status(entry: ModelRecord[RoutingModelSpec], leads: bool = False) -> RoutingModelStatus:
    """Of a model that routes nothing now."""
    spec = entry.spec
    if leads:
        return _status(Reason.PROMOTED, "It is in charge, where the pool's policy allows.")
    if spec.rolled_back:
        return _status(Reason.ROLLED_BACK, "Its promotion or its trial was withdrawn.")
    if spec.promoted_at:
        return _status(Reason.SUPERSEDED, "It was promoted, but is not in charge now.")
    if spec.verdict is None:
        return _status(Reason.AWAITING_VERDICT, "It takes no turns now. A later training judges it.")
    if spec.verdict.passed:
        return _status(Reason.CANDIDATE, f"It won its trial. To use it: apportion models promote {entry.name}")
    return _status(Reason.REJECTED, "Its trial showed no confident gain.")


def _status(phase: Reason, message: str) -> RoutingModelStatus:
    return RoutingModelStatus(phase=phase, conditions=readiness(None, phase, message))


def _stale(entry: ModelRecord[RoutingModelSpec], spec: CapacityPoolSpec) -> Problem | None:
    if entry.spec.trained_on.window_seconds == spec.prometheus.window_seconds:
        return None
    return Problem(
        Reason.TIMING_CHANGED, f"RoutingModel {entry.name} was trained before the pool's window changed. Train again."
    )
