"""What the decider takes for granted about a model server's replicas. tests/stepped shows what follows on a cluster."""

from dataclasses import replace

import pytest

from apportion_models.domain.observation import startup_seconds
from apportion_models.domain.timing import Timing
from apportion_models.kinds.requests.kind import RequestKind
from apportion_models.scaling.decision import Share
from apportion_models.scaling.memory import AppMemory
from support.batching_servers import BatchingServer, gpu_pool
from support.specs import CURVE
from support.world import sla

TIMING = Timing(15, 60)


@pytest.fixture(scope="module")
def decision():
    chat = BatchingServer("a/chat", rate=1, replicas=2)
    gpu_pool(chat, gpus=1000, seed=0).run(1)
    return chat.last


@pytest.mark.parametrize(("change", "defended"), [({}, 4), ({"paid": ()}, 2), ({"kind": RequestKind()}, 2)])
def test_a_model_server_defends_the_replicas_that_a_neighbour_has_given_way_to(decision, change, defended):
    memory, waiting = AppMemory(TIMING), decision._replace(desired=4, granted=2, paid=(Share("a/internal", 2),))
    memory.remember(waiting._replace(**change), None, 0)
    assert memory.assess(decision.app, None, 15).baseline_replicas == defended


def test_a_model_server_whose_pods_show_no_start_up_time_is_taken_to_need_ten_minutes(decision):
    app = decision.app
    spec, workload = app.spec.model_copy(update={"startup_seconds": None}), replace(app.workload, startup_seconds=None)
    unmeasured = replace(app, spec=spec, workload=workload)
    assert startup_seconds(unmeasured, TIMING) == 600
    assert startup_seconds(replace(unmeasured, objectives=(sla(**CURVE),)), TIMING) == 60
