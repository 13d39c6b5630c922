"""The page on queue workers, followed with a real RabbitMQ. KEDA is only its CRD, and scales nothing."""

import re
import shlex
from contextlib import closing

import pytest

from apportion_loadgen.cluster.local import local_cluster
from apportion_loadgen.cluster.rabbitmq import rabbitmq
from apportion_loadgen.messages.publisher import Publisher
from support.cluster import Local, install_crds
from support.custom_kinds import install_scaled_objects
from support.installed import InstalledOperator
from support.manual import Shell, blocks_of
from support.team import STEADY, Team
from support.waiting import until

pytestmark = [pytest.mark.slow, pytest.mark.timeout(900)]

PAGE = "queues.md"
COVERS = blocks_of(PAGE)
MESSAGE_SECONDS = 0.5
SAMPLE = "If you have no workers to try it on"


@pytest.fixture
def shell(tmp_path):
    with local_cluster() as local:
        yield Shell(tmp_path, local)


@pytest.fixture
def broker(shell):
    with rabbitmq() as broker, shell.local.prometheus.scraping(broker.scrape_job()):
        yield broker


def test_workers_go_from_keda_to_active_and_into_the_report(shell, broker):
    cluster = Local(shell.local)
    install_crds(cluster)
    install_scaled_objects(cluster)
    shop = Team(cluster, InstalledOperator(cluster), "shop")
    shop.operator.install()
    shop.pool(None, STEADY, "shared", capacity={"cpu": "20"}, pricePerHour={"cpu": 0.04})
    broker.wait_until_ready()
    shell.run(PAGE, SAMPLE, {"amqp://USER:PASSWORD@rabbitmq.messaging:5672": shlex.quote(broker.url)})
    with closing(Publisher(broker.url, "orders")) as publisher:
        cluster.kubectl("apply", "-f", "-", stdin=shell.text(PAGE, "Convert the ScaledObject", "yaml"))
        shell.run(PAGE, "Before you start")
        shell.run(PAGE, "Convert the ScaledObject")
        shell.script("cat orders.yaml")
        shadow = "Check it, and watch it in Shadow mode"
        until(lambda: shell.run(PAGE, shadow, code=None).returncode == 0, pause_seconds=3)

        shell.run(PAGE, shadow, number=1)
        shop.wait_for_reason("orders", "Shadow")
        publisher.publish([MESSAGE_SECONDS] * 300)
        shop.until(lambda: shop.status("orders")["recommendedReplicas"] > 1)
        shop.ticks(5, "shared")
        shell.run(PAGE, shadow, number=2)
        assert shop.replicas("orders") == 1

        shell.run(PAGE, "Hand the workers over")
        shop.until(lambda: shop.replicas("orders") > 1)
        until(lambda: all(message.receipts for message in publisher.messages), 240, shop.describe)
        shop.until(lambda: shop.replicas("orders") == 0)
    assert "ScaledUp" in shell.run(PAGE, "Hand the workers over", number=1).stdout
    report = shell.run(PAGE, "Read last hour's report", operator_pod=shop.operator.pods()[0]).stdout
    assert re.search(r"^shop/orders +\d", report, re.MULTILINE), report

    shell.run(PAGE, SAMPLE, number=1)
    shop.until(lambda: shop.replicas("orders") > 0)

    shell.run(PAGE, "Take the workers back")
    shop.wait_for_reason("orders", "Shadow")
    assert shell.ran == COVERS
