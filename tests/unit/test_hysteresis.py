"""A count holds still by a rule, and each app gets the rule that suits it."""

import numpy as np
import pytest

from apportion_models.curves.queueing.adaptive_tuning import DEFAULT_HYSTERESIS_TUNING
from apportion_models.curves.queueing.daily_profile import DailyProfile
from apportion_models.curves.scaling_rule import Candidates, RuleMemory
from support.world import Service, World, counts


def follow(count, ticks, triggered, filled, kept):
    memory, seen = RuleMemory.blank(1), []
    for _ in range(ticks):
        best = Candidates(*np.array([[triggered], [filled], [kept]], float))
        count = memory.wanted(np.array([count], float), best, np.ones(1)).item()
        seen.append(count)
    return seen


def test_growth_waits_for_the_trigger_and_then_fills():
    assert follow(10, 2, triggered=10, filled=14, kept=15) == [10, 10]
    assert follow(10, 2, triggered=11, filled=14, kept=15) == [14, 14]


@pytest.mark.parametrize(("kept", "ticks_held"), [(99, 99), (90, 9), (50, 1)])
def test_a_small_surplus_is_kept_for_longer_than_a_large_one(kept, ticks_held):
    assert follow(100, 120, 0, 0, kept) == [100] * ticks_held + [kept] * (120 - ticks_held)


@pytest.mark.slow
def test_an_app_whose_new_pods_are_slow_learns_to_change_less_than_its_twin():
    shape = {"replicas": 6, "workers": 2, "service_seconds": 0.1}
    cold, warm = Service("shop/cold", warmup_seconds=45, **shape), Service("shop/warm", **shape)
    world, changes = World(cold, warm), np.zeros(2)
    for minute in range(360):
        cold.rate = warm.rate = 40 + 15 * np.sin(2 * np.pi * minute / 40)
        before = cold.replicas, warm.replicas
        world.run(1)
        if minute >= 240:
            changes += [np.count_nonzero(np.diff([n, *counts(s)])) for n, s in zip(before, (cold, warm), strict=True)]
    assert changes[0] < 0.7 * changes[1]

    def keep_share(key):
        (costs,) = (array for name, array in world.decider.save()[key].items() if name.endswith("hysteresis.costs"))
        return DEFAULT_HYSTERESIS_TUNING.rules[costs.argmin()].keep_share

    assert keep_share("shop/cold") < keep_share("shop/warm")


def test_the_daily_profile_tells_of_earlier_days_only():
    profile, valid = DailyProfile.unknown(1), np.array([True])
    for now in np.arange(0, 86_400 + 600, 15.0):
        profile.learn(np.array([50.0 if 900 <= now < 1020 else 5.0]), valid, np.array([now]), 2)
        if now == 930:
            assert np.isnan(profile.present()).all()
    assert profile.present() == 5
    assert [profile.around(np.array([86_400.0 + at])).item() for at in (800, 880, 1000, 1060)] == [5, 50, 50, 5]
