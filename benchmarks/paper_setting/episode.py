"""Run a policy in the world, and learn from the log that it leaves."""

from dataclasses import dataclass

import numpy as np

from apportion_models.arrays import Floats, Ints
from apportion_models.curves.learned.sarsa import ValueNetwork
from apportion_models.training.sarsa import Optimizer, train_sarsa
from paper_setting.policies import BATCH_CURVE, WEB_CURVE, Policy
from paper_setting.world import INTERVAL_SECONDS, SERVERS, WEB_APPS, Cell, World, draw_demand

STARTING_SERVERS = 3


@dataclass(frozen=True)
class Log:
    """Arrays are [interval, web app], but for Batch's reward."""

    demand: Floats
    previous: Ints
    action: Ints
    reward: Floats
    batch_reward: Floats

    @property
    def utility(self) -> float:
        """Of all three apps, per interval."""
        return float((self.reward.sum(axis=1) + self.batch_reward).mean())

    @property
    def mean_servers(self) -> float:
        return float(self.action.mean())

    @property
    def rms_change(self) -> float:
        return float(np.sqrt(np.square(self.action - self.previous).mean()))


def run_episode(cell: Cell, policy: Policy, intervals: int, seed: tuple[int, ...]) -> Log:
    """The seed fixes the demand, whatever the policy does."""
    demand_random, request_random = np.random.default_rng(seed).spawn(2)
    demand = draw_demand(cell.loop, intervals + 1, demand_random)
    counts = np.full((intervals + 1, WEB_APPS), STARTING_SERVERS)
    world = World(cell, counts[0], request_random)
    readings = [world.step(counts[0], demand[0])]  # Not scored: it gives the first decision something to go on.
    for interval in range(1, intervals + 1):
        counts[interval] = policy(readings[-1], counts[interval - 1])
        readings.append(world.step(counts[interval], demand[interval]))
    return Log(
        demand=np.array([reading.demand for reading in readings[:-1]]),
        previous=counts[:-1],
        action=counts[1:],
        reward=WEB_CURVE.at_latency([reading.mean_latency_seconds for reading in readings[1:]]),
        batch_reward=_batch_reward(SERVERS - counts.sum(axis=1), cell.delay_seconds),
    )


def _batch_reward(servers: Ints, delay_seconds: float) -> Floats:
    """Batch, too, loses a server at once and gains one only after the delay."""
    switching = delay_seconds / INTERVAL_SECONDS
    kept = np.minimum(servers[:-1], servers[1:])
    return switching * BATCH_CURVE.at_replicas(kept) + (1 - switching) * BATCH_CURVE.at_replicas(servers[1:])


def learn(log: Log, seed: int, optimizer: Optimizer) -> list[ValueNetwork]:
    """One network for each web app, from that app's rows alone."""
    continues = np.ones(len(log.reward), dtype=bool)
    columns = log.demand, log.previous, log.action, log.reward
    return [
        train_sarsa(demand, previous, action, reward, continues, seed=seed * WEB_APPS + app, optimizer=optimizer)
        for app, (demand, previous, action, reward) in enumerate(zip(*(column.T for column in columns), strict=True))
    ]
