import platform

import pytest
import typer

from apportion.main import app
from apportion_loadgen.cluster.kubeconfig import ClusterCredentials
from apportion_loadgen.cluster.processes import reserve_port
from apportion_loadgen.cluster.tools import cluster_tools
from apportion_models.errors import InputError
from support.command import apportion


@pytest.mark.parametrize("command", list(typer.main.get_command(app).commands))
def test_help_has_an_example(command):
    assert f"apportion {command}" in apportion(command, "--help").stdout.partition("Example: ")[2]


def test_help_loads_no_heavy_library():
    loaded = apportion("--help", env={"PYTHONPROFILEIMPORTTIME": "1"}).stderr
    assert " typer\n" in loaded
    assert not [name for name in ("numpy", "pydantic", "kubernetes", "yaml", "sqlalchemy") if f" {name}\n" in loaded]


@pytest.mark.parametrize(
    ("arguments", "named"),
    [
        (["run", "--listen=8080"], "--listen"),
        (["run", "--pool-selector=a=b=c"], "--pool-selector"),
        (["run", "--retention=week"], "--retention"),
        (["run", "--kubeconfig=missing.yaml"], "missing.yaml"),
        (["status", "--kubeconfig=README.md"], "README.md"),
        (["export", "--store=sqlite:///missing.db"], "missing.db"),
        (["export", "--store=missing.db"], "sqlite:///"),
        (["simulate", "missing.yaml"], "missing.yaml"),
        (["simulate", "README.md"], "README.md"),
        (["simulate", "--policy=best"], "hpa-tuned"),
        (["simulate", "--report=missing/report.html"], "--report"),
        (["train", "--store=sqlite:///missing.db"], "missing.db"),
        (["train", "--every=daily"], "--every"),
        (["models", "--json", "rollback", "web"], "after rollback"),
        (["models", "rollback"], "--pool"),
        (["models", "pin", "web"], "MODEL"),
        (["explain", "web", "--job=nightly"], "--job"),
        (["export", "--jobs", "--app=web"], "--jobs"),
        (["train", "--prometheus=http://127.0.0.1:1"], "--from-prometheus"),
        (["plan", "--node=big"], "--node"),
        (["check", "--offline"], "FILE"),
        (["check", "missing.yaml"], "missing.yaml"),
        (["train", "--trial-block=1"], "--trial-block"),
        (["demo", "--duration=3"], "--duration"),
        (["demo", "--duration=1s"], "--duration"),
        (["demo", "--trace=missing.csv"], "missing.csv"),
        (["demo", "--trace=README.md", "--json"], "README.md"),
    ],
)
def test_bad_input_exits_2_with_one_message_that_names_it(arguments, named):
    done = apportion(*arguments, code=2)
    assert done.stdout == ""
    assert done.stderr.count("\n") == 1
    assert named in done.stderr


def test_a_store_url_is_not_echoed():
    assert "hunter2" not in apportion("export", "--store=mysql://me:hunter2@127.0.0.1/db", code=2).stderr


def test_an_unreachable_api_server_is_named(tmp_path):
    (tmp_path / "ca").touch()
    server = f"http://127.0.0.1:{reserve_port()}"
    kubeconfig = ClusterCredentials(server, str(tmp_path / "ca"), "token").write(tmp_path / "kubeconfig")
    assert f"{server} cannot be reached" in apportion("status", f"--kubeconfig={kubeconfig}", code=2).stderr


def test_the_demo_says_what_to_do_on_another_operating_system(monkeypatch):
    monkeypatch.setattr(platform, "system", lambda: "Darwin")
    with pytest.raises(InputError, match=r"only on Linux.*virtual machine"):
        cluster_tools(print)


def test_the_demo_says_what_to_do_when_its_programs_cannot_be_installed(tmp_path):
    (tmp_path / "file").touch()
    env = {"APPORTION_CACHE": str(tmp_path / "file" / "cache"), "APPORTION_TOOLS": ""}
    assert "set APPORTION_TOOLS" in apportion("demo", code=2, env=env).stderr


def test_the_demo_shows_the_log_of_a_program_that_will_not_start(tmp_path):
    for name in ("etcd", "kube-apiserver", "kube-controller-manager", "kube-scheduler", "kubectl", "prometheus"):
        (tmp_path / name).write_text("#!/bin/sh\necho no room; exit 1\n")
        (tmp_path / name).chmod(0o755)
    message = apportion("demo", code=2, env={"APPORTION_TOOLS": str(tmp_path)}).stderr
    assert "etcd stopped" in message
    assert "no room" in message
