"""Build the Dockerfile with buildah, and run the image's entry point as the chart would, on the local cluster.

It needs root, buildah and debootstrap, but neither a container engine nor a registry: the base image is a
minimal Debian, and the Python packages are downloaded beforehand.
"""

import json
import os
import shutil
import subprocess
import sys
from urllib.parse import urlsplit

import pytest
import requests

from apportion_loadgen.cluster.processes import Server
from support.cluster import ROOT, SYSTEM, Local
from support.team import Team
from support.waiting import until

pytestmark = pytest.mark.timeout(1800)


def run(*command):
    return subprocess.run(list(map(str, command)), check=True, stdout=subprocess.PIPE, text=True).stdout.strip()


def megabytes(folder):
    return int(run("du", "--summarize", "--apparent-size", "--block-size=1MB", folder).split()[0])


@pytest.fixture
def buildah(tmp_path):
    if os.geteuid() != 0 or not all(map(shutil.which, ("buildah", "debootstrap"))):
        pytest.fail("Run this as root, with buildah and debootstrap installed.", pytrace=False)
    yield ["buildah", "--storage-driver=vfs", f"--root={tmp_path / 'images'}", f"--runroot={tmp_path / 'run'}"]
    shutil.rmtree(tmp_path)


@pytest.fixture
def container(buildah, tmp_path):
    base, wheels = tmp_path / "base", tmp_path / "wheels"
    run("debootstrap", "--variant=minbase", "--include=python3,python3-venv,ca-certificates", "bookworm", base)
    shutil.rmtree(base / "var/cache/apt/archives")
    empty = run(*buildah, "from", "scratch")
    run(*buildah, "add", empty, base, "/")
    run(*buildah, "commit", "--quiet", "--rm", empty, "base")

    pinned = ("--constraint", ROOT / "constraints.txt")
    run(sys.executable, "-m", "pip", "download", "--quiet", *pinned, "--dest", wheels, ROOT, "hatchling")
    (tmp_path / "pip.conf").write_text("[global]\nno-index = true\nfind-links = /wheels\n")
    mounts = (f"--volume={wheels}:/wheels:ro", f"--volume={tmp_path / 'pip.conf'}:/etc/pip.conf:ro")
    run(
        *buildah, "bud", "--isolation=chroot", "--pull-never", "--build-arg=BASE_IMAGE=base", *mounts, "-t", "app", ROOT
    )
    name = run(*buildah, "from", "--pull-never", "app")
    root = run(*buildah, "mount", name)
    print(
        f"\nThe image holds {megabytes(root)} MB, of which {megabytes(f'{root}/opt/apportion')} MB on top of its base."
    )
    assert not run("find", f"{root}/opt/apportion", "-maxdepth", "4", "-name", "torch", "-o", "-name", "scipy")
    return name


def test_the_entry_point_logs_in_from_the_pod_and_scales(local, buildah, container, tmp_path):
    cluster = Local(local)
    cluster.install("replicas=0")
    (spec,) = cluster.get("-n", SYSTEM, "deploy/apportion")["spec"]["template"]["spec"]["containers"]
    image = json.loads(run(*buildah, "inspect", container))["OCIv1"]["config"]
    assert image["User"] == "65532:65532"

    account, store = tmp_path / "account", tmp_path / "store"
    account.mkdir()
    (account / "token").write_text(cluster.kubectl("-n", SYSTEM, "create", "token", "apportion").strip())
    shutil.copy(local.api.admin.ca_file, account / "ca.crt")
    store.mkdir()
    os.chown(store, 65532, 65532)
    address, api = "127.99.0.1", urlsplit(local.api.admin.server)
    env = {entry["name"]: entry.get("value", address) for entry in spec["env"]}
    env |= {"KUBERNETES_SERVICE_HOST": api.hostname, "KUBERNETES_SERVICE_PORT": api.port}
    options = [
        "--isolation=chroot",
        f"--volume={account}:/run/secrets/kubernetes.io/serviceaccount:ro",
        f"--volume={store}:/var/lib/apportion",
    ]
    arguments = [argument.replace("$(POD_IP)", address) for argument in spec["args"]]
    # `buildah run` ignores the entry point, so it is read from the image and spelled out.
    command = ["env", *(f"{name}={value}" for name, value in env.items()), *image["Entrypoint"], *arguments]
    operator = Server([*buildah, "run", *options, container, "--", *command], tmp_path / "operator.log")
    operator.start()
    try:
        operator.wait_until(lambda: requests.get(f"http://{address}:8080/readyz", timeout=5).ok)
        team = Team(cluster, "image")
        team.pool(4)
        team.batch_app("app", 1)
        until(lambda: team.ready("app") == 4, context=operator.log.read_text)
        assert (store / "apportion.db").stat().st_uid == 65532
    finally:
        operator.stop(grace_seconds=15)
