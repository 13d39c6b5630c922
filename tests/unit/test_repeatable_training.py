"""The same log and seed give the same weights."""

import os
import pickle
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest

from apportion_models.curves.learned.codec import encode
from apportion_models.curves.queueing.adaptive import Adaptive
from apportion_models.kinds.requests.signals import gather_signals
from apportion_models.training import forecast_fit
from apportion_models.training.fitting import Examples, fit_ensembles
from apportion_models.training.habits import PODS
from apportion_models.training.logs import read_log
from apportion_models.training.trainer import Options, train_pool
from support.learning import rows, subject
from support.world import sla

pytestmark = pytest.mark.xdist_group("trained model")

OPTIONS = Options(min_history_seconds=3600)
ELSEWHERE = """
import pickle, sys
from apportion_models.curves.learned.codec import encode
from apportion_models.training.trainer import train_pool
print(encode(train_pool(*pickle.load(sys.stdin.buffer))[0].model.weights)[1])
"""


def test_a_network_is_the_same_whichever_others_are_fitted_beside_it():
    random, recipe = np.random.default_rng(0), replace(forecast_fit.recipe_of(PODS), steps=20)
    sets = [
        Examples(random.normal(size=(count, 29)), random.normal(size=(count, 3)), random.random((3, count)) > 0.3)
        for count in (301, 500, 97)
    ]
    for examples, together in zip(sets, fit_ensembles(sets, recipe, 0), strict=True):
        (alone,) = fit_ensembles([examples], recipe, 0)
        assert [array.tobytes() for array in alone] == [array.tobytes() for array in together]


def test_what_adaptive_believes_of_an_app_does_not_depend_on_its_neighbours():
    """The neighbour is always late, so Adaptive has urgent news in every tick, and the app itself never has."""
    calm = {"mean_latency_seconds": 0.051, "latency_seconds": 0.15, "failures_per_second": 0.0, "reporting_pods": 80.0}
    rising = [replace(row, requests_per_second=200.0 + tick, **calm) for tick, row in enumerate(rows()[:400])]
    own = read_log(subject(), rising)
    late = read_log(subject(), [replace(row, latency_seconds=1.0) for row in rows()[:400]])

    def learned(logs):
        model, ones = Adaptive(own.subject.timing), np.ones(len(logs), np.int64)
        model.set_rows([log.subject.objectives[0] for log in logs], np.full(len(logs), -1))
        for tick in range(399):
            table = np.array([log.table[tick] for log in logs])
            model.expect(gather_signals(table, ones * int(own.replicas[tick]), ones * own.prices[tick]), 32)
        return dict(model.save(0))

    np.testing.assert_equal(learned([own, late]), learned([own]))


@pytest.mark.slow
def test_weights_depend_on_no_other_app_nor_on_their_order_nor_on_the_process():
    smooth = sla(percentile=95, sigmoid={"midpoint": "500ms", "width": "100ms", "bestPerHour": 8, "worstPerHour": 0})
    narrow = subject().spec.model_copy(update={"max_replicas": 30})
    logs = [
        read_log(subject(key="shop/a", spec=narrow), rows()[:800]),
        read_log(subject(key="shop/b"), rows()[500:1500]),
        read_log(subject(key="shop/c", objectives=(smooth,)), rows()[1000:1700]),
    ]

    def checksums(chosen):
        return [encode(result.model.weights)[1] for result in train_pool(chosen, OPTIONS)]

    together = checksums(logs)
    assert checksums([logs[1], logs[0]]) == together[:2]
    alone = subprocess.run(
        [sys.executable, "-c", ELSEWHERE],
        input=pickle.dumps((logs[:1], OPTIONS)),
        env=os.environ | {"PYTHONHASHSEED": "1"},
        capture_output=True,
        check=True,
    )
    assert alone.stdout.decode().strip() == together[0]
