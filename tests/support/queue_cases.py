"""What each queue preset must read from an exporter's series, in good times and bad. One server holds them all."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pytest

from apportion_models.specs.pool import Tenant
from apportion_testing.backfill import write
from support import queue_sources as source
from support.queue_sources import (
    BACKLOG,
    COMPLETED,
    IN_FLIGHT,
    PUBLISHED,
    SECOND_POD,
    SECONDS,
    STEP_SECONDS,
    STEPS,
    during,
    series,
    without,
)
from support.real.past import past_start
from support.real.readings import Window, app_on

START = past_start()
AGE_SECONDS, WINDOW_SECONDS = 4, 60
END = START + SECONDS[-1] + AGE_SECONDS
LAST = BACKLOG[-1]
RATES = {"published_per_second": PUBLISHED, "completions_per_second": COMPLETED}
NO_RATES = dict.fromkeys(RATES)
USUAL = RATES | {"backlog": LAST, "in_flight": IN_FLIGHT, "wait_seconds": None, "partitions": None}
CONFINED = Tenant.model_validate({"namespaceSelector": {}, "allowRawQueries": False})


class Case(NamedTuple):
    metrics: dict
    series: list
    expected: dict | tuple
    """Fields of the reading, of which `doubt` is a part of its message. Or a reason, and a part of its message."""
    marked: bool
    """Whether series that end are marked as stale, as scraped ones are and pushed ones are not."""
    confined: bool


CASES: dict[str, Case] = {}


def case(title, queue, make, expected, *, marked=True, confined=False, **metrics):
    """`make` takes the queue's name. Each case has its own, and its own job, so that cases do not mix."""
    name = f'queue {len(CASES)} "\\.*'
    found = [one._replace(labels={**one.labels, "job": f"{one.labels['job']}-{len(CASES)}"}) for one in make(name)]
    assert title not in CASES
    named = {"name": name} if "preset" in queue else {}
    CASES[title] = Case({"queue": queue | named, **metrics}, found, expected, marked, confined)


RABBITMQ, KAFKA, LIST, CELERY, SQS, NATS = (
    {"preset": name} for name in ("rabbitmq", "kafka", "redis", "celery", "sqs", "nats")
)
STREAM = LIST | {"group": "billing"}
READINGS = {
    "rabbitmq": (RABBITMQ, source.rabbitmq, USUAL),
    "kafka": (
        KAFKA,
        source.kafka,
        USUAL | {"in_flight": None, "partitions": 2, "worst_partition_backlog": 0.75 * LAST},
    ),
    "redis list": (LIST, source.redis, USUAL | NO_RATES | {"in_flight": None}),
    "redis stream": (STREAM, source.redis_stream, USUAL),
    "celery": (CELERY, source.celery, USUAL),
    "sqs": (SQS, source.sqs, USUAL | {"wait_seconds": 90, "delay_seconds": 300 + AGE_SECONDS}),
    "nats": (NATS, source.nats, USUAL),
}


def _cases_of_every_preset(preset, queue, make, reading):
    def add(title, *arguments, **options):
        case(f"{preset}: {title}", queue, *arguments, **options)

    def two_namespaces(name):
        return make(name, namespace="shop") + make(name, backlog=9 * BACKLOG, namespace="shop-eu", **SECOND_POD)

    def replicas(name):
        return [one for replica in "ab" for one in make(name, prometheus_replica=replica)]

    add(
        "it is read without its neighbour",
        lambda name: make(name) + make(f"{name}.dead", backlog=7),
        {"delay_seconds": AGE_SECONDS} | reading,
    )
    add("two replicas of Prometheus do not double it", replicas, reading)
    add("one name in two namespaces is ambiguous", two_namespaces, ("AmbiguousData", "namespace"))
    add("matchLabels picks one of them", two_namespaces, reading, matchLabels={"namespace": "shop"})
    add("namespaceLabel picks the app's", two_namespaces, reading, namespaceLabel="namespace")
    add("a confined tenant reads its own", two_namespaces, reading, confined=True)
    add("a confined tenant does not read the broker's namespace", make, ("NoData", '"shop"'), confined=True)
    add("series that ended hold the app", lambda name: during(make(name), last=-1), ("NoData", "No series"))
    add("series that went silent hold it", lambda name: during(make(name), last=-6), ("StaleData", ""), marked=False)
    add(
        "whenEmpty does not excuse silence",
        lambda name: during(make(name, backlog=0), last=-6),
        ("StaleData", ""),
        marked=False,
        whenEmpty="Idle",
    )
    add(
        "a silent copy is passed over",
        lambda name: make(name) + during(make(name, backlog=9 * BACKLOG, **SECOND_POD), last=-9),
        reading,
        marked=False,
    )
    if preset != "rabbitmq":  # Its exporters are the broker's nodes, whose counters add up.
        add("two exporters do not double it", lambda name: make(name) + make(name, **SECOND_POD), reading)
    if preset != "sqs":  # Account and region name a queue in full.
        add(
            "two brokers that differ only in their address are ambiguous",
            lambda name: make(name) + make(name, backlog=0, **SECOND_POD),
            ("AmbiguousData", "differ in instance, pod"),
        )


