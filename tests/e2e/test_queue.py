"""Real workers on a real RabbitMQ, which is read through its own metrics."""

import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager

import pika
import pytest

from apportion_loadgen.cluster.processes import Server
from apportion_loadgen.cluster.rabbitmq import rabbitmq
from apportion_loadgen.messages.publisher import Publisher
from apportion_loadgen.workloads import worker_container
from apportion_models.units import parse_duration
from support.history import pods_held, states, versions_of
from support.team import STEADY, condition_of
from support.waiting import until

pytestmark = [pytest.mark.slow, pytest.mark.local_only, pytest.mark.timeout(600)]

APPS = {"checkout", "orders"}
POOL_PODS = 8
DEADLINE_SECONDS = 60
MESSAGE_SECONDS = 0.5
WINDOW_SECONDS = parse_duration(STEADY["window"])


@pytest.fixture(scope="module")
def broker(cluster):
    with rabbitmq() as broker, cluster.scraping(broker.scrape_job()):
        broker.wait_until_ready()
        yield broker


class Orders:
    """A queue of the team's own, and the app `orders`, which works on it."""

    def __init__(self, team, broker, publisher):
        self._team, self._broker, self._publisher = team, broker, publisher

    def deploy(self, replicas=0, grace_seconds=30, **spec):
        team = self._team
        team.workload("orders", replicas, worker_container(self._broker.url, team.name), grace_seconds=grace_seconds)
        objective = {"objective": {"latency": f"{DEADLINE_SECONDS}s", "penaltyPerHour": 3}}
        metrics = {"queue": {"preset": "rabbitmq", "name": team.name}}
        team.manage("orders", objective, **{"minReplicas": 0, "metrics": metrics} | spec)
        self.until(lambda: team.condition("orders")["status"] == "True")

    def publish(self, count, seconds=MESSAGE_SECONDS):
        self._publisher.publish([seconds] * count)

    @contextmanager
    def arriving(self, per_second):
        """Messages are published during the block."""
        ended = threading.Event()

        def publish():
            while not ended.wait(1):
                self.publish(per_second)

        with ThreadPoolExecutor(1) as thread:
            publishing = thread.submit(publish)
            try:
                yield
            finally:
                ended.set()
            publishing.result()

    def unfinished(self):
        return sum(not message.receipts for message in self._publisher.messages)

    def caught_up(self):
        """Nothing that is unfinished is more than a few seconds old."""
        return all(message.receipts or message.published > time.time() - 3 for message in self._publisher.messages)

    def longest_wait_seconds(self):
        return max((message.wait_seconds(time.time()) for message in self._publisher.messages), default=0)

    def until(self, probe):
        return until(probe, 180, self._team.describe)

    def describe(self):
        events = [event for app in APPS for event in self._team.scalings(app)]
        moves = sorted(f"{e['lastTimestamp']} {e['involvedObject']['name']}: {e['message']}" for e in events)
        return "\n".join(
            [*moves, f"Unfinished: {self.unfinished()}. Longest wait: {self.longest_wait_seconds():.1f}s."]
        )

    def wait_until_at_rest(self):
        """Every message has been finished just once, so no worker was cut short, and the last worker has gone."""
        self.until(lambda: not self.unfinished())
        team = self._team
        self.until(lambda: not (team.replicas("orders") or team.items("pods", labelSelector="app=orders")))
        assert {message.receipts for message in self._publisher.messages} == {1}


@pytest.fixture
def orders(team, broker):
    with closing(Publisher(broker.url, team.name)) as publisher:
        yield (orders := Orders(team, broker, publisher))
        print(orders.describe())  # pytest shows it if the test fails.


def assert_never_overdrawn(history, pool_pods=POOL_PODS):
    assert max(pods_held(state, APPS) for _, state in states(history.complete())) <= pool_pods


def test_from_zero_a_burst_is_drained_within_its_deadline_and_the_workers_return_to_zero(team, orders):
    team.operator.install()
    team.pool(POOL_PODS, STEADY)
    orders.deploy()
    team.ticks(4)
    assert team.replicas("orders") == 0
    with team.history("pods", "deploy") as history:
        # With the time that they take to start, the first four workers are too few for this.
        orders.publish(round(4.5 * DEADLINE_SECONDS / MESSAGE_SECONDS))
        orders.wait_until_at_rest()
        assert_never_overdrawn(history)
    assert orders.longest_wait_seconds() <= DEADLINE_SECONDS


