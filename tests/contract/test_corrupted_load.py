"""A known load is corrupted in each way, alone and in pairs. A reading is right, or is held with its cause."""

import time
from collections import Counter
from itertools import combinations

import numpy as np
import pytest

from apportion_controller.prometheus.connection import PrometheusConnection
from apportion_controller.scaling.readings import MetricsReader
from apportion_models.domain.timing import timing_of
from apportion_models.kinds.requests.kind import RequestKind
from apportion_models.kinds.requests.signals import traffic_row
from apportion_models.scaling.data_quality import DataQualityWatch
from apportion_models.specs.pool import CapacityPoolSpec
from support import corrupted_load as world
from support.corrupted_load import FAULTS, PAST_STEPS, POD_FAULTS, SCRAPE_SECONDS, STEPS, CorruptedApp
from support.servers import query_server
from support.specs import POOL

TOLERANCE = 0.1


def wrong_readings(server, seed, most_faults):
    random, start = np.random.default_rng(seed), int(time.time()) - 3000
    cases = [
        (style, faults)
        for count in range(most_faults + 1)
        for faults in combinations(FAULTS, count)
        for style in ("fastapi", "opentelemetry")
        if style == "fastapi" or set(faults).isdisjoint(POD_FAULTS)
    ]
    apps = [CorruptedApp(f"app{number}", *case, random, start) for number, case in enumerate(cases)]
    pool = CapacityPoolSpec.model_validate(POOL | {"prometheus": {"url": server.url, "timeout": "120s"}})
    reader, timing = MetricsReader(PrometheusConnection()), timing_of(pool)
    watches, trusted, wrong, delivered = [DataQualityWatch(timing) for _ in apps], Counter(), [], -1
    for step in range(PAST_STEPS, STEPS):
        seconds = step * SCRAPE_SECONDS + random.uniform(0, 3)
        world.deliver(server.url, apps, start, delivered, delivered := seconds)
        server.flush()
        seen = reader.read(pool, [app.member(seconds) for app in apps], start + seconds)
        for app, found, watch in zip(apps, seen, watches, strict=True):
            quality = watch.assess(found, RequestKind(), start + seconds)
            row = traffic_row(found, quality, watch.recent_ready, timing, 0.0)
            trusted[app] += row.complete
            if flaw := flaw_of(app, row, quality.problem or quality.partial):
                wrong.append(f"{app.style} {app.faults} at step {step - PAST_STEPS}: {flaw}")
    # Holding everything would pass otherwise.
    readable = [app for app in apps if not any(FAULTS[fault] for fault in app.faults)]
    return wrong + [f"{app.faults} was often held" for app in readable if trusted[app] < 0.8 * (STEPS - PAST_STEPS)]


def flaw_of(app, row, hold):
    if hold and not any(words in hold.message for fault in app.faults for words in FAULTS[fault]):
        return f"held for another cause: {hold.message}"
    # A reading that is doubted may still make the app grow, so it must not be too high.
    if row.usable and max(row.requests_per_second / (1 + TOLERANCE), row.latest_requests_per_second / 1.25) > app.rate:
        return f"{row.requests_per_second:.0f}, lately {row.latest_requests_per_second:.0f}, for {app.rate:.0f}"
    shares = {
        "rate": row.requests_per_second / app.rate,
        "latency": row.mean_latency_seconds / world.MEAN_SECONDS,
        "successes": (1 - row.failed_share) / (1 - world.FAILED_SHARE),
    }
    if not hold and (any(abs(share - 1) > TOLERANCE for share in shares.values()) or row.failed_share == 0):
        return f"trusted at {shares}"
    return None


@pytest.mark.slow
def test_each_fault_alone(tmp_path):
    with query_server("prometheus-2.34", tmp_path) as server:
        assert wrong_readings(server, seed=0, most_faults=1) == []


@pytest.mark.slow
@pytest.mark.timeout(900)
@pytest.mark.parametrize(("kind", "seed"), [("prometheus-2.34", 1), ("prometheus-2.42", 2), ("victoriametrics", 3)])
def test_each_pair_of_faults(kind, seed, tmp_path):
    with query_server(kind, tmp_path) as server:
        assert wrong_readings(server, seed, most_faults=2) == []
