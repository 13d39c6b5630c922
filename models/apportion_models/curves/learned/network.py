"""Small ensembles of ReLU networks. The first axis of every array is the app, so many apps run at once."""

from typing import NamedTuple

import numpy as np

from apportion_models.arrays import Floats

MEMBERS = 3
HIDDEN_UNITS = 24


class Ensemble(NamedTuple):
    """Two hidden layers and a linear bypass. Weights are [app, member, inputs, outputs]."""

    input_mean: Floats
    """[app, 1, input]"""
    input_scale: Floats
    first: Floats
    first_bias: Floats
    second: Floats
    second_bias: Floats
    last: Floats
    last_bias: Floats
    bypass: Floats

    @classmethod
    def blank(cls, inputs: int, outputs: int) -> "Ensemble":
        """For one app. It answers 0 to everything."""
        layers = ((inputs, HIDDEN_UNITS), (HIDDEN_UNITS, HIDDEN_UNITS), (HIDDEN_UNITS, outputs))
        shapes = [shape for rows, columns in layers for shape in ((rows, columns), (1, columns))] + [(inputs, outputs)]
        weights = (np.zeros((1, MEMBERS, *shape)) for shape in shapes)
        return cls(np.zeros((1, 1, inputs)), np.ones((1, 1, inputs)), *weights)

    def answers(self) -> bool:
        """Whether any output depends on the inputs. A blank one's does not."""
        return bool(self.last.any() or self.bypass.any())

    def scaled(self, inputs: Floats) -> Floats:
        return np.asarray((inputs - self.input_mean) / self.input_scale)

    def outputs(self, inputs: Floats) -> Floats:
        """From [app, row, input] to [app, member, row, output]."""
        scaled = self.scaled(inputs)[:, None]
        # Squashed, so that an input far outside the log cannot drive the hidden layers far outside it too.
        hidden = np.maximum(np.arcsinh(scaled) @ self.first + self.first_bias, 0)
        hidden = np.maximum(hidden @ self.second + self.second_bias, 0)
        return np.asarray(hidden @ self.last + self.last_bias + scaled @ self.bypass)
