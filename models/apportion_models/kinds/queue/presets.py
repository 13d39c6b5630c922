"""How each broker's exporter shows a queue."""

from collections.abc import Callable
from dataclasses import dataclass

from apportion_models.kinds.promql import Matcher
from apportion_models.kinds.queue.queries import Figure, Figures, QueueSelection, either, sample_age
from apportion_models.specs.queue import Queue

# An emptied Redis list has no series, and is known to exist for this long after it had one.
LIST_MEMORY = "1d"


@dataclass(frozen=True)
class QueuePreset:
    figures: Callable[[QueueSelection], Figures]
    backlog_metrics: tuple[str, ...]
    """The names that the backlog's metric may have, the usual one first."""
    name_labels: tuple[str, ...]
    """Likewise for the label that names the queue."""
    scope_labels: tuple[str, ...]
    """Series that differ in one of these are of different queues."""
    needs: str
    """A sentence on what the exporter needs in order to report a queue."""
    group_label: str | None = None
    uncounted: str = ""
    """A sentence on why the broker could not count a part of the backlog."""
    reports_past_period: bool = False


def _rabbitmq(queue: QueueSelection) -> Figures:
    def spellings(metric: str, vhost: str = "vhost") -> list[str]:
        prefixes = ("rabbitmq_detailed_", "rabbitmq_")
        return [queue.series(prefix + metric, queue.named("queue"), renamed={"vhost": vhost}) for prefix in prefixes]

    def rate(per_queue: str, per_channel: str, channel_vhost: str = "vhost") -> str:
        # Each node counts for its own channels, so nodes add up, while copies of one node's series do not. The counters
        # of queues come first, where the broker has them, since those of a channel end with it.
        counters = (*spellings(per_queue), *spellings(per_channel, channel_vhost))
        return either(*(f"sum(max by (instance, channel, exchange) ({queue.rate(one)}))" for one in counters))

    acked = rate("queue_messages_acked_total", "channel_messages_acked_total")
    # Without acknowledgements, a message is done with once it is delivered.
    delivered = rate("queue_messages_delivered_total", "channel_messages_delivered_total")
    fetched = rate("queue_get_total", "channel_get_total")
    return queue.gauge(*spellings("queue_messages_ready")) | {
        Figure.IN_FLIGHT: either(*spellings("queue_messages_unacked")),
        Figure.WAIT: either(*(f"timestamp({one}) - ({one} > 0)" for one in spellings("queue_head_message_timestamp"))),
        Figure.GROWTH: either(*map(queue.slope, spellings("queue_messages"))),
        Figure.PUBLISHED: rate(
            "queue_exchange_messages_published_total", "queue_messages_published_total", "queue_vhost"
        ),
        Figure.COMPLETED: f"{acked} + ({delivered} or vector(0)) + ({fetched} or vector(0))",
    }


def _kafka(queue: QueueSelection) -> Figures:
    def over_partitions(operator: str, vector: str) -> str:
        return f"{operator} without (partition) ({vector})"

    topic, group = queue.named("topic"), queue.of_group("consumergroup")
    lag, committed = (queue.series(f"kafka_consumergroup_{end}", topic, *group) for end in ("lag", "current_offset"))
    newest, oldest = (
        queue.series(f"kafka_topic_partition_{end}_offset", topic, lacks=["consumergroup"])
        for end in ("current", "oldest")
    )
    # The lag is -1 where nothing is committed. It is also below 0 where a commit came after the newest offset was read,
    # so only the committed offset tells the two apart.
    never_committed = f"({committed} < 0) unless ignoring (consumergroup) ({newest} == {oldest})"
    return {
        Figure.BACKLOG: over_partitions("sum", f"clamp_min({lag}, 0)"),
        Figure.SAMPLE_AGE: over_partitions("min", sample_age(lag)),
        Figure.LOWEST: over_partitions("sum", f"clamp_min(min_over_time({lag}[{queue.window}]), 0)"),
        Figure.HIGHEST: over_partitions("sum", f"clamp_min(max_over_time({lag}[{queue.window}]), 0)"),
        Figure.WORST_PARTITION: over_partitions("max", f"clamp_min({lag}, 0)"),
        Figure.PARTITIONS: queue.series("kafka_topic_partitions", topic, lacks=["consumergroup", "partition"]),
        Figure.PARTITIONS_SEEN: over_partitions("count", f"{sample_age(lag)} <= {queue.window_seconds:g}"),
        Figure.UNCOUNTED: over_partitions("count", never_committed),
        Figure.PUBLISHED: over_partitions("sum", f"{queue.slope(newest, least=0)} >= 0"),
        Figure.COMPLETED: over_partitions("sum", f"{queue.slope(committed, least=0)} >= 0"),
    }


