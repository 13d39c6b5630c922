"""Model servers whose replicas take ten minutes to start and cost 16 an hour, read from a real Prometheus."""

import math
from itertools import pairwise

import pytest

from support.custom_kinds import LeaderAndWorker
from support.history import faults_of, versions_of
from support.model_servers import BETWEEN_TOKENS_SECONDS, SimulatedTokens, manage_model

pytestmark = [pytest.mark.local_only, pytest.mark.timeout(900)]

PRODUCTION, INTERNAL = 640, 64


@pytest.fixture
def nodes(gpu_nodes):
    gpu_nodes.startup_seconds, gpu_nodes.ending_seconds = 600, 60
    return gpu_nodes


def model(team, nodes, name, replicas, rate, penalty_per_hour, gpus=8, **spec):
    nodes.workload(name, replicas, gpus)
    manage_model(team, name, penalty_per_hour, **spec)
    return SimulatedTokens(team, nodes, name, rate, seed=len(name))


def counts(history, name):
    """Each count that a Deployment has had."""
    seen = [found["spec"]["replicas"] for found in versions_of(history.complete(), "deploy", name)]
    return [count for before, count in pairwise([None, *seen]) if count != before]


def test_shadow_mode_advises_a_handover_and_changes_nothing(team, nodes):
    nodes.add(8, 8, 8, 8)
    nodes.pool()
    model(team, nodes, "chat", 1, 3.5, PRODUCTION, mode="Shadow")
    model(team, nodes, "internal", 3, 3.5, INTERNAL, mode="Shadow")

    def advice():
        return [team.status(name).get("recommendedReplicas", 0) for name in ("chat", "internal")]

    with team.history("deploy") as history:
        nodes.within(5, lambda: advice()[0] > 1 and sum(advice()) == 4)
        team.ticks(2)
        assert (counts(history, "chat"), counts(history, "internal")) == ([1], [3])


@pytest.mark.slow
def test_replicas_that_are_starting_are_neither_cancelled_nor_taken_for_stuck(team, nodes):
    nodes.add(*[8] * 12)
    nodes.pool()
    chat = model(team, nodes, "chat", 3, 4, PRODUCTION)
    nodes.minutes(15)
    with team.history("mapp", "deploy") as history:
        chat.prompts.prompt_tokens *= 3
        nodes.within(2, lambda: team.replicas("chat") > 3)
        nodes.minutes(25)
        assert (nodes.cancelled["chat"], faults_of(history, "chat")) == (0, set()), counts(history, "chat")
    assert team.status("chat")["decision"]["startupSeconds"] == 600
    assert chat.between_tokens_seconds(minutes=5) < BETWEEN_TOKENS_SECONDS
    # It needs 5 at the least.
    assert team.replicas("chat") <= 9


@pytest.mark.slow
def test_gpus_do_not_pass_back_and_forth_between_apps_of_about_equal_need(team, nodes):
    nodes.add(*[8] * 7)
    nodes.pool()
    # Each would like four replicas, and their loads swing against each other by a tenth, every 20 minutes.
    loads = model(team, nodes, "chat", 4, 6, PRODUCTION), model(team, nodes, "search", 3, 6, PRODUCTION)
    with team.history("deploy") as history:
        for minute in range(90):
            swing = 0.1 * math.sin(2 * math.pi * minute / 20)
            loads[0].rate, loads[1].rate = 6 * (1 + swing), 6 * (1 - swing)
            nodes.minutes(1)
        seen = {name: counts(history, name) for name in ("chat", "search")}
    assert max(map(len, seen.values())) <= 2, seen
    assert sum(had[-1] for had in seen.values()) == 7


@pytest.mark.slow
@pytest.mark.parametrize("shape", ["LeaderWorkerSet", "claims"])
def test_production_takes_whole_replicas_of_another_size_and_gives_them_back(team, nodes, shape):
    """Each of production's replicas has 16 GPUs, and each of the other's 8."""
    if shape == "claims":
        nodes.claimed = True
        nodes.add(64)
        nodes.pool(64)
        chat = model(team, nodes, "chat", 2, 2.5, PRODUCTION, gpus=16, minReplicas=2)
    else:
        nodes.add(*[8] * 8)
        nodes.pool()
        groups = LeaderAndWorker(team, nodes, "chat", 2, 8)
        nodes.settle()
        manage_model(team, "chat", PRODUCTION, scaleTargetRef=groups.reference, minReplicas=2)
        chat = SimulatedTokens(team, nodes, "chat", 2.5)
    model(team, nodes, "internal", 4, 7, INTERNAL, maxReplicas=4)
    pods_per_replica = 1 if nodes.claimed else 2
    nodes.minutes(10)
    with team.history("mapp", "deploy") as history:
        chat.rate = 5.5
        nodes.within(20, lambda: nodes.ready("chat") == 3 * pods_per_replica)
        assert team.replicas("internal") <= 2
        assert faults_of(history, "chat") | faults_of(history, "internal") == set()
        assert (nodes.pending(), nodes.cancelled["chat"]) == ([], 0)
        chat.rate = 2
        nodes.within(60, lambda: team.replicas("internal") == 4)
        assert len(nodes.pods("chat")) == 2 * pods_per_replica
