"""Publishes one burst of messages for the sample worker, to the RabbitMQ whose address is in $AMQP_URL."""

import argparse
import os
from contextlib import closing

from apportion_loadgen.arguments import count, duration
from apportion_loadgen.messages.publisher import Publisher


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m apportion_loadgen.messages.burst", description=__doc__)
    parser.add_argument("queue")
    parser.add_argument("--messages", type=count, required=True, help="how many to publish")
    parser.add_argument("--work", type=duration, required=True, help="how long a worker takes for each, such as 500ms")
    options = parser.parse_args()
    if not (url := os.environ.get("AMQP_URL")):
        parser.error("Set AMQP_URL to the broker's address.")
    with closing(Publisher(url, options.queue)) as publisher:
        publisher.publish([options.work] * options.messages)


if __name__ == "__main__":
    main()
