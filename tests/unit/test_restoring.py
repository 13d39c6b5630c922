"""Saved learning comes back late, old or damaged, and harms no other app."""

import copy
import hashlib
import zlib

import numpy as np
import pytest

from apportion_models.curves.queueing.adaptive import Adaptive
from apportion_models.curves.queueing.outlook import GROWTH
from apportion_models.domain.learning_codec import FORMAT_VERSION, Encoded, decode, encode
from apportion_models.policies import POLICIES
from support.world import Service, World, counts, objective

WEB, NEIGHBOUR = "shop/web", "shop/neighbour"
MVA = {"model": "MVA", "customersQuery": "users"}


@pytest.fixture(scope="module")
def _experienced():
    """The apps have been near their knee, which the light load at the end would not show."""
    shape = {"rate": 100, "replicas": 8, "workers": 8, "service_seconds": 0.2, "sla": objective(latency="1s")}
    world = World(Service(WEB, **shape), Service(NEIGHBOUR, **shape))
    world.run(15)
    for service in world.services:
        service.rate, service.spec = 10, {"minReplicas": 4}
    world.run(2)
    return world


@pytest.fixture
def world(_experienced):
    return copy.deepcopy(_experienced)


def knees(world):
    return np.array([service.last.knee_requests_per_second for service in world.services])


def stored(world):
    return {identity: decode(encode(arrays)) for identity, arrays in world.decider.save().items()}


def restart(world, learned):
    world.restart()
    world.decider.restore(learned)


def test_arrays_come_back_exactly():
    arrays = {"flag": np.array(True), "odd": np.array([np.nan, -np.inf]), "turned": np.arange(6.0).reshape(2, 3).T}
    decoded = decode(encode(arrays))
    assert decoded.keys() == arrays.keys()
    for name, array in arrays.items():
        np.testing.assert_array_equal(decoded[name], array, strict=True)


def sealed(data):
    return Encoded(FORMAT_VERSION, hashlib.sha256(data).hexdigest(), data)


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda good: good._replace(format_version=99), "format 99"),
        (lambda good: good._replace(data=good.data[:-1]), "checksum"),
        (lambda good: good._replace(data="text"), "checksum"),
        (lambda _: sealed(b"not compressed"), "cannot be read"),
        (lambda _: sealed(zlib.compress(b"not arrays")), "cannot be read"),
        (lambda _: encode({"large": np.zeros(2**21)}), "cannot be read"),
    ],
)
def test_damaged_bytes_are_refused_with_their_cause(damage, cause):
    with pytest.raises(ValueError, match=cause):
        decode(damage(encode({"one": np.ones(3)})))


@pytest.mark.parametrize("policy", POLICIES)
def test_nothing_that_a_policy_really_learns_is_refused(policy):
    spec = {"queueing": MVA if policy == "MVA" else {"model": policy}}
    shapes = [{"rate": 0}, {"rate": 0.05}, {"rate": 30, "error_share": 1}, {"rate": 30, "error_share": 0.1}]
    shapes += [{"rate": 20, "delay_seconds": 2}, {"rate": 90, "timeout_seconds": 0.05}]
    world = World(*(Service(f"shop/app{number}", spec=spec, **shape) for number, shape in enumerate(shapes)))
    world.tick()
    for _ in range(6):
        world.decider.restore(stored(world))
        world.run(2)
        assert world.decider.take_refusals() == {}


def largest(arrays):
    return max(arrays, key=lambda name: arrays[name].size)


def everywhere(value):
    return lambda arrays: {
        name: np.full_like(array, value) if array.ndim and array.dtype == float else array
        for name, array in arrays.items()
    }


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda arrays: {name: array for name, array in arrays.items() if name != largest(arrays)}, "is missing"),
        (lambda arrays: arrays | {largest(arrays): np.zeros(1)}, "is float64[1], not"),
        (lambda arrays: arrays | {largest(arrays): np.zeros(arrays[largest(arrays)].shape, bool)}, "is bool"),
        (everywhere(np.nan), "absurd"),
        (everywhere(-np.inf), "absurd"),
        (everywhere(1e300), "absurd"),
        (everywhere(1e9), "no value curve"),
    ],
)
def test_an_app_whose_arrays_do_not_fit_learns_afresh_and_its_neighbour_carries_on(world, damage, cause):
    before, learned, blank = knees(world), stored(world), copy.deepcopy(world)
    restart(blank, {NEIGHBOUR: learned[NEIGHBOUR]})
    restart(world, learned | {WEB: damage(learned[WEB])})
    for each in (world, blank):
        each.tick()
    assert knees(world) == pytest.approx([knees(blank)[0], before[1]], rel=0.03)
    refusals = world.decider.take_refusals()
    assert list(refusals) == [WEB]
    assert cause in refusals[WEB]
    world.run(3)
    assert world.decider.take_refusals() == {}


def test_so_does_one_whose_curve_is_not_a_number(world, monkeypatch):
    before, appraise = knees(world), Adaptive.appraise

    def spoil_once(policy, signals, width):
        monkeypatch.undo()
        appraisal = appraise(policy, signals, width)
        appraisal.values_per_hour[sorted([WEB, NEIGHBOUR]).index(WEB)] = np.nan
        return appraisal

    restart(world, stored(world))
    monkeypatch.setattr(Adaptive, "appraise", spoil_once)
    world.tick()
    assert list(world.decider.take_refusals()) == [WEB]
    assert knees(world)[1] == pytest.approx(before[1], rel=0.03)


def test_what_arrives_late_replaces_what_is_known_of_that_app_alone(world):
    before, learned = knees(world), stored(world)
    restart(world, {NEIGHBOUR: learned[NEIGHBOUR]})
    world.run(1)
    assert knees(world)[0] != pytest.approx(before[0], rel=0.1)
    world.decider.restore({WEB: learned[WEB]})
    world.tick()
    assert knees(world) == pytest.approx(before, rel=0.05)


def test_only_the_apps_that_are_asked_for_are_copied(world):
    assert list(world.decider.save([WEB, "shop/unknown"])) == [WEB]


def test_a_restored_app_keeps_its_replicas_until_it_has_a_window_of_data(world):
    web = world.services[0]
    web.spec = {}
    web.scale(30, world.now)
    restart(world, stored(world))
    world.run(10)
    assert counts(web)[:4] == [30] * 4
    assert counts(web)[-1] < 30


def surge_ticks(world):
    """How many of the web app's forecasts were passed by a factor of two."""
    (counted,) = (array for name, array in world.decider.save()[WEB].items() if name.endswith("forecast.counts"))
    return counted[-1, 1 + GROWTH.searchsorted(np.log(2))]


@pytest.mark.parametrize(("away_seconds", "is_a_surge"), [(0, True), (3600, False), (-100, False)])
def test_load_that_rose_while_the_operator_was_away_is_no_surge(world, away_seconds, is_a_surge):
    world.run(10)
    before = surge_ticks(world)
    restart(world, stored(world))
    world.now += away_seconds
    world.services[0].rate = 100
    world.services[0].window.clear()
    world.run(2)
    assert (surge_ticks(world) > before + 1) == is_a_surge
