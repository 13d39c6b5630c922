"""The operator's loops for a week of virtual time, while apps, pods and Jobs come and go."""

import gc
import logging
import math
import sys
import tempfile
from contextlib import closing
from pathlib import Path

import numpy as np

from apportion_controller.store.log import Store
from apportion_loadgen.workloads import Json, sample_job
from support.operator_process import resident_mib
from support.virtual_cluster import INTERVAL_SECONDS, POOL, new_cluster

APPS = 6
RETENTION_SECONDS = 24 * 3600
# As often as the operator prunes the store and lists the cluster again.
STEP_TICKS = 20
CURVE = {"percentile": 95, "objective": {"latency": "500ms", "penaltyPerHour": 5}}


def run_week(days: int) -> Json:
    logging.disable(logging.WARNING)  # Every event would be printed.
    random, by_day = np.random.default_rng(0), []
    with tempfile.TemporaryDirectory() as folder, closing(Store(f"sqlite:///{folder}/log.db", create=True)) as store:
        cluster = new_cluster(store, 40)
        cluster.start_operator()
        steps_per_day = 86_400 // (INTERVAL_SECONDS * STEP_TICKS)
        for step in range(days * steps_per_day):
            if step % 12 == 0 and len(cluster.traffic) == APPS:
                cluster.remove_app(next(iter(cluster.traffic)))
            if len(cluster.traffic) < APPS:
                cluster.add_app(f"app-{step}", 2, CURVE, rate=20)
            for traffic in cluster.traffic.values():
                traffic.rate = (35 + 25 * math.sin(2 * math.pi * step / steps_per_day)) * random.lognormal(0, 0.2)
                traffic.fault = [] if random.random() < 0.02 else None
            for number in range(3):
                cluster.put(sample_job("shop", f"job-{step}-{number}", POOL, f"class-{step // 12}", 1, cpu="1"))
            cluster.run(STEP_TICKS)
            store.prune(before=cluster.now - RETENTION_SECONDS)
            for table in cluster.services.cache.tables:
                table.relist(cluster)
            if (step + 1) % steps_per_day == 0:
                gc.collect()
                rows, oldest = 0, cluster.now
                for log in (store, store.jobs):
                    for row in log.read():
                        rows, oldest = rows + 1, min(oldest, row.time)
                by_day.append(
                    {
                        "residentMiB": resident_mib("self"),
                        "objects": len(gc.get_objects()),
                        "rows": rows,
                        "oldestRowHours": round((cluster.now - oldest) / 3600, 2),
                        "storeMiB": round(sum(path.stat().st_size for path in Path(folder).iterdir()) / 2**20, 1),
                    }
                )
                print(by_day[-1], file=sys.stderr, flush=True)
    return {"retentionHours": RETENTION_SECONDS / 3600, "writes": dict(cluster.writes), "days": by_day}
