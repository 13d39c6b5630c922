import threading
import time

import numpy as np
import pytest

from apportion_loadgen.jobs.background import Background, read_background, synthetic_background
from apportion_loadgen.jobs.replay import replay
from apportion_loadgen.jobs.stream import read_stream, synthetic_stream
from apportion_models.errors import InputError
from apportion_testing.routing.cluster import JobCluster
from support.command import apportion


def written(tmp_path, text):
    (path := tmp_path / "table.csv").write_text(text)
    return path


def test_a_stream_has_its_rate_and_bursts_and_repeats_with_its_seed():
    first, again = (
        synthetic_stream(1e6, 0.02, np.array([10.0]), np.ones(1), np.random.default_rng(1)) for _ in range(2)
    )
    assert (first.times_seconds == again.times_seconds).all()
    assert len(first.classes) == pytest.approx(20_000, rel=0.05)
    crowded = first.times_seconds[3:] - first.times_seconds[:-3] < 5
    assert 0.2 < crowded.mean() < 0.3


def test_a_recording_is_read_back_as_it_was_written(tmp_path):
    background = synthetic_background(np.full((3, 4), 0.3), 86_400, 60, [0])
    with (path := tmp_path / "load.csv").open("w") as file:
        Background(60, background.sites, np.minimum(background.loads, 1)).write(file)
    read = read_background(path)
    assert (read.step_seconds, read.sites) == (60, background.sites)
    assert read.loads == pytest.approx(np.minimum(background.loads, 1), abs=1e-4)
    assert background.loads.mean() == pytest.approx(0.3, rel=0.05)


def test_gaps_hold_the_last_value_and_other_units_are_scaled(tmp_path):
    text = "Load\nSite;Time;CPU;Disk\na;2024-01-01 00:00;10,5;400\nb;2024-01-01 00:05;20;800\na;2024-01-01 00:10;;400\n"
    read = read_background(written(tmp_path, text))
    assert read.step_seconds == 300
    assert read.loads[:, :, 0].T.tolist() == [[0.105] * 3, [0.2] * 3]
    assert (read.loads[..., 2] == 1).all()


@pytest.mark.parametrize(
    ("reader", "text", "words"),
    [
        (read_background, "time,cpu\n0,1\n", "headings time, site, cpu"),
        (read_background, "time,site,cpu\n0,a,5\n60,a,-5\n", "line 3 has a negative cpu"),
        (read_background, "time,site,cpu\n0,a,5\n60,a,high\n", "line 3"),
        (read_background, "time,site,cpu\n0,a,5\n60,a,5,7\n", "line 3 has more cells"),
        (read_background, "time,site,cpu\n0,a,5\n0,a,7\n60,a,5\n", "two values"),
        (read_stream, "submit_seconds,duration_seconds\n", "no rows"),
        (read_stream, "submit_seconds,duration_seconds\n0,5\n3,\n", "line 3 has no positive"),
    ],
)
def test_a_bad_table_is_refused_with_its_line(tmp_path, reader, text, words):
    with pytest.raises(InputError, match=words):
        reader(written(tmp_path, text))


def test_training_and_scoring_take_different_halves_of_a_recording(tmp_path):
    rows = "".join(f"{10 * n},{50 if n < 200 else 90},{1 + n % 2}\n" for n in range(400))
    jobs = read_stream(written(tmp_path, f"submit_seconds,duration_seconds,cpus\n{rows}"))
    sites = Background(60, ["a"], np.repeat([0.2, 0.7], 50)[:, None, None] * np.ones(4))
    episodes = [JobCluster.draw(0, 2).episode(number, 3600, sites, jobs) for number in (0, 1)]
    assert [(*np.unique(e.background), *np.unique(e.stream.work_seconds)) for e in episodes] == [(0.2, 50), (0.7, 90)]


def test_a_replay_works_only_while_the_recording_shows_load(monkeypatch):
    done = []
    monkeypatch.setattr("os.fsync", lambda _: done.append(time.sleep(0.01)))
    for disk in (0, 1):
        replay(Background(0.5, ["a"], np.array([[[0.2, 0.5, disk, 0]]])), 0, 1, 2**22, threading.Event())
        assert bool(done) == bool(disk)


def test_the_command_names_the_sites_of_a_recording(tmp_path):
    path = written(tmp_path, "time,site,cpu\n0,east,5\n1,east,5\n")
    assert "It has: east" in apportion("replay", path, "--site=west", module="apportion_loadgen.jobs", code=2).stderr
