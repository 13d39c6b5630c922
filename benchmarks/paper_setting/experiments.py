"""The runs of one seed in one cell. Every policy there is tested on the same demand, which no log has seen."""

import math
from dataclasses import dataclass, replace

import numpy as np

from apportion_models.curves.learned.sarsa import ValueNetwork
from apportion_models.curves.queueing.classic import MeanValueAnalysis, ParallelMM1
from apportion_models.domain.timing import Timing
from apportion_models.training.sarsa import Optimizer
from paper_setting.episode import Log, learn, run_episode
from paper_setting.policies import Policy, learned_policy, queueing_policy, random_policy
from paper_setting.world import INTERVAL_SECONDS, Cell

CELLS = [Cell("open", 0), Cell("open", 4.5), Cell("closed", 0), Cell("closed", 4.5)]
# The easiest cell and the hardest. A second round costs nearly as much as the first.
SECOND_ROUND_CELLS = [CELLS[0], CELLS[-1]]
WEAK_STARTS = {"no smoothing": CELLS[0], "random": CELLS[0], "M/M/1": CELLS[2]}

# With the seed, these name independent streams of random numbers.
TRAINING, TEST, SECOND_TRAINING, RANDOM_POLICY = range(4)


@dataclass(frozen=True)
class Trial:
    cell: Cell
    seed: int
    train_intervals: int
    test_intervals: int

    def starting_policy(self, weakness: str | None = None) -> Policy:
        """A fresh one, since a queueing model remembers its estimates."""
        model = ParallelMM1 if self.cell.loop == "open" or weakness == "M/M/1" else MeanValueAnalysis
        if weakness == "random":
            return random_policy(np.random.default_rng((self.seed, RANDOM_POLICY)))
        timing = Timing(INTERVAL_SECONDS, INTERVAL_SECONDS)
        return queueing_policy(model(timing, smoothing=1.0) if weakness == "no smoothing" else model(timing))

    def log(self, policy: Policy, stream: int = TRAINING) -> Log:
        return run_episode(self.cell, policy, self.train_intervals, (self.seed, stream))

    def test(self, policy: Policy) -> Log:
        return run_episode(self.cell, policy, self.test_intervals, (self.seed, TEST))


@dataclass(frozen=True)
class Round:
    """One step of policy iteration: a policy's log, what was learned from it, and the tests of both."""

    trial: Trial
    log: Log
    networks: list[ValueNetwork]
    initial: Log
    learned: Log


def first_round(trial: Trial, optimizer: Optimizer, weakness: str | None = None) -> Round:
    log, initial = trial.log(trial.starting_policy(weakness)), trial.test(trial.starting_policy(weakness))
    return _improve(trial, log, initial, optimizer)


def retrained(first: Round, optimizer: Optimizer) -> Round:
    return _improve(first.trial, first.log, first.initial, optimizer)


def without_ceiling(first: Round) -> Round:
    """The same networks, free to extrapolate as the paper's are."""
    networks = [replace(network, value_ceiling=math.inf) for network in first.networks]
    return replace(first, networks=networks, learned=first.trial.test(learned_policy(networks)))


def second_round(first: Round, optimizer: Optimizer) -> Round:
    """Sarsa values the policy that wrote the log, so the first round's log is not mixed in."""
    log = first.trial.log(learned_policy(first.networks), SECOND_TRAINING)
    return _improve(first.trial, log, first.learned, optimizer)


def _improve(trial: Trial, log: Log, initial: Log, optimizer: Optimizer) -> Round:
    networks = learn(log, trial.seed, optimizer)
    return Round(trial, log, networks, initial, trial.test(learned_policy(networks)))
