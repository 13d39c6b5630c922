"""The value network of Tesauro, Jong, Das and Bennani (2006), evaluated without torch."""

import math
from dataclasses import dataclass

import numpy as np

from apportion_models.arrays import Floats


@dataclass(frozen=True, eq=False)
class ValueNetwork:
    """One layer of sigmoid units and a linear output. The inputs are demand, the previous count and the count."""

    input_mean: Floats
    input_scale: Floats
    hidden_weights: Floats
    """[input, unit]"""
    hidden_bias: Floats
    output_weights: Floats
    output_bias: float
    value_mean: float
    value_scale: float
    value_ceiling: float = math.inf
    """No value exceeds this. It is not in the paper.

    A log seldom shows many replicas at low demand. There the network carries its trend on, promises more than any
    run of rewards could add up to, and wins replicas that do nothing.
    """

    def values(self, demand: float, previous: int, counts: Floats) -> Floats:
        """What each count is worth: the reward of the next interval plus the discounted rewards after it."""
        inputs = np.empty((len(counts), 3))
        inputs[:, 0], inputs[:, 1], inputs[:, 2] = demand, previous, counts
        activation = (inputs - self.input_mean) / self.input_scale @ self.hidden_weights + self.hidden_bias
        hidden = (1 + np.tanh(activation / 2)) / 2  # The sigmoid, in a form that no demand can overflow.
        output = hidden @ self.output_weights + self.output_bias
        return np.asarray(np.minimum(self.value_mean + self.value_scale * output, self.value_ceiling))
