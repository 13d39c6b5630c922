"""A policy's input, written by hand."""

from dataclasses import fields

import numpy as np

from apportion_models.curves.interface import Signals


def reading(pods=10, latency_seconds=0.15, failed_share=0.0):
    """One app with 100 requests/s."""
    values = dict.fromkeys((field.name for field in fields(Signals)), 0.0) | {
        "usable": True,
        "complete": True,
        "partial_latency": False,
        "requests_per_second": 100.0,
        "latest_requests_per_second": 100.0,
        "failed_share": failed_share,
        "successes_per_pod": 100 * (1 - failed_share) / pods,
        "mean_latency_seconds": latency_seconds / 3,
        "latency_seconds": latency_seconds,
        "serving_pods": float(pods),
        "baseline_replicas": pods,
        "price_per_hour": 1.0,
    }
    return Signals(**{name: np.array([value]) for name, value in values.items()})
