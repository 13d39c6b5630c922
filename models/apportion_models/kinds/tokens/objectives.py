"""The objectives of a list of model servers, as arrays."""

from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from apportion_models.arrays import Flags, Floats, Ints
from apportion_models.domain.sla import Sla
from apportion_models.kinds.tokens.step_costs import StepTimes
from apportion_models.specs.app import MAX_OBJECTIVES


class TokenObjectives(NamedTuple):
    """The first axis is the app. The staircases of an app's curves stand side by side along the axis of steps."""

    present: Flags
    """[app, MAX_OBJECTIVES], as are the next five."""
    waits: Flags
    """The signal includes the wait for a place in the batch, and the reading of the prompt."""
    whole_reply: Flags
    middle_seconds: Floats
    best_per_hour: Floats
    log_rarity: Floats
    """It is missed once one request in the exponential of this is slow. A mean counts as the 86th percentile."""
    step_seconds: Floats
    """[app, step], as is the next."""
    step_objective: Ints
    step_ranges_per_hour: Floats
    """[app, MAX_OBJECTIVES, step]: what each objective loses past each step."""

    @classmethod
    def of(cls, objectives: Sequence[Sequence[Sla]]) -> Self:
        shape = len(objectives), MAX_OBJECTIVES
        steps = max((sum(len(sla.step_seconds) for sla in own) for own in objectives), default=1)
        flags = np.zeros((3, *shape), dtype=bool)
        by_step = np.ones((shape[0], steps)), np.zeros((shape[0], steps), np.int64), np.zeros((*shape, steps))
        table = cls(flags[0], flags[1], flags[2], np.ones(shape), np.zeros(shape), np.zeros(shape), *by_step)
        for app, own in enumerate(objectives):
            # Spare steps repeat the first, and lose nothing.
            table.step_seconds[app], end = own[0].step_seconds[0], 0
            for place, sla in enumerate(own):
                at, own_steps = (app, place), slice(end, end := end + len(sla.step_seconds))
                table.present[at], table.waits[at] = True, sla.spec.signal != "InterTokenLatency"
                table.whole_reply[at], table.log_rarity[at] = sla.spec.signal == "Latency", max(sla.tail_factor, 2)
                table.middle_seconds[at], table.best_per_hour[at] = sla.middle_seconds, sla.worst_and_best[1]
                table.step_seconds[app, own_steps], table.step_objective[app, own_steps] = sla.step_seconds, place
                table.step_ranges_per_hour[app, place, own_steps] = sla.range_per_hour / len(sla.step_seconds)
        return table

    def idle_seconds(self, costs: StepTimes, prompt_tokens: Floats, reply_tokens: Floats) -> Floats:
        """[app, objective]: the mean of each signal in an engine that has nothing else to do."""
        steps = np.where(self.whole_reply, reply_tokens[:, None], 1)
        return np.asarray(
            steps * costs.step_seconds[:, None] + self.waits * (costs.prompt_token_seconds * prompt_tokens)[:, None]
        )

    def by_step(self, by_objective: NDArray[Any]) -> NDArray[Any]:
        """Turn [app, objective] into [app, step]."""
        return np.asarray(by_objective[np.arange(len(by_objective))[:, None], self.step_objective])