@pytest.mark.parametrize("killed", [False, True], ids=["undisturbed", "operator-killed"])
def test_the_workers_yield_to_a_spike_and_catch_up_and_no_message_is_lost(team, orders, killed):
    operator = team.operator
    operator.install()
    team.pool(POOL_PODS, STEADY)
    # Bounded at first: a model that has seen only a dozen requests may ask for enough pods to absorb the spike.
    team.web_app("checkout", 2, minReplicas=2, maxReplicas=2)
    team.traffic("checkout", "--rate=10")
    orders.deploy()
    with team.history("pods", "deploy") as history:
        # They need four workers, and the spike keeps more than four of checkout's pods busy.
        with orders.arriving(per_second=7):
            orders.until(lambda: team.ready("orders") >= 4 and orders.caught_up())
            team.traffic("checkout", "--rate=100", "--seed=2", name="spike")
            team.until(lambda: operator.metric("apportion_requests_per_second", app_name="checkout") > 30)
            team.patch("mapp/checkout", maxReplicas=20)
            orders.until(lambda: team.replicas("orders") < 4)
            if killed:
                operator.kill(operator.pods()[0])
            orders.until(lambda: team.ready("checkout") > 4 and orders.unfinished() > 80)
            team.kubectl("delete", "deploy/spike")
            orders.until(orders.caught_up)
        orders.wait_until_at_rest()
        assert_never_overdrawn(history)
    assert orders.longest_wait_seconds() <= DEADLINE_SECONDS
    assert any(f"worth more to {team.name}/checkout" in event["message"] for event in team.scalings("orders"))


def test_a_worker_that_is_removed_finishes_its_long_message_and_holds_its_room_until_then(team, orders):
    team.operator.install()
    team.pool(3, STEADY)
    team.batch_app("checkout", 1, worth=100, maxReplicas=1)
    orders.deploy(2, grace_seconds=300, minReplicas=2)
    # Beyond the ten windows for which a neighbour waits for a pod's room.
    orders.publish(2, seconds=18 * WINDOW_SECONDS)
    orders.until(lambda: team.operator.metric("apportion_queue_in_flight_messages", app_name="orders") == 2)
    with team.history("pods", "deploy", "mapp") as history:
        team.patch("mapp/orders", minReplicas=0)
        team.ticks(8)
        assert team.replicas("orders") == 2  # Nothing waits, but both are busy and the pool has room.
        team.patch("mapp/checkout", maxReplicas=2)
        orders.until(lambda: team.replicas("orders") == 1)
        removed = time.time()
        orders.until(lambda: team.ready("checkout") == 2)
        assert time.time() - removed > 10 * WINDOW_SECONDS
        orders.wait_until_at_rest()
        assert_never_overdrawn(history, 3)
        apps = versions_of(history.complete(), "mapp", "orders")
    assert not [app for app in apps if condition_of(app, "PodsHealthy").get("status") == "False"]


@pytest.mark.parametrize(("grace_seconds", "left"), [(60, 1), (0, 4)], ids=["asked-to-end", "killed"])
def test_the_sample_worker_finishes_what_it_holds_or_else_leaves_it_to_another(broker, tmp_path, grace_seconds, left):
    """The tests above could not see a lost message if this did not hold."""
    queue = tmp_path.name
    command = [sys.executable, "-m", "apportion_loadgen.messages.worker", queue, "--prefetch=3"]
    worker = Server(command, tmp_path / "worker.log", environment={"AMQP_URL": broker.url})
    with closing(Publisher(broker.url, queue)) as publisher, ExitStack() as stack:
        stack.callback(worker.stop)
        publisher.publish([0, 5, 0, 0, 0])
        worker.start()
        channel = stack.enter_context(pika.Connection(pika.URLParameters(broker.url))).channel()
        until(lambda: channel.queue_declare(queue, passive=True).method.message_count == 1)  # It holds three.
        worker.stop(grace_seconds)
        ended = time.time()
        worker.start()
        until(lambda: all(message.receipts == 1 for message in publisher.messages))
        assert sum(message.started > ended for message in publisher.messages) == left
