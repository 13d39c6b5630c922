import pytest

from apportion_models.scaling.decision import Limit
from support.world import Service, World, batch, counts


def policy(kind, value, period_seconds):
    return {"type": kind, "value": value, "periodSeconds": period_seconds}


def test_by_default_an_app_doubles_or_gains_four_in_an_interval():
    app = Service("a/app", replicas=1, sla=batch())
    World(app).run(1.25)
    assert counts(app) == [5, 10, 20, 40, 40]


@pytest.mark.parametrize(
    ("rules", "expected"),
    [
        ({"policies": [policy("Pods", 2, 30)]}, [12, 12, 14, 14, 16]),
        ({"policies": [policy("Percent", 50, 15)]}, [15, 23, 35, 40, 40]),
        ({"policies": [policy("Pods", 6, 15), policy("Percent", 50, 15)]}, [16, 24, 36, 40, 40]),
        ({"policies": [policy("Pods", 6, 15), policy("Percent", 50, 15)], "selectPolicy": "Min"}, [15, 21, 27, 33, 39]),
        ({"selectPolicy": "Disabled"}, [10] * 5),
        ({"stabilizationWindowSeconds": 45}, [10, 10, 10, 20, 40]),
    ],
)
def test_scale_up_rules(rules, expected):
    app = Service("a/app", replicas=10, sla=batch(), spec={"behavior": {"scaleUp": rules}})
    World(app).run(1.25)
    assert counts(app) == expected
    assert app.history[0].limit is Limit.SCALE_UP_BEHAVIOR


@pytest.mark.parametrize(
    ("rules", "expected"),
    [
        ({"policies": [policy("Pods", 2, 30)]}, [8, 8, 6, 6, 4]),
        ({"policies": [policy("Percent", 50, 15)]}, [5, 2, 1, 1, 1]),
        ({"selectPolicy": "Disabled"}, [10] * 5),
        ({"stabilizationWindowSeconds": 45}, [10, 10, 1, 1, 1]),
    ],
)
def test_scale_down_rules_bind_even_when_a_neighbour_needs_the_room(rules, expected):
    app = Service("a/app", replicas=10, sla=batch(0.1), spec={"behavior": {"scaleDown": rules}})
    neighbour = Service("a/neighbour", replicas=2, sla=batch(9))
    world = World(app, neighbour, cpu=12)
    world.run(1)
    world.run(1.25)
    assert counts(app) == expected
    assert app.history[0].limit is Limit.SCALE_DOWN_BEHAVIOR
    assert all(a.desired + b.desired <= 12 for a, b in zip(app.history, neighbour.history, strict=True))
