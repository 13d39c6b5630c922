import math

import numpy as np
import pytest
from scipy import stats

from apportion_models.domain.histogram import Histogram
from apportion_models.kinds.requests.reading import RequestReading
from support.specs import SIGMOID, batch, points
from support.world import EDGES, objective, sla

LATENCY_CURVES = [
    objective(20, "250ms"),
    sla(objective={"latency": "250ms", "penaltyPerHour": 20}),
    sla(sigmoid=SIGMOID),
    sla(percentile=99.9, **points(("100ms", 10), ("400ms", 10), ("1s", -40))),
]


def histogram_of(distribution, edges=EDGES):
    return Histogram(tuple(edges), tuple(distribution.cdf(edges).round(9)), distribution.mean())


def test_the_four_shapes():
    assert objective(20, "250ms").at_latency([0.25, 0.251]).tolist() == [0, -20]
    assert sla(sigmoid=SIGMOID).at_latency([0.03, 0.0345, math.inf]) == pytest.approx(
        [-50, -150 + 200 / (1 + math.e), -150]
    )
    assert sla(**points(("100ms", 10), ("1s", -40))).at_latency([0, 0.55, 9]) == pytest.approx([10, -15, -40])
    assert sla(**batch((2, -70), (6, 70))).at_replicas([0, 4, 9]).tolist() == [-70, 0, 70]


@pytest.mark.parametrize("sla", LATENCY_CURVES)
def test_the_staircase_follows_the_curve(sla):
    latencies = np.geomspace(0.001, 10, 500)
    lost = (latencies[:, None] > sla.step_seconds).mean(axis=1)
    stairs = sla.worst_and_best[1] - lost * sla.range_per_hour
    assert np.abs(stairs - sla.at_latency(latencies)).max() <= sla.range_per_hour / 24 + 1e-9


@pytest.mark.parametrize("sla", LATENCY_CURVES)
@pytest.mark.parametrize("mean_seconds", [0.01, 0.08, 2])
def test_fast_errors_never_raise_value(sla, mean_seconds):
    histogram = histogram_of(stats.expon(scale=mean_seconds))
    latency = histogram.quantile(sla.quantile) if sla.quantile else mean_seconds
    values = [
        RequestReading(100 + errors, errors, mean_seconds, latency, histogram).value_per_hour(sla)
        for errors in (0, 0.05, 3, 10, 100, 10_000)
    ]
    assert all(np.diff(values) < 0)
    assert RequestReading(100, 100).value_per_hour(sla) == sla.worst_and_best[0] - sla.range_per_hour


def test_failures_take_the_slowest_places_in_the_percentile():
    histogram = histogram_of(stats.expon(scale=0.07))  # 2.8 % are slower than the objective.
    sla = objective(20, "250ms")
    assert RequestReading(100, 1, 0.07, 0.21, histogram).value_per_hour(sla) == pytest.approx(-0.2)
    assert RequestReading(100, 3, 0.07, 0.21, histogram).value_per_hour(sla) == pytest.approx(-20.6)


@pytest.mark.parametrize("true_p95", [0.03, 0.15, 0.449, 3.0])
def test_coarse_buckets_do_not_inflate_a_percentile(true_p95):
    latency = stats.expon(scale=true_p95 / math.log(20))
    assert histogram_of(latency, [0.1, 0.3, 1.2, 5]).quantile(0.95) == pytest.approx(true_p95, rel=0.02)


@pytest.mark.parametrize("sigma", [0.3, 0.7, 1.2])
@pytest.mark.parametrize("median", np.geomspace(0.02, 1, 9))
def test_a_percentile_is_close_and_on_the_right_side_of_every_edge(median, sigma):
    latency = stats.lognorm(sigma, scale=median)
    estimate, truth = histogram_of(latency).quantile(0.95), latency.ppf(0.95)
    assert estimate == pytest.approx(truth, rel=0.2)
    assert [estimate <= edge for edge in EDGES] == [truth <= edge for edge in EDGES]


def test_latency_beyond_the_last_edge_is_not_hidden():
    assert histogram_of(stats.norm(30, 2)).quantile(0.95) > 30


@pytest.mark.parametrize(
    "histogram",
    [
        Histogram((), (), 0.2),
        Histogram((0.1,), (1.0,), 0.0),
        Histogram((0.1, 0.2, 0.5), (0.0, 0.0, 0.0), 0.01),
        Histogram((0.1, 0.2, 0.5), (0.95, 0.95, 1.0), 0.05),
        Histogram((0.1, 0.2, 0.5), (0.6, 0.6, 0.6), 5.0),
    ],
)
def test_degenerate_histograms_give_finite_rising_percentiles(histogram):
    latencies = [histogram.quantile(share) for share in (0.01, 0.6, 0.95, 0.999)]
    assert np.isfinite(latencies).all()
    assert latencies == sorted(latencies)
