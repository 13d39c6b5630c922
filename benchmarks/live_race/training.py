"""Train the race's models with the real trainer and gate, on a simulated log of the days before the race."""

import time
from dataclasses import replace
from unittest.mock import patch

from apportion_loadgen.simulator.policies import learning
from apportion_loadgen.simulator.run import Run
from apportion_loadgen.simulator.world.conditions import build_conditions
from apportion_loadgen.traces.trace import Trace
from apportion_models.training.publish import spec_of
from apportion_models.training.trainer import ModelCandidate, Refusal, train_pool
from live_race.case import Case, Json


class _Trainer(learning.SimulatedHybrid):
    """Keeps the trainer's results, whether they passed or not."""

    results: list[ModelCandidate | Refusal]

    def train(self) -> None:
        # A forecast reads the clock, so the log must end at the present, as a real one does.
        shift = time.time() - self._scenario.spec.train_seconds
        for key, rows in self.log.items():
            self.log[key] = [replace(row, time=row.time + shift) for row in rows]

        def keeping_results(*arguments: object, **named: object) -> list[ModelCandidate | Refusal]:
            self.results = train_pool(*arguments, **named)
            return self.results

        with patch.object(learning, "train_pool", keeping_results):
            super().train()


def train(case: Case, history: dict[str, Trace], seed: int) -> dict[str, Json]:
    """By app: `spec`, that of its ScalingModel, or else `refusal`, why the trainer made none."""
    scenario = case.training_scenario(history)
    conditions = build_conditions(scenario, seed)
    trainer = _Trainer(scenario, conditions)
    Run(scenario, conditions, trainer, "request", seed).until(scenario.train_ticks)
    return {
        result.subject.key.partition("/")[2]: {"refusal": result.message}
        if isinstance(result, Refusal)
        else {"spec": spec_of(result).model_dump(mode="json", by_alias=True, exclude_none=True)}
        for result in trainer.results
    }
