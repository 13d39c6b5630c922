"""Real work for a queue in RabbitMQ: a publisher, and a worker."""