for _preset, _entry in READINGS.items():
    _cases_of_every_preset(_preset, *_entry)

for _title, _metrics, _expected in [
    ("no series hold the app", {}, ("NoData", "/metrics/detailed")),
    ("whenEmpty makes no series an empty queue", {"whenEmpty": "Idle"}, {"backlog": 0, "in_flight": None}),
    ("so does a livenessQuery above 0", {"livenessQuery": "vector(1)"}, {"backlog": 0}),
    ("but not one at 0", {"livenessQuery": "vector(0)"}, ("NoData", "")),
]:
    case(_title, RABBITMQ, lambda _: [], _expected, **_metrics)


def _vhosts(name):
    return source.rabbitmq(name) + source.rabbitmq_gauges(name, vhost="b") + _counters(name, published=99, vhost="b")


def _head(name, timestamps, backlog=BACKLOG):
    head = series("rabbitmq_detailed_queue_head_message_timestamp", timestamps, {"vhost": "/", "queue": name})
    return [*source.rabbitmq(name, backlog=backlog), head]


def _channel(name, number, first=0, last=STEPS, published=None, acked=None):
    found = during(_counters(name, published=published, acked=acked, channel=f"<0.{number}.0>"), first, last)
    return [one._replace(values=one.values - one.values[0]) for one in found]


_gauges, _counters = source.rabbitmq_gauges, source.rabbitmq_counters
case("rabbitmq: /metrics/per-object", RABBITMQ, lambda name: source.rabbitmq(name, "rabbitmq_"), USUAL)
case(
    "rabbitmq: both endpoints", RABBITMQ, lambda name: source.rabbitmq(name, "rabbitmq_") + source.rabbitmq(name), USUAL
)
case("rabbitmq: gauges alone give no rates", RABBITMQ, _gauges, USUAL | NO_RATES)
case("rabbitmq: two vhosts are ambiguous", RABBITMQ, _vhosts, ("AmbiguousData", "differ in vhost."))
case("rabbitmq: a vhost also picks the publishers", RABBITMQ, _vhosts, USUAL, matchLabels={"vhost": "/"})
for _whose, _labels in (("queue", {}), ("channel", {"channel": "<0.1.0>"})):
    case(
        f"rabbitmq: a vhost finds the {_whose}'s count of publishing",
        RABBITMQ,
        lambda name, labels=_labels: _gauges(name) + _counters(name, published=77, **labels),
        {"published_per_second": 77},
        matchLabels={"vhost": "/"},
    )
case(
    "rabbitmq: nodes add up",
    RABBITMQ,
    lambda name: [
        *_gauges(name),
        *_counters(name, published=5, acked=10),
        *_counters(name, published=15, acked=2, **SECOND_POD),
    ],
    USUAL,
)
case(
    "rabbitmq: messages that need no acknowledgement",
    RABBITMQ,
    lambda name: _gauges(name) + _counters(name, acked=0, auto=COMPLETED),
    USUAL,
)
case(
    "rabbitmq: a worker's channel ends and another's begins",
    RABBITMQ,
    lambda name: [
        *_gauges(name),
        *_channel(name, 1, published=PUBLISHED, acked=6),
        *_channel(name, 2, last=-2, acked=6),
        *_channel(name, 3, first=STEPS - 3, acked=6),
    ],
    USUAL | {"completions_per_second": pytest.approx(COMPLETED, rel=0.13)},
)
case(
    "rabbitmq: publishers that no scrape sees",
    RABBITMQ,
    lambda name: _gauges(name) + _channel(name, 1, acked=COMPLETED) + _channel(name, 2, published=1),
    USUAL,
)
case("rabbitmq: the head's age", RABBITMQ, lambda name: _head(name, START + SECONDS - 42), {"wait_seconds": 42})
case("rabbitmq: a head in milliseconds", RABBITMQ, lambda name: _head(name, 1000 * START), {"wait_seconds": None})
case("rabbitmq: a head that a worker holds", RABBITMQ, lambda name: _head(name, START, 0), {"wait_seconds": 0})
case("rabbitmq: a negative count", RABBITMQ, lambda name: _gauges(name, backlog=-9), ("InvalidData", "negative"))
case(
    "rabbitmq: a query of the user's replaces a figure",
    RABBITMQ | {"arrivalsPerSecond": "vector(3)", "maxConsumers": 4},
    source.rabbitmq,
    USUAL | {"published_per_second": 3, "partitions": 4},
)


