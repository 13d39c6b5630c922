"""A large pool is valued a few rows at a time, which bounds its memory and changes no decision."""

import json
import tracemalloc
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from apportion_models import arrays
from apportion_models.curves.learned.codec import decode
from apportion_models.curves.learned.sarsa import ValueNetwork
from apportion_models.specs.model import ScalingModelSpec
from support.world import Service, World, sla

STORED = json.loads((Path(__file__).parents[1] / "data" / "model_v1.json").read_text())["spec"]
DELAY_AWARE = decode("model", ScalingModelSpec.model_validate(STORED))
SARSA = replace(DELAY_AWARE, weights=ValueNetwork(np.zeros(3), np.full(3, 30.0), -np.eye(3), *np.ones((2, 3)), 0, 0, 1))
SIGMOID = sla(percentile=95, sigmoid={"midpoint": "500ms", "width": "50ms", "bestPerHour": 0, "worstPerHour": -5})


def pool_of(models, max_replicas):
    spec = {"maxReplicas": max_replicas}
    world = World(*(Service(f"shop/{row:02}", rate=row % 8, sla=SIGMOID, spec=spec) for row in range(len(models))))
    served = {app.key: replace(m, name=app.key) for app, m in zip(world.services, models, strict=True) if m}
    decide = world.decider.decide
    world.decider.decide = lambda *given: decide(*given, models=served)
    return world


@pytest.mark.parametrize("models", [[DELAY_AWARE] * 5, [None, DELAY_AWARE, SARSA, SARSA, DELAY_AWARE, DELAY_AWARE]])
def test_the_size_of_a_chunk_changes_no_bid(monkeypatch, models):
    def bids(chunk_entries):
        monkeypatch.setattr(arrays, "CHUNK_ENTRIES", chunk_entries)
        world = pool_of(models, 40)
        world.run(6)
        del world.services[1]
        world.run(1)
        assert world.services[-1].last.policy == "Hybrid"
        return [decision.net_values_per_hour for service in world.services for decision in service.history]

    whole = bids(10**9)
    np.testing.assert_array_equal(bids(1), whole)
    np.testing.assert_array_equal(bids(1200), whole)


@pytest.mark.parametrize("model", [None, DELAY_AWARE], ids=["Adaptive", "DelayAware"])
def test_a_tick_allocates_only_a_few_numbers_for_each_app_and_count(model):
    apps, max_replicas = 40, 10_000
    world = pool_of([model] * apps, max_replicas)
    tracemalloc.start()
    try:
        world.tick()
        _, peak_bytes = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak_bytes < 20 * 8 * apps * max_replicas