def _redis_list(queue: QueueSelection) -> Figures:
    size = queue.series("redis_key_size", queue.named("key"))
    up, loading = (queue.series(name, lacks=["db", "key"]) for name in ("redis_up", "redis_loading_dump_file"))
    answers = f"({up} unless {loading} == 1) and {sample_age(up)} <= {queue.window_seconds:g}"
    # A key that was never seen may be misspelt, or not among those that the exporter checks.
    known = f"0 * last_over_time({size}[{LIST_MEMORY}])"
    return queue.gauge(size) | {Figure.BROKER_UP: f"{known} + ignoring (db, key) group_left () ({answers})"}


def _redis_stream(queue: QueueSelection) -> Figures:
    def of_group(metric: str) -> str:
        return queue.series(f"redis_stream_group_{metric}", queue.named("stream"), *queue.of_group("group"))

    lag, pending = of_group("lag"), of_group("messages_pending")
    newest = queue.series("redis_stream_last_entry_id", queue.named("stream"), lacks=["group"])
    # The exporter gives 0 for a lag or a position that Redis does not know, as before Redis 7 or after a deletion.
    behind = f"{of_group('last_delivered_id')} < ignoring (group) {newest}"
    read = f"({queue.slope(of_group('entries_read'), least=1)} >= 0)"
    return queue.gauge(lag) | {
        Figure.IN_FLIGHT: pending,
        Figure.UNCOUNTED: f"({lag} == 0 and ignoring (group) {behind}) + 1",
        Figure.GROWTH: f"{queue.slope(lag)} + {queue.slope(pending)}",
        Figure.COMPLETED: f"clamp_min({read} - {queue.slope(pending)}, 0)",
    }


def _celery(queue: QueueSelection) -> Figures:
    def of_queue(metric: str) -> str:
        return queue.series(f"celery_{metric}", queue.named("queue_name"))

    def total(vector: str) -> str:
        return f"sum without (name, hostname, exception) ({vector})"

    def rate(*events: str) -> str:
        rates = (
            f'label_replace({queue.rate(of_queue(f"task_{event}_total"))}, "event", "{event}", "", "")'
            for event in events
        )
        # Only the event of sending names a task's queue. Without it, every task is counted for the default queue.
        return f"sum without (event) ({total(either(*rates))}) and {total(of_queue('task_sent_total'))} > 0"

    # This gauge names no queue, but a worker's host is its pod.
    active = queue.series("celery_worker_tasks_active", Matcher("hostname", queue.pods_regex), lacks=["queue_name"])
    return queue.gauge(of_queue("queue_length")) | {
        Figure.IN_FLIGHT: total(active),
        Figure.GROWTH: queue.slope(of_queue("queue_length")),
        Figure.PUBLISHED: rate("sent"),
        Figure.COMPLETED: rate("succeeded", "failed", "retried"),  # A retry is sent again, as a new message.
    }


def _sqs(queue: QueueSelection) -> Figures:
    def spellings(metric: str, *statistics: str) -> list[str]:
        labels = PRESETS["sqs"].name_labels
        return [queue.series(f"aws_sqs_{metric}_{end}", queue.named(label)) for end in statistics for label in labels]

    def value(metric: str, *statistics: str) -> str:
        """NaN, which stands for no data in CloudWatch, fails the comparison."""
        return either(*(f"{series} >= 0" for series in spellings(metric, *statistics)))

    visible, levels = "approximate_number_of_messages_visible", ("maximum", "average")
    return {
        Figure.BACKLOG: value(visible, *levels),
        Figure.SAMPLE_AGE: either(*map(sample_age, spellings(visible, *levels))),
        Figure.IN_FLIGHT: value("approximate_number_of_messages_not_visible", *levels),
        Figure.WAIT: value("approximate_age_of_oldest_message", *levels),
        Figure.PUBLISHED: f"{value('number_of_messages_sent', 'sum')} / {queue.period_seconds:g}",
        Figure.COMPLETED: f"{value('number_of_messages_deleted', 'sum')} / {queue.period_seconds:g}",
    }


