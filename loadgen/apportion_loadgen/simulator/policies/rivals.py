"""Build the policies that Apportion is compared with. Those that are tuned see only the training period."""

import numpy as np

from apportion_loadgen.simulator.policies.base import SimulatedPolicy
from apportion_loadgen.simulator.policies.hpa import Hpa
from apportion_loadgen.simulator.policies.hpa_tuning import tuned_hpa, tuned_hpa_with_quotas
from apportion_loadgen.simulator.policies.keda_tuning import tuned_keda
from apportion_loadgen.simulator.policies.schedules import Oracle, Static
from apportion_loadgen.simulator.policies.server_keda import ServerKeda
from apportion_loadgen.simulator.policies.server_oracle import ServerOracle
from apportion_loadgen.simulator.policies.server_tuning import tuned_rules
from apportion_loadgen.simulator.scenario import Scenario
from apportion_loadgen.simulator.world.conditions import Conditions

DEFAULT_CPU_TARGET = 0.7


def static(scenario: Scenario, conditions: Conditions) -> SimulatedPolicy:
    return Static(conditions, scenario.train_ticks)


def hpa(scenario: Scenario, conditions: Conditions) -> SimulatedPolicy:
    return Hpa(conditions, np.full(len(conditions.apps), DEFAULT_CPU_TARGET))


def hpa_tuned(scenario: Scenario, conditions: Conditions) -> SimulatedPolicy:
    return tuned_hpa(conditions, scenario.train_ticks)


def hpa_quota(scenario: Scenario, conditions: Conditions) -> SimulatedPolicy:
    return tuned_hpa_with_quotas(conditions, scenario.train_ticks)


def keda_tuned(scenario: Scenario, conditions: Conditions) -> SimulatedPolicy:
    if scenario.has_engines:
        return ServerKeda(scenario.apps, conditions, tuned_rules(scenario.apps, conditions, scenario.train_ticks))
    return tuned_keda(conditions, scenario.train_ticks)


def oracle(scenario: Scenario, conditions: Conditions) -> SimulatedPolicy:
    if scenario.has_engines:
        return ServerOracle(scenario.apps, conditions, scenario.train_ticks or scenario.ticks)
    return Oracle(conditions, scenario.train_ticks or scenario.ticks)
