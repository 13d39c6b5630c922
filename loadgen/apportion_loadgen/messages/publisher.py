"""Publishes messages for the sample worker, and learns from its receipts what became of each."""

import json
import threading
import time
from collections.abc import Iterable
from dataclasses import dataclass, replace

import pika
from pika.adapters.thread_safe_connection import Channel

from apportion_models.errors import InputError

CONFIRM_TIMEOUT_SECONDS = 30


@dataclass(frozen=True)
class SentMessage:
    """Its times are seconds since the epoch."""

    published: float
    started: float | None = None
    finished: float | None = None
    receipts: int = 0
    """More than 1 if it was worked on again."""

    def wait_seconds(self, now: float) -> float:
        return (self.started or now) - self.published


class Publisher:
    """Declares a durable queue, and publishes to it. One thread may publish while others look at `messages`."""

    def __init__(self, url: str, queue: str) -> None:
        self._queue, self._messages = queue, list[SentMessage]()
        self._answered, self._confirmed, self._refused = threading.Condition(), 0, False
        self._connection = pika.Connection(pika.URLParameters(url))
        self._channel = self._connection.channel()
        self._channel.queue_declare(queue, durable=True)
        self._receipts = self._channel.queue_declare("", exclusive=True).method.queue
        self._channel.basic_consume(self._receipts, self._note_receipt, auto_ack=True)
        self._channel.confirm_delivery(self._note_confirm)

    @property
    def messages(self) -> list[SentMessage]:
        """In the order of publishing."""
        return list(self._messages)

    def publish(self, work_seconds: Iterable[float]) -> None:
        """One message for each amount of work. It returns once the broker has confirmed them all."""
        for seconds in work_seconds:
            now = time.time()
            properties = pika.BasicProperties(
                message_id=str(len(self._messages)),
                timestamp=int(now),  # RabbitMQ reports the age of a queue's first message only from this.
                reply_to=self._receipts,
                delivery_mode=pika.DeliveryMode.Persistent,
            )
            self._messages.append(SentMessage(now))
            self._channel.basic_publish("", self._queue, json.dumps({"workSeconds": seconds}), properties)
        with self._answered:
            answered = self._answered.wait_for(lambda: self._confirmed >= len(self._messages), CONFIRM_TIMEOUT_SECONDS)
        if self._refused or not answered:
            raise InputError(f"RabbitMQ did not confirm the messages for {self._queue}. Is its disk or memory full?")

    def close(self) -> None:
        self._connection.close()

    def _note_confirm(self, frame: "pika.frame.Method[pika.spec.Basic.Ack | pika.spec.Basic.Nack]") -> None:
        with self._answered:
            self._confirmed = max(self._confirmed, frame.method.delivery_tag)  # One queue confirms in order.
            self._refused |= isinstance(frame.method, pika.spec.Basic.Nack)
            self._answered.notify_all()

    def _note_receipt(self, _channel: Channel, _delivery: object, _properties: object, body: bytes) -> None:
        receipt = json.loads(body)
        known = self._messages[number := int(receipt["id"])]
        self._messages[number] = replace(
            known, started=receipt["started"], finished=receipt["finished"], receipts=known.receipts + 1
        )