def _groups(name):
    return source.kafka(name) + without(source.kafka(name, backlog=BACKLOG + 4, group="audit"), "kafka_topic")


def _third(newest, committed, oldest=0):
    return lambda name: source.kafka(name, 3) + source.kafka_partition(name, 2, newest, committed, oldest=oldest)


_KAFKA = READINGS["kafka"][2] | {"partitions": 3}
case(
    "kafka: two groups are ambiguous", KAFKA, _groups, ("AmbiguousData", "consumergroup. Pick one with spec.metrics.q")
)
case("kafka: group picks one", KAFKA | {"group": "billing"}, _groups, READINGS["kafka"][2])
case("kafka: so does matchLabels", KAFKA, _groups, READINGS["kafka"][2], matchLabels={"consumergroup": "billing"})
case("kafka: a partition is missing", KAFKA, lambda name: source.kafka(name, 3), _KAFKA | {"doubt": "missing"})
case("kafka: an empty partition without a commit", KAFKA, _third(70, -1, oldest=70), _KAFKA)
case("kafka: messages without a commit", KAFKA, _third(70, -1), _KAFKA | {"backlog": LAST + 1, "doubt": "no offset"})
case("kafka: a commit ahead of the newest offset", KAFKA, _third(70, 71), _KAFKA)
case("kafka: the first commit is no work done", KAFKA, _third(5e6, np.where(SECONDS < 580, -1, 5e6)), _KAFKA)
case(
    "kafka: an offset that was moved back is no work done",
    KAFKA,
    _third(5e6, np.where(SECONDS < 580, 5e6, 5e6 - 9)),
    _KAFKA | {"backlog": LAST + 9},
)
case("kafka: maxConsumers is lower", KAFKA | {"maxConsumers": 1}, source.kafka, {"partitions": 1})
case(
    "kafka: the same topic in another cluster, without the group",
    KAFKA,
    lambda name: source.kafka(name) + without(source.kafka(name, 64, 9 * BACKLOG, **SECOND_POD), "consumergroup"),
    READINGS["kafka"][2],
)
case(
    "kafka: an exporter that has just started gives no rates",
    KAFKA,
    lambda name: during(source.kafka(name), last=-3) + during(source.kafka(name, **SECOND_POD), first=STEPS - 2),
    READINGS["kafka"][2] | NO_RATES,
)


def _emptied(**server):
    return lambda name: during(source.redis(name), last=9) + source.redis_server(**server)


