"""A Celery app. As a program, it sends tasks: QUEUE TASK COUNT."""

import os
import sys
import time
from pathlib import Path

from celery import Celery

app = Celery("celery_tasks", broker=os.environ["BROKER_URL"])
app.conf.update(task_send_sent_event=os.environ.get("SENT_EVENTS") != "0", worker_send_task_events=True)


@app.task(name="succeed")
def succeed():
    pass


@app.task(name="fail")
def fail():
    raise KeyError


@app.task(name="wait")
def wait():
    while not Path(os.environ["RELEASE_FILE"]).exists():
        time.sleep(0.1)


if __name__ == "__main__":
    queue, task, count = sys.argv[1:]
    for _ in range(int(count)):
        app.send_task(task, queue=queue)
