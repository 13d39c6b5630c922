"""A FastAPI app, whose histogram has three buckets and counts its own probes and scrapes."""

import io
import zipfile
from importlib.metadata import distribution
from pathlib import Path

import numpy as np
import pytest

from apportion_loadgen.traces.load import read_load
from apportion_loadgen.traces.trace import Trace
from apportion_loadgen.workloads import web_container, workload
from apportion_models.units import seconds_of
from support.history import versions_of
from support.team import OBJECTIVE, POD_MILLICORES

TIMING = {"interval": "2s", "window": "8s"}
WINDOW_TICKS = 4
# What the chart's image lacks of the stack. A ConfigMap brings them, so no registry or further image is needed.
PACKAGES = ("anyio", "fastapi", "h11", "opentelemetry-api", "prometheus-fastapi-instrumentator", "starlette", "uvicorn")
PEAK_SECONDS, PEAK_REQUESTS_PER_SECOND = 240, 80


def zipped_packages():
    """The installed files, unchanged."""
    files = [file for name in PACKAGES for file in distribution(name).files]
    files = [file for file in files if file.suffix != ".pyc" and ".." not in file.parts]
    with zipfile.ZipFile(buffer := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for folder in sorted({str(parent) for file in files for parent in file.parents[:-1]}):
            archive.mkdir(folder)  # Python finds a namespace package only by this entry.
        for file in files:
            archive.write(file.locate(), str(file))
    return buffer.getvalue()


def deploy(team, replicas):
    team.operator.install()
    team.pool(12, TIMING)
    container = web_container(startup_seconds=0)
    container["command"] = ["python", "-m", "uvicorn", "fastapi_app:app", "--host=$(POD_IP)", "--port=8080"]
    container["env"].append({"name": "PYTHONPATH", "value": "/app/:/app/packages.zip"})
    manifest = workload(team.name, "web", replicas, container, cpu=f"{POD_MILLICORES}m")
    source = (Path(__file__).parents[1] / "support" / "fastapi_app.py").read_bytes()
    team.mount(manifest, "/app", {"fastapi_app.py": source, "packages.zip": zipped_packages()})
    team.cluster.apply([manifest])
    team.until(lambda: team.ready("web") == replicas)
    metrics = {"histogram": "http_request_duration_seconds", "matchLabels": {"app": "web"}}
    team.manage("web", OBJECTIVE, metrics=metrics, maxReplicas=12)


def counts_in(history):
    return [found["spec"]["replicas"] for found in versions_of(history.complete(), "deploy", "web")]


def test_an_idle_app_comes_down_to_its_minimum_and_stays_there(team):
    with team.history("deploy") as history:
        deploy(team, 3)
        team.until(lambda: team.replicas("web") == 1)
        team.wait_for_transitions(4 * WINDOW_TICKS)
        counts = counts_in(history)
    assert counts == sorted(counts, reverse=True)
    assert all(row["requestsPerSecond"] > 0 for row in team.transitions())  # Its probes and scrapes.


def peak_shape(trace_file):
    """One rate for each second of the peak."""
    if trace_file:
        trace, _ = read_load(Path(trace_file), None).around_peak(points=PEAK_SECONDS, peak_at=0.5)
    else:
        trace = Trace(1, np.interp(np.arange(100), [0, 40, 60, 100], [0.1, 1, 1, 0.1]))
    return trace.squeezed_into(PEAK_SECONDS, PEAK_SECONDS).values


@pytest.mark.slow
@pytest.mark.timeout(900)
def test_it_goes_through_idle_a_peak_and_idle_again(team, request):
    # The sender would be restarted if it ended, so its trace goes on with no load.
    rates = [*peak_shape(request.config.getoption("--peak-trace")), *[0] * (3600 - PEAK_SECONDS)]
    trace = "time,rate\n" + "".join(f"{second},{rate}\n" for second, rate in enumerate(rates))
    deploy(team, 1)
    with team.history("deploy") as history:
        team.wait_for_transitions(12 * WINDOW_TICKS)
        assert set(counts_in(history)) == {1}

    options = (f"--rate={PEAK_REQUESTS_PER_SECOND}", "--trace=/files/peak.csv")
    team.traffic("web", *options, files={"peak.csv": trace.encode()})
    team.ticks(PEAK_SECONDS // 2)
    team.until(lambda: team.operator.metric("apportion_requests_per_second", app_name="web") < 3 * team.replicas("web"))
    team.until(lambda: team.replicas("web") == 1)
    with team.history("deploy") as history:
        team.wait_for_transitions(8 * WINDOW_TICKS)
        counts_at_the_end = counts_in(history)

    rows = team.transitions()
    print("\nseconds  requests/s  p95 in ms  replicas")
    for row in rows[::WINDOW_TICKS]:
        seconds = seconds_of(row["time"]) - seconds_of(rows[0]["time"])
        print(
            f"{seconds:7.0f} {row['requestsPerSecond']:11.1f} {1000 * row['latencySeconds']:10.0f} {row['replicas']:9}"
        )
    assert set(counts_at_the_end) == {1}
    # Each pod's probes and scrapes are two requests a second.
    loaded = [row for row in rows if row["requestsPerSecond"] > 3 * row["replicas"]]
    assert max(row["replicas"] for row in loaded) > PEAK_REQUESTS_PER_SECOND / 25
    # The first third is for learning what a pod can do. The rest is some 80 readings of 10,000 requests.
    settled = loaded[len(loaded) // 3 :]
    late = sum(row["latencySeconds"] > 0.5 for row in settled)
    print(f"Once settled, {late} of {len(settled)} readings missed the objective.")
    assert late <= 0.1 * len(settled)
