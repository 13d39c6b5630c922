"""The demo starts a cluster of its own, so these tests use no fixture."""

import json
import os
import re
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from support.api import Api
from support.command import apportion
from support.surface.released import assert_released_keys
from support.waiting import until


def processes_using(folder):
    """Every process of a cluster has its folder in its arguments or its environment."""
    found = []
    for process in Path("/proc").glob("[0-9]*"):
        try:
            if os.fsencode(folder) in (process / "cmdline").read_bytes() + (process / "environ").read_bytes():
                found.append((process / "comm").read_text().strip())
        except OSError:
            continue
    return found


def test_the_demo_replays_traces_and_gives_a_reason_for_each_move(tmp_path):
    spike, wave, folder = tmp_path / "spike.csv", tmp_path / "wave.csv", tmp_path / "run"
    spike.write_text("time,rate\n" + "".join(f"{60 * n},{900 if 500 < n < 530 else 100}\n" for n in range(1000)))
    wave.write_text("".join(f"2024-05-01T{hour:02}:00:00Z,{0.01 * (1 + hour % 12)}\n" for hour in range(24)))
    folder.mkdir()
    done = apportion("demo", "--duration=40s", "--trace", spike, "--trace", wave, "--json", env={"TMPDIR": str(folder)})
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
        until(lambda: {"cpu": "12"} in [pool["status"].get("allocated") for pool in api.items("capacitypool")])
        until(lambda: {"etcd", "prometheus", "python", "sleep"} <= set(processes_using(folder)))
        demo.send_signal(ending)
        code = demo.wait(60)
    finally:
        demo.kill()
    if ending == signal.SIGINT:
        assert (code, processes_using(folder), list(folder.iterdir())) == (130, [], [])
        assert "Traceback" not in output.read_text()
    until(lambda: not processes_using(folder), 30, context=lambda: processes_using(folder))
