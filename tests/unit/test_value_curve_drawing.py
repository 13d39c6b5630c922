"""The value curve as `explain` draws it and reads it out."""

import pytest

from apportion.commands.explain.curve import drawing, marks_of, why_this_count
from apportion.commands.explain.limits import LIMITS_IN_WORDS
from apportion_models.scaling.decision import Limit

CURVES = {
    "one overloaded count": {1: -4e9, 2: -900.0, 3: -3.0, 4: -0.2, 5: -0.24, 6: -0.28, 7: -0.32},
    "large counts": {1: -9e6, 4000: -5e6, 7999: -32001.0, 8000: -32000.0, 8001: -32004.0, 10000: -40000.0},
    "a straight line": {count: 2.0 * count for count in range(8)},
    "nearly free replicas": {0: -1.0, 1: -1e-6, 2: -2e-6},
    "flat": {1: 0.0, 2: 0.0},
    "a single count": {0: 0.0},
}


def lines_of(values, **marks):
    return [line.plain for line in drawing(values, marks)]


@pytest.mark.parametrize("name", CURVES)
def test_it_fits_80_columns_of_ascii_and_only_the_best_count_has_the_longest_bar(name):
    values = CURVES[name]
    best = max(values, key=values.get)
    _, *rows = lines = lines_of(values, current=best, wanted=best, granted=best)
    assert all(len(line) <= 80 and line.isascii() for line in lines)
    bars = {int(row.split()[0]): row.count("#") for row in rows}
    by_value = [bars[count] for count in sorted(values, key=values.get)]
    assert by_value == sorted(by_value)
    assert {count for count in bars if bars[count] == bars[best]} == {n for n in values if values[n] == values[best]}
    assert rows[list(values).index(best)].endswith("< current, wanted, granted")


def test_an_overloaded_count_does_not_flatten_the_others():
    header, *rows = lines_of(CURVES["one overloaded count"], wanted=4)
    assert "LOG SCALE" in header
    assert len({row.count("#") for row in rows[:5]}) == 5
    assert "LOG SCALE" not in lines_of(CURVES["a straight line"], wanted=7)[0]


def test_a_count_beyond_the_curve_is_still_marked():
    assert lines_of(CURVES["flat"], current=50, wanted=1)[-1].split() == ["50", "-", "-", "|", "<", "current"]


def test_a_shadow_app_is_marked_with_its_recommendation_and_no_grant():
    story = {"currentReplicas": 2, "desiredReplicas": 2, "recommendedReplicas": 5, "decision": {"wantedReplicas": 6}}
    assert marks_of(story | {"mode": "Shadow"}) == {"current": 2, "wanted": 6, "recommended": 5}


def test_the_choice_is_told_from_the_curve():
    values = CURVES["one overloaded count"]
    assert why_this_count(values, {"wanted": 4, "granted": 3}, "PoolCapacity", 0.04) == (
        "The app wanted 4 replicas. With 3, it would have lost 2.800 an hour more than it saved. "
        "With 5, it would have paid 0.040 an hour more than it gained. "
        "It was granted 3 instead, because of the limit PoolCapacity. That was worth 2.800 an hour less."
    )
    assert "highest at 4, but the app's minimum" in why_this_count(values, {"wanted": 6}, "MinReplicas", 0.04)
    assert "a close call" in why_this_count({2: -0.0044, 3: -0.004}, {"wanted": 3}, None, 0.04)


def test_every_limit_is_explained():
    assert LIMITS_IN_WORDS.keys() == set(Limit)
