"""A trained model, and what the decision is told about it."""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from apportion_models.arrays import Floats
from apportion_models.curves.learned.load_features import FEATURES, LoadHistory
from apportion_models.curves.learned.network import Ensemble
from apportion_models.curves.learned.sarsa import ValueNetwork
from apportion_models.curves.learned.twin import CostTwin

# The forecast is of load at three distances: until a new replica would be Ready, just then, and after that.
MEANWHILE, AHEAD, LATER = range(3)
HORIZONS = 3
# Each is a mixture of this many logistic distributions, each with a weight, a centre and a scale.
COMPONENTS = 3
ACTION_FEATURES = 12


class Tuning(NamedTuple):
    """How the base policy turns a forecast into a count. Each field is [app]."""

    queueing_share: Floats
    """The weight of the queueing model's own forecast."""
    start_price_share: Floats
    """The app grows once a new replica is worth this many times its price."""
    keep_price_share: Floats
    memory_ticks: Floats
    """The count that is worth keeping falls over this long."""
    fill_price_share: Floats
    """When it grows, it takes every replica that is worth this many times its price."""
    most_strides: Floats
    """The advantage network was trained to add this many strides at most."""


class DelayAware(NamedTuple):
    """The first axis of every array is the app. A single model has one row."""

    twin: CostTwin
    log_floor: Floats
    """Load below this is taken to be this. Its swings are large in ratio, and mean nothing for the count."""
    history: LoadHistory
    """As it stood at the end of the log."""
    forecast: Ensemble
    tuning: Tuning
    advantage: Ensemble

    @classmethod
    def blank(cls) -> "DelayAware":
        """It has the shapes of a trained model."""
        return cls(
            CostTwin(*np.zeros((len(CostTwin._fields), 1))),
            np.zeros(1),
            LoadHistory.at(np.zeros(1)),
            Ensemble.blank(FEATURES, HORIZONS * COMPONENTS * 3),
            Tuning(*np.ones((len(Tuning._fields), 1))),
            Ensemble.blank(ACTION_FEATURES, 1),
        )


Weights = DelayAware | ValueNetwork


@dataclass(frozen=True)
class ServedModel:
    """A trained model that is ready to be asked. One that compares unequal to the last starts its record afresh."""

    name: str
    weights: Weights = field(compare=False)
    covered_load: float
    """The most requests per second that a pod met its objective at, in the log."""
    predicted_loss_share: float
    """The share of the curve's range that readings were predicted to lose, on average."""
    drives: bool = True
    """False when it is only asked what it would have done."""
    bounded: bool = True
    """False only in the simulator, to show the paper's network as it is."""
    version: str = ""
    """Stands in for the weights in comparisons. It changes with the resource's uid, and with each promotion."""
    usual_knee: float = 0.0
    """The twin's knee in the log, in requests per second for a pod. `covered_load` was measured beside it."""
    other_images: bool = field(default=False, compare=False)
    """The pods are not those of its log, so the covered load and the start-up time follow the live ones."""

    @property
    def learner(self) -> str:
        return "DelayAware" if isinstance(self.weights, DelayAware) else "Sarsa"