_DOWN = ("NoData", "cannot reach its broker")
case("redis list: an emptied key vanishes", LIST, _emptied(), {"backlog": 0}, matchLabels={"db": "db0"})
case("redis list: its server is down", LIST, _emptied(up=0), _DOWN)
case("redis list: whenEmpty does not excuse that", LIST, _emptied(up=0), _DOWN, whenEmpty="Idle")
case("redis list: its server is loading", LIST, _emptied(loading=1), ("NoData", ""))
case("redis list: only another server is up", LIST, _emptied(**SECOND_POD), ("NoData", ""))
case("redis list: a key that was never seen", LIST, lambda _: source.redis_server(), ("NoData", "--check-single-keys"))
case(
    "redis list: its exporter went silent",
    LIST,
    lambda name: during(source.redis(name), last=9) + during(source.redis_server(), last=-6),
    ("NoData", ""),
    marked=False,
)
case(
    "redis list: another team's list is not read while ours is empty",
    LIST,
    lambda name: _emptied()(name) + source.redis(name, namespace="shop-eu", **SECOND_POD),
    ("AmbiguousData", "namespace"),
)
case("redis stream: all is read", STREAM, lambda name: source.redis_stream(name, 0, unread=False), {"backlog": 0})
case(
    "redis stream: a lag that Redis does not know",
    STREAM,
    lambda name: source.redis_stream(name, 0, counts=False),
    NO_RATES | {"backlog": 1, "doubt": "does not know how many"},
)
case("celery: without the events of sending", CELERY, lambda name: source.celery(name, sent=0), USUAL | NO_RATES)
case("sqs: a period of a minute", SQS | {"period": "1m"}, lambda name: source.sqs(name, period=60), RATES)
case(
    "sqs: labels in snake case, and the maximum",
    SQS,
    lambda name: source.sqs(name, label="dimension_queue_name", level="maximum"),
    READINGS["sqs"][2],
)
case("sqs: CloudWatch has no data", SQS, lambda name: source.sqs(name, np.nan), ("NoData", ""))
case(
    "sqs: two regions are ambiguous",
    SQS,
    lambda name: source.sqs(name) + source.sqs(name, region="us-east-1"),
    ("AmbiguousData", "region"),
)
case("nats: the Helm chart's prefix", NATS, lambda name: source.nats(name, prefix="nats"), USUAL)
case("nats: redeliveries are no progress", NATS, lambda name: source.nats(name, redelivered=500), USUAL)
case("nats: other subjects are no load", NATS, lambda name: source.nats(name, other_subjects=500), USUAL)
case(
    "nats: followers are left out",
    NATS,
    lambda name: source.nats(name) + source.nats(name, 0, is_consumer_leader="false", **SECOND_POD),
    USUAL,
)
case("nats: no leader", NATS, lambda name: source.nats(name, 0, is_consumer_leader="false"), ("NoData", "leader"))
case(
    "nats: two consumers are ambiguous",
    NATS,
    lambda name: source.nats(name) + source.nats(name, group="audit"),
    ("AmbiguousData", "consumer_name"),
)

case(
    "queries: the backlog is enough",
    {"backlog": "sum(jobs_waiting)"},
    lambda _: [series("jobs_waiting", 4, {"shard": shard}) for shard in "ab"],
    NO_RATES | {"backlog": 8, "in_flight": None, "partitions": None, "delay_seconds": AGE_SECONDS},
)
case(
    "queries: all of them",
    {
        "backlog": "vector(9)",
        "inFlight": "vector(0)",
        "arrivalsPerSecond": "vector(2)",
        "completionsPerSecond": "no_such_metric",
        "maxConsumers": 32,
    },
    lambda _: [],
    {"backlog": 9, "in_flight": 0, "published_per_second": 2, "completions_per_second": None, "partitions": 32},
)
case("queries: several series", {"backlog": "jobs_waiting"}, lambda _: [], ("AmbiguousData", "shard"))
case("queries: no series", {"backlog": "no_such_metric"}, lambda _: [], ("NoData", "livenessQuery"))
case("queries: a negative backlog", {"backlog": "vector(-1)"}, lambda _: [], ("InvalidData", ""))
case(
    "queries: series that went silent",
    {"backlog": 'max by (job) (jobs_stuck{kind="a"})'},
    lambda _: [series("jobs_stuck", 0, {"kind": "a"}, last=-10)],
    ("StaleData", "jobs_stuck"),
    marked=False,
)


def fill(url):
    for marked in (True, False):
        found = [one for entry in CASES.values() if entry.marked == marked for one in entry.series]
        write(url, found, START, STEP_SECONDS, ended=marked)


def member_of(title):
    found = app_on(CASES[title].metrics)
    return replace(found, app=replace(found.app, tenant=CONFINED)) if CASES[title].confined else found


def assert_reads(url, title):
    (app,) = Window(url, END, WINDOW_SECONDS).read(member_of(title))
    if isinstance(expected := CASES[title].expected, tuple):
        assert app.reading is None
        assert app.problem.reason == expected[0]
        assert expected[1] in app.problem.message
        return
    assert app.reading, app.problem
    figures = {name: value for name, value in expected.items() if name != "doubt"}
    assert {name: getattr(app.reading, name) for name in figures} == {
        name: pytest.approx(value) if isinstance(value, float | int) else value for name, value in figures.items()
    }
    assert expected["doubt"] in app.reading.doubt.message if "doubt" in expected else app.reading.doubt is None
