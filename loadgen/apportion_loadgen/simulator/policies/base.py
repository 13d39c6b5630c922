"""What the runner needs from a policy."""

from abc import ABC, abstractmethod

import numpy as np

from apportion_loadgen.simulator.world.conditions import Conditions
from apportion_loadgen.simulator.world.fleet import Fleet
from apportion_models.arrays import Floats, Ints


class SimulatedPolicy(ABC):
    """Sets every app's count after each interval of a simulation."""

    def __init__(self, conditions: Conditions) -> None:
        self.conditions = conditions
        self.quota: Ints = np.zeros(len(conditions.apps), dtype=np.int64)
        self.priority: Ints = np.zeros(len(conditions.apps), dtype=np.int64)
        self.settings: dict[str, list[float]] = {}
        """What tuning chose, one value per app."""
        self.notes: list[str] = []
        """What a reader of its result should know."""

    @abstractmethod
    def decide(self, ticks_done: int, fleet: Fleet, rows: Floats) -> Ints:
        """The counts for the next interval."""
