"""Score the record of a simulation."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from apportion_loadgen.simulator.scenario import SimulatedApp
from apportion_loadgen.simulator.scoring import Rent, Score, score
from apportion_loadgen.simulator.world import record
from apportion_loadgen.simulator.world.conditions import Conditions
from apportion_loadgen.simulator.world.tokens import columns
from apportion_models.arrays import Floats


def score_rows(apps: Sequence[SimulatedApp], conditions: Conditions, rows: Floats, rent: Rent | None = None) -> Score:
    """`rows` is [tick, app, column]."""
    owners = np.repeat(np.arange(len(apps)), [len(app.objectives) for app in apps])
    judged = [
        columns.JUDGED + place if app.workload.engine else record.JUDGED_LATENCY
        for app in apps
        for place in range(len(app.objectives))
    ]
    requested = rows[..., record.SERVED] + rows[..., record.FAILED]
    scored = score(
        slas=[sla for app in apps for sla in app.objectives],
        owners=owners,
        prices_per_hour=conditions.apps.price_per_hour,
        interval_seconds=conditions.interval_seconds,
        latency_seconds=rows[:, owners, judged],
        failed_share=rows[..., record.FAILED] / np.maximum(requested, 1e-12),
        pods=rows[..., record.PLACED],
        replicas=rows[..., record.REPLICAS],
        rent=rent,
    )
    return replace(scored, gpus=scored.pods * conditions.apps.millicores) if apps[0].workload.engine else scored
