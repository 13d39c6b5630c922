"""The demo starts a cluster of its own, so these tests use no fixture."""

import json
import os
import re
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from apportion_loadgen.cluster.tools import cluster_tools
from support.api import Api
from support.command import apportion
from support.surface.released import assert_released_keys
from support.waiting import until

IPV4_LOOPBACK, IPV6_LOOPBACK = "0100007F", "00000000000000000000000001000000"


def processes_using(folder):
    """Every process of a cluster has its folder in its arguments or its environment. By name and id."""
    found = []
    for process in Path("/proc").glob("[0-9]*"):
        try:
            if os.fsencode(folder) in (process / "cmdline").read_bytes() + (process / "environ").read_bytes():
                found.append(((process / "comm").read_text().strip(), process.name))
        except OSError:
            continue
    return found


def listening_addresses(pid):
    """In the kernel's hexadecimal."""
    sockets = {link.resolve().name for link in Path(f"/proc/{pid}/fd").iterdir()}
    rows = [line.split() for name in ("tcp", "tcp6") for line in Path("/proc/net", name).read_text().splitlines()[1:]]
    return {row[1].split(":")[0] for row in rows if row[3] == "0A" and f"socket:[{row[9]}]" in sockets}


def test_the_demo_replays_traces_and_gives_a_reason_for_each_move(tmp_path):
    spike, wave, folder = tmp_path / "spike.csv", tmp_path / "wave.csv", tmp_path / "run"
    spike.write_text("time,rate\n" + "".join(f"{60 * n},{900 if 500 < n < 530 else 100}\n" for n in range(1000)))
    wave.write_text("".join(f"2024-05-01T{hour:02}:00:00Z,{0.01 * (1 + hour % 12)}\n" for hour in range(24)))
    folder.mkdir()
    options = ["--duration=40s", "--trace", spike, "--trace", wave, "--no-queue", "--json"]
    done = apportion("demo", *options, env={"TMPDIR": str(folder)})
    summary = json.loads(done.stdout)
    assert_released_keys("demo", summary)
    assert summary["requests"] > 1000
    assert summary["transitions"] > 0
    assert summary["scaleChanges"] == len(summary["moves"])
    assert any(move["app"] == "reports" and "worth more to shop/" in move["reason"] for move in summary["moves"])
    assert any(move["app"] == "checkout" and "Scaling up" in move["reason"] for move in summary["moves"])
    assert all(site["finished"] for site in summary["jobs"]["sites"].values())
    assert "Routed to " in done.stderr
    assert (processes_using(folder), list(folder.iterdir())) == ([], [])


@pytest.mark.slow
@pytest.mark.timeout(600)
def test_the_demos_queue_steps_aside_for_the_spike_and_catches_up(tmp_path):
    command = [sys.executable, "-m", "apportion", "demo", "--json"]
    done = subprocess.run(command, capture_output=True, text=True, env=os.environ | {"TMPDIR": str(tmp_path)})
    assert done.returncode == 0, done.stderr
    summary = json.loads(done.stdout)
    moves = "\n".join(move["reason"] for move in summary["moves"] if move["app"] == "orders")
    story = r"Scaling up from 0 .*Scaling down [^\n]*worth more to [^\n]*shop/checkout.*Scaling up [^\n]*a backlog of"
    assert re.match(story, moves, re.DOTALL), done.stderr
    queue = summary["queue"]
    assert queue["finished"] == queue["published"] > 0, done.stderr
    assert 10 < queue["longestWaitSeconds"] <= queue["deadlineSeconds"], done.stderr
    assert (processes_using(tmp_path), list(tmp_path.iterdir())) == ([], [])


@pytest.mark.slow
def test_the_demo_goes_on_without_its_queue_if_rabbitmq_cannot_be_installed(tmp_path):
    (tmp_path / "file").touch()
    env = {"APPORTION_TOOLS": str(cluster_tools(print)), "APPORTION_CACHE": str(tmp_path / "file" / "cache")}
    done = apportion("demo", "--duration=10s", "--json", env=env)
    summary = json.loads(done.stdout)
    assert (summary["queue"], summary["requests"] > 0) == (None, True)
    assert "goes on without its queue. Could not install" in done.stderr


@pytest.mark.slow
@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGKILL], ids=["ctrl-c", "killed"])
def test_the_demo_can_be_inspected_and_leaves_no_process_behind(tmp_path, ending):
    output, folder = tmp_path / "output", tmp_path / "run"
    folder.mkdir()
    with output.open("w") as sink:
        env = os.environ | {"TMPDIR": str(folder)}
        demo = subprocess.Popen([sys.executable, "-m", "apportion", "demo"], stdout=sink, stderr=sink, env=env)
    try:
        kubeconfig = until(lambda: re.search(r"KUBECONFIG=(\S+)", output.read_text()), context=output.read_text)[1]
        api = Api(kubeconfig)
        until(lambda: api.get("capacitypool/shared")["status"]["allocated"])
        until(lambda: api.get("mapp/orders", "shop")["status"]["lastScale"])
        running = dict(processes_using(folder))
        assert {"beam.smp", "epmd", "etcd", "prometheus", "python", "sleep"} <= running.keys()
        for name in ("beam.smp", "epmd"):
            assert listening_addresses(running[name]) - {IPV6_LOOPBACK} == {IPV4_LOOPBACK}
        demo.send_signal(ending)
        code = demo.wait(60)
    finally:
        demo.kill()
    if ending == signal.SIGINT:
        assert (code, processes_using(folder), list(folder.iterdir())) == (130, [], [])
        assert "Traceback" not in output.read_text()
    until(lambda: not processes_using(folder), 30, context=lambda: processes_using(folder))