def _nats(queue: QueueSelection) -> Figures:
    def of_consumer(metric: str) -> str:
        # NATS' Helm chart changes the prefix. Only the consumer's leader knows what is pending.
        name = Matcher("__name__", f"jetstream_consumer_{metric}|nats_consumer_{metric}")
        leader = Matcher("is_consumer_leader", "true", "=")
        return queue.series("", name, queue.named("stream_name"), *queue.of_group("consumer_name"), leader)

    pending, unacknowledged = of_consumer("num_pending"), of_consumer("num_ack_pending")
    # The consumer's sequence also counts redeliveries, and the stream's also counts subjects that are not the
    # consumer's. The lower is nearer to the first deliveries.
    own, stream = (queue.slope(of_consumer(f"delivered_{whose}_seq")) for whose in ("consumer", "stream"))
    delivered = f"({either(f'{own} <= {stream}', stream)} >= 0)"
    return queue.gauge(pending) | {
        Figure.IN_FLIGHT: unacknowledged,
        Figure.GROWTH: f"{queue.slope(pending)} + {queue.slope(unacknowledged)}",
        Figure.COMPLETED: f"clamp_min({delivered} - {queue.slope(unacknowledged)}, 0)",
    }


PRESETS = {
    "rabbitmq": QueuePreset(
        _rabbitmq,
        ("rabbitmq_detailed_queue_messages_ready", "rabbitmq_queue_messages_ready"),
        ("queue",),
        ("vhost",),
        needs="Prometheus must scrape RabbitMQ's /metrics/detailed or /metrics/per-object.",
    ),
    "kafka": QueuePreset(
        _kafka,
        ("kafka_consumergroup_lag",),
        ("topic",),
        ("consumergroup",),
        needs="kafka_exporter reports a group only once it has committed an offset for the topic.",
        group_label="consumergroup",
        uncounted="The group has committed no offset for a partition that holds messages, so its lag is not known.",
    ),
    "redis": QueuePreset(
        _redis_list,
        ("redis_key_size",),
        ("key",),
        ("db",),
        needs="redis_exporter needs --check-single-keys, and may report a list only once it has held a message.",
    ),
    "celery": QueuePreset(
        _celery,
        ("celery_queue_length",),
        ("queue_name",),
        (),
        needs="celery-exporter needs --queues to report a queue of which it has seen no worker.",
    ),
    "sqs": QueuePreset(
        _sqs,
        tuple(f"aws_sqs_approximate_number_of_messages_visible_{end}" for end in ("average", "maximum")),
        ("dimension_QueueName", "dimension_queue_name"),
        ("account_id", "region"),
        needs="YACE must export ApproximateNumberOfMessagesVisible, without addCloudwatchTimestamp.",
        reports_past_period=True,
    ),
    "nats": QueuePreset(
        _nats,
        ("jetstream_consumer_num_pending", "nats_consumer_num_pending"),
        ("stream_name",),
        ("account", "domain", "consumer_name"),
        needs="prometheus-nats-exporter needs -jsz=all, and the consumer must be durable and have a leader.",
        group_label="consumer_name",
    ),
}
REDIS_STREAM = QueuePreset(
    _redis_stream,
    ("redis_stream_group_lag",),
    ("stream",),
    ("db",),
    needs="redis_exporter needs --check-single-streams or --check-streams, and a version that reports a group's lag.",
    group_label="group",
    uncounted="The stream has unread entries, but Redis does not know how many, as after entries were deleted.",
)


def queue_preset(queue: Queue) -> QueuePreset:
    assert queue.preset is not None
    return REDIS_STREAM if queue.preset == "redis" and queue.group else PRESETS[queue.preset]
