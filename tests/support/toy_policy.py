"""The smallest policy: each replica is taken to serve a fixed load."""

import numpy as np

from apportion_models.curves.interface import Appraisal, CurvePolicy

REQUESTS_PER_REPLICA = 5


class FixedLoad(CurvePolicy):
    def appraise(self, signals, width):
        needed = np.maximum(signals.requests_per_second / REQUESTS_PER_REPLICA, 1)
        missing_share = np.maximum(1 - np.arange(width) / needed[:, None], 0)
        ranges = np.array([sla.range_per_hour for sla in self.slas])
        return Appraisal(
            values_per_hour=-ranges[:, None] * missing_share,
            knee_requests_per_second=np.full(len(needed), float(REQUESTS_PER_REPLICA)),
            replicas_do_not_help=np.zeros(len(needed), dtype=bool),
        )
