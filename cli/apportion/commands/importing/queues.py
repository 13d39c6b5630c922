"""KEDA's queue triggers as `metrics.queue`. Addresses and logins stay behind, since only an exporter is read."""

import re
from collections.abc import Callable
from typing import Any
from urllib.parse import unquote

from apportion.commands.importing.triggers import Trigger, Unconvertible
from apportion_models.kinds.promql import Matcher, one_of, selector

# Any other address gives no vhost, lest a part of a password with odd characters be taken for one.
_RABBITMQ_ADDRESS = re.compile(r"[a-z]+://(?:[^/?#@]*@)?[\w.-]+(?::\d+)?(?:/[\w.-]+)*/(?P<vhost>[\w.%-]+)")
_SQS_QUEUE = re.compile(r"(?:https?://[^/?#]+/(?:[\w-]+/)+)?(?P<name>[\w-]+(?:\.fifo)?)/?")


def _preset(preset: str, name: str, group: str = "", **labels: str) -> dict[str, Any]:
    queue = {"preset": preset, "name": name} | ({"group": group} if group else {})
    labels = {label: value for label, value in labels.items() if value}
    return {"queue": queue} | ({"matchLabels": labels} if labels else {})


def _rabbitmq(trigger: Trigger) -> dict[str, Any]:
    name, address = trigger.require("queueName"), _RABBITMQ_ADDRESS.fullmatch(trigger.settings.get("host", ""))
    vhost = trigger.get("vhostName") or (unquote(address["vhost"]) if address else "")
    if not trigger.is_on("useRegex"):
        return _preset("rabbitmq", name, vhost=vhost)
    # RabbitMQ looks for the expression anywhere in a name, and Prometheus matches the whole.
    labels = [Matcher("queue", f".*(?:{name}).*"), *([Matcher("vhost", vhost, "=")] if vhost else [])]

    def total(state: str) -> str:
        spellings = (selector(f"{start}_queue_messages_{state}", labels) for start in ("rabbitmq_detailed", "rabbitmq"))
        return f"sum(max by (vhost, queue) ({' or '.join(spellings)}))"

    return {"queue": {"backlog": total("ready"), "inFlight": total("unacked")}}


def _kafka(trigger: Trigger) -> dict[str, Any]:
    group = trigger.require("consumerGroup")
    # Without a topic, KEDA adds up all of the group's.
    given = trigger.require("topic") if "topicFromEnv" in trigger.settings else trigger.get("topic")
    topics = sorted({topic.strip() for topic in given.split(",")} - {""})
    if len(topics) == 1:
        return _preset("kafka", topics[0], group)
    labels = [Matcher("consumergroup", group, "="), *([one_of("topic", topics)] if topics else [])]
    lag = selector("kafka_consumergroup_lag", labels)
    return {"queue": {"backlog": f"sum(max by (topic, partition) (clamp_min({lag}, 0)))"}}


def _redis_database(trigger: Trigger) -> str:
    return f"db{trigger.number('databaseIndex')}" if trigger.get("databaseIndex") else ""


def _redis_list(trigger: Trigger) -> dict[str, Any]:
    return _preset("redis", trigger.require("listName"), db=_redis_database(trigger))


def _redis_stream(trigger: Trigger) -> dict[str, Any]:
    return _preset("redis", trigger.require("stream"), trigger.require("consumerGroup"), db=_redis_database(trigger))


def _sqs(trigger: Trigger) -> dict[str, Any]:
    if not (queue := _SQS_QUEUE.fullmatch(trigger.require("queueURL"))):
        raise Unconvertible("its queueURL does not end in the name of a queue")
    return _preset("sqs", queue["name"])


def _nats(trigger: Trigger) -> dict[str, Any]:
    return _preset("nats", trigger.require("stream"), trigger.require("consumer"))


QUEUE_TRIGGERS: dict[str, Callable[[Trigger], dict[str, Any]]] = {
    "rabbitmq": _rabbitmq,
    **dict.fromkeys(("kafka", "apache-kafka"), _kafka),
    **dict.fromkeys(("redis", "redis-cluster", "redis-sentinel"), _redis_list),
    **dict.fromkeys(("redis-streams", "redis-cluster-streams", "redis-sentinel-streams"), _redis_stream),
    "aws-sqs-queue": _sqs,
    "nats-jetstream": _nats,
}
