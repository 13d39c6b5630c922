"""A worker that takes messages from a queue in RabbitMQ, whose address is in $AMQP_URL.

A message names the seconds of work that it takes, which are spent asleep. The worker sends a receipt, and only then
acknowledges it, so the message of a worker that is killed goes to another. On SIGTERM it finishes those that it holds.
"""

import argparse
import json
import os
import signal
import sys
import time

import pika
from pika.adapters.thread_safe_connection import Channel

from apportion_loadgen.arguments import count


def work(channel: Channel, delivery: pika.spec.Basic.Deliver, properties: pika.BasicProperties, body: bytes) -> None:
    started = time.time()
    time.sleep(json.loads(body)["workSeconds"])
    if properties.reply_to:
        receipt = {"id": properties.message_id, "started": started, "finished": time.time()}
        channel.basic_publish("", properties.reply_to, json.dumps(receipt))
    assert delivery.delivery_tag is not None
    channel.basic_ack(delivery.delivery_tag)


def consume(url: str, queue: str, prefetch: int) -> bool:
    """Until SIGTERM, or until the connection is lost. Returns whether it was the former."""
    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])  # Before any thread starts, since they inherit it.
    connection = pika.Connection(pika.URLParameters(url))
    channel = connection.channel()
    channel.queue_declare(queue, durable=True)  # As the publisher does, so that either may start first.
    channel.basic_qos(prefetch_count=prefetch)
    channel.basic_consume(queue, work)
    while connection.is_open:
        if signal.sigtimedwait([signal.SIGTERM], 1):
            channel.close(timeout=None)  # It stops deliveries, and waits for the work on those already made.
            connection.close()
            return True
    return False


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m apportion_loadgen.messages.worker", description=__doc__)
    parser.add_argument("queue")
    parser.add_argument("--prefetch", type=count, default=1, help="messages held at once; it works on one at a time")
    options = parser.parse_args()
    if not (url := os.environ.get("AMQP_URL")):
        parser.error("Set AMQP_URL to the broker's address.")
    if not consume(url, options.queue, options.prefetch):
        sys.exit("The connection to the broker was lost.")


if __name__ == "__main__":
    main()
