"""Series that are named and labelled as each broker's exporter does it.

Unless a test says otherwise, 20 messages arrive and 12 are finished each second, and 5 are in flight.
"""

import numpy as np

from apportion_testing.backfill import Series

STEP_SECONDS, STEPS = 15, 41
SECONDS = STEP_SECONDS * np.arange(STEPS, dtype=float)
PUBLISHED, COMPLETED, IN_FLIGHT = 20, 12, 5
BACKLOG = 100 + (PUBLISHED - COMPLETED) * SECONDS
SCRAPE = {"namespace": "brokers", "job": "broker", "instance": "10.0.0.1:9000", "pod": "broker-0"}
SECOND_POD = {"instance": "10.0.0.2:9000", "pod": "broker-1"}


def series(metric, values, labels, first=0, last=STEPS):
    """`values` has one for each step, or one for all."""
    whole = np.broadcast_to(np.asarray(values, float), STEPS)
    return Series(metric, SCRAPE | labels, first, whole[first:last].copy())


def during(found, first=0, last=STEPS):
    return [one._replace(first_step=first, values=one.values[first:last]) for one in found]


def without(found, *parts):
    return [one for one in found if not any(part in one.name for part in parts)]


def rabbitmq_gauges(name, prefix="rabbitmq_detailed_", backlog=BACKLOG, in_flight=IN_FLIGHT, **labels):
    own = {"vhost": "/", "queue": name} | labels
    counts = {"_ready": backlog, "_unacked": in_flight, "": backlog + in_flight}
    return [series(f"{prefix}queue_messages{end}", values, own) for end, values in counts.items()]


def rabbitmq_counters(name, prefix="rabbitmq_detailed_", published=PUBLISHED, acked=COMPLETED, auto=0, **labels):
    """With a `channel`, the counters of that channel. Without, those of the queue, which RabbitMQ 4 has."""
    vhost, whose = labels.pop("vhost", "/"), "channel" if "channel" in labels else "queue"
    own, found = {"queue": name} | labels, []
    if published is not None:
        metric = "queue_messages_published_total" if "channel" in labels else "queue_exchange_messages_published_total"
        vhosts = ("queue_vhost", "exchange_vhost") if "channel" in labels else ("vhost",)
        route = dict.fromkeys(vhosts, vhost) | {"exchange": "orders"}
        found.append(series(prefix + metric, published * SECONDS, own | route))
    if acked is not None:
        rates = {"messages_acked": acked, "messages_delivered_ack": acked, "messages_delivered": auto, "get": 0}
        for metric, rate in rates.items():
            found.append(series(f"{prefix}{whose}_{metric}_total", rate * SECONDS, own | {"vhost": vhost}))
    return found


def rabbitmq(name, prefix="rabbitmq_detailed_", backlog=BACKLOG, **labels):
    return [
        *rabbitmq_gauges(name, prefix, backlog, **labels),
        *rabbitmq_counters(name, prefix, **labels),
        *rabbitmq_counters(name, prefix, channel="<0.700.0>", **labels),
    ]


def kafka_partition(name, number, newest, committed, group="billing", oldest=0, **labels):
    own = {"topic": name, "partition": str(number)} | labels
    lag = np.where(np.equal(committed, -1), -1, newest - committed)
    return [
        series("kafka_topic_partition_current_offset", newest, own),
        series("kafka_topic_partition_oldest_offset", oldest, own),
        series("kafka_consumergroup_current_offset", committed, own | {"consumergroup": group}),
        series("kafka_consumergroup_lag", lag, own | {"consumergroup": group}),
    ]


def kafka(name, partitions=2, backlog=BACKLOG, group="billing", **labels):
    """Partition 0 has three quarters of everything, and partition 1 the rest. Any others have no series."""
    found = [series("kafka_topic_partitions", partitions, {"topic": name} | labels)]
    for number, share in enumerate((0.75, 0.25)):
        committed = 1e9 + share * COMPLETED * SECONDS
        found += kafka_partition(name, number, committed + share * backlog, committed, group, **labels)
    return found


def redis_server(up=1, loading=0, **labels):
    return [series("redis_up", up, labels), series("redis_loading_dump_file", loading, labels)]


def redis(name, backlog=BACKLOG, **labels):
    return [series("redis_key_size", backlog, {"db": "db0", "key": name} | labels)]


def redis_stream(name, backlog=BACKLOG, unread=True, counts=True, group="billing", **labels):
    own, read = {"db": "db0", "stream": name} | labels, 1000 + COMPLETED * SECONDS
    of_group = {
        "lag": backlog,
        "messages_pending": IN_FLIGHT,
        "entries_read": counts * read,
        "last_delivered_id": 1.7e12,
    }
    return [
        series("redis_stream_last_entry_id", 1.7e12 + unread, own),
        *(
            series(f"redis_stream_group_{metric}", values, own | {"group": group})
            for metric, values in of_group.items()
        ),
    ]


def celery(name, backlog=BACKLOG, sent=PUBLISHED, **labels):
    own = {"queue_name": name} | labels
    task, worker = own | {"name": "tasks.mail"}, {"hostname": "web-7d9f8b6c5d-x2x4z"}
    return [
        series("celery_queue_length", backlog, own),
        series("celery_task_sent_total", sent * SECONDS, task | {"hostname": "shop-0"}),
        series("celery_task_succeeded_total", (COMPLETED - 3) * SECONDS, task | worker),
        series("celery_task_retried_total", SECONDS, task | worker),
        series("celery_task_failed_total", 2 * SECONDS, task | worker | {"exception": "KeyError"}),
        series("celery_worker_tasks_active", IN_FLIGHT, labels | worker),
        series("celery_worker_tasks_active", 70, labels | {"hostname": "web-api-7d9f8b6c5d-x2x4z"}),
    ]


def sqs(name, backlog=BACKLOG, period=300, label="dimension_QueueName", level="average", **labels):
    own = {label: name, "region": "eu-west-1", "account_id": "1", "name": f"arn:aws:sqs:eu-west-1:1:{name}"} | labels
    metrics = {
        f"approximate_number_of_messages_visible_{level}": backlog,
        f"approximate_number_of_messages_not_visible_{level}": IN_FLIGHT,
        "approximate_age_of_oldest_message_maximum": 90,
        "number_of_messages_sent_sum": PUBLISHED * period,
        "number_of_messages_deleted_sum": COMPLETED * period,
    }
    return [series(f"aws_sqs_{metric}", values, own) for metric, values in metrics.items()]


def nats(name, backlog=BACKLOG, prefix="jetstream", group="billing", redelivered=0, other_subjects=0, **labels):
    own = {"account": "$G", "stream_name": name, "consumer_name": group, "is_consumer_leader": "true"} | labels
    metrics = {
        "num_pending": backlog,
        "num_ack_pending": IN_FLIGHT,
        "delivered_consumer_seq": 50 + (COMPLETED + redelivered) * SECONDS,
        "delivered_stream_seq": 9000 + (COMPLETED + other_subjects) * SECONDS,
    }
    return [series(f"{prefix}_consumer_{metric}", values, own) for metric, values in metrics.items()]
