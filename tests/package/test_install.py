"""Install as users do, into fresh environments, and run from outside the checkout. It tests what is committed."""

import json
import subprocess
import sys
import venv

import pytest

from apportion_loadgen.cluster.tools import cluster_tools
from support.cluster import ROOT

pytestmark = pytest.mark.timeout(1200)


@pytest.fixture(scope="module")
def sources(tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    subprocess.run([sys.executable, "-m", "build", "--no-isolation", "-o", folder, ROOT], check=True)
    return {"wheel": next(folder.glob("*.whl")).as_uri(), "git": f"git+file://localhost{ROOT}"}


def installed(folder, requirement):
    venv.create(folder / "venv", with_pip=True)
    pip = [folder / "venv/bin/pip", "install", "--quiet", "--constraint", ROOT / "constraints.txt"]
    subprocess.run([*pip, requirement], check=True, cwd=folder)
    command = folder / "venv/bin/apportion"
    return lambda *arguments: subprocess.run([command, *arguments], cwd=folder, capture_output=True, text=True)


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_with_all_extras_the_demo_runs_and_the_chart_renders(tmp_path, sources, source):
    apportion = installed(tmp_path, f"apportion[all] @ {sources[source]}")
    done = apportion("demo", "--duration=30s", "--json")
    assert done.returncode == 0, done.stderr
    summary = json.loads(done.stdout)
    assert min(summary[key] for key in ("requests", "scaleChanges", "transitions")) > 0

    chart = apportion("chart").stdout.strip()
    assert chart.startswith(str(tmp_path))
    helm = [cluster_tools(print) / "helm", "--kubeconfig=/dev/null", "template", "--include-crds", chart]
    assert "managedapps.apportion.dev" in subprocess.check_output(helm, text=True)


def test_without_an_extra_the_command_names_it(tmp_path, sources):
    apportion = installed(tmp_path, f"apportion @ {sources['wheel']}")
    for command in ("demo", "simulate", "train"):
        done = apportion(command)
        assert (done.returncode, done.stderr.count("\n")) == (2, 1)
        assert f'".[{command}]"' in done.stderr
