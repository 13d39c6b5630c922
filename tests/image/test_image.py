"""Build the Dockerfile with buildah, and run each image's entry point as the chart would, on the local cluster.

It needs root, buildah and debootstrap, but neither a container engine nor a registry: the base image is a
minimal Debian, and the Python packages are downloaded beforehand.
"""

import json
import os
import shutil
import subprocess
import sys
from contextlib import closing
from pathlib import Path
from urllib.parse import urlsplit

import pytest
import requests

from apportion_controller.store.log import Store
from apportion_loadgen.cluster.processes import Server
from support import learning
from support.cluster import ROOT, SYSTEM, Local, restricted_namespace
from support.installed import PERSISTENT, InstalledOperator
from support.team import Team
from support.waiting import until

pytestmark = pytest.mark.timeout(1800)
ADDRESS = "127.99.0.1"


def run(*command):
    return subprocess.run(list(map(str, command)), check=True, stdout=subprocess.PIPE, text=True).stdout.strip()


def megabytes(folder):
    return int(run("du", "--summarize", "--apparent-size", "--block-size=1MB", folder).split()[0])


@pytest.fixture(scope="module")
def buildah(tmp_path_factory):
    if os.geteuid() != 0 or not all(map(shutil.which, ("buildah", "debootstrap"))):
        pytest.fail("Run this as root, with buildah and debootstrap installed.", pytrace=False)
    folder = tmp_path_factory.mktemp("buildah")
    yield ["buildah", "--storage-driver=vfs", f"--root={folder / 'images'}", f"--runroot={folder / 'run'}"]
    shutil.rmtree(folder)


@pytest.fixture(scope="module")
def build(buildah, tmp_path_factory):
    """Builds a stage, and gives a container of it and the names of its Python packages."""
    folder = tmp_path_factory.mktemp("build")
    base, wheels = folder / "base", folder / "wheels"
    run("debootstrap", "--variant=minbase", "--include=python3,python3-venv,ca-certificates", "bookworm", base)
    shutil.rmtree(base / "var/cache/apt/archives")
    empty = run(*buildah, "from", "scratch")
    run(*buildah, "add", empty, base, "/")
    run(*buildah, "commit", "--quiet", "--rm", empty, "base")

    pinned = ("--constraint", ROOT / "constraints.txt")
    wanted = (f"{ROOT}[train]", "hatchling", "pika")
    run(sys.executable, "-m", "pip", "download", "--quiet", *pinned, "--dest", wheels, *wanted)
    (folder / "pip.conf").write_text("[global]\nno-index = true\nfind-links = /wheels\n")
    options = ["--isolation=chroot", "--pull-never", "--build-arg=BASE_IMAGE=base", "--tag=app"]
    options += [f"--volume={wheels}:/wheels:ro", f"--volume={folder / 'pip.conf'}:/etc/pip.conf:ro"]

    def build(*target):
        run(*buildah, "bud", *options, *target, ROOT)
        name = run(*buildah, "from", "--pull-never", "app")
        root = Path(run(*buildah, "mount", name))
        print(f"\nThe image holds {megabytes(root)} MB, of which {megabytes(root / 'opt/apportion')} MB over its base.")
        return name, {path.name for path in root.glob("opt/apportion/lib/*/site-packages/*")}

    yield build
    shutil.rmtree(folder)


def pod_command(cluster, local, buildah, container, place, folder):
    """Runs the chart's container at this place in the pod. `folder` gets its token, and `folder/store` its volume."""
    spec = cluster.api.get("deploy/apportion", SYSTEM)["spec"]["template"]["spec"]["containers"][place]
    image = json.loads(run(*buildah, "inspect", container))["OCIv1"]["config"]
    assert image["User"] == "65532:65532"
    account, store = folder / "account", folder / "store"
    account.mkdir()
    (account / "token").write_text(cluster.kubectl("-n", SYSTEM, "create", "token", "apportion").strip())
    shutil.copy(local.api.admin.ca_file, account / "ca.crt")
    store.mkdir(exist_ok=True)
    for path in (store, *store.iterdir()):
        os.chown(path, 65532, 65532)
    api = urlsplit(local.api.admin.server)
    env = {entry["name"]: entry.get("value", ADDRESS) for entry in spec["env"]}
    env |= {"KUBERNETES_SERVICE_HOST": api.hostname, "KUBERNETES_SERVICE_PORT": api.port}
    options = [
        "--isolation=chroot",
        f"--volume={account}:/run/secrets/kubernetes.io/serviceaccount:ro",
        f"--volume={store}:/var/lib/apportion",
    ]
    arguments = [argument.replace("$(POD_IP)", ADDRESS) for argument in spec["args"]]
    # `buildah run` ignores the entry point, so it is read from the image and spelled out.
    command = ["env", *(f"{name}={value}" for name, value in env.items()), *image["Entrypoint"], *arguments]
    return [*buildah, "run", *options, container, "--", *command]


def test_the_operators_entry_point_logs_in_from_the_pod_and_scales(local, buildah, build, tmp_path):
    container, packages = build()
    assert {"numpy", "pika"} <= packages
    assert not packages & {"torch", "scipy"}
    cluster = Local(local)
    InstalledOperator(cluster).install(PERSISTENT, "replicas=0")
    operator = Server(pod_command(cluster, local, buildah, container, 0, tmp_path), tmp_path / "operator.log")
    operator.start()
    try:
        operator.wait_until(lambda: requests.get(f"http://{ADDRESS}:8080/readyz", timeout=5).ok)
        team = Team(cluster, InstalledOperator(cluster), "image")
        team.pool(4)
        team.batch_app("app", 1)
        until(lambda: team.ready("app") == 4, context=operator.log.read_text)
        assert (tmp_path / "store" / "apportion.db").stat().st_uid == 65532
    finally:
        operator.stop(grace_seconds=15)


def test_the_trainers_entry_point_trains_on_schedule(local, buildah, build, tmp_path):
    container, packages = build("--target=trainer")
    assert "nvidia" not in packages
    cluster = Local(local)
    InstalledOperator(cluster).install(
        PERSISTENT, "replicas=0", "trainer.enabled=true", "trainer.every=5s", "trainer.minHistory=5h"
    )
    cluster.apply([restricted_namespace("shop"), *learning.resources()])
    (tmp_path / "store").mkdir()
    with closing(Store(f"sqlite:///{tmp_path}/store/apportion.db", create=True)) as store:
        store.append(learning.rows())
    trainer = Server(pod_command(cluster, local, buildah, container, 1, tmp_path), tmp_path / "trainer.log")
    trainer.start()
    try:
        models = until(lambda: cluster.api.items("scalingmodel", "shop"), context=trainer.log.read_text)
        assert models[0]["spec"]["promotedAt"]
    finally:
        trainer.stop(grace_seconds=15)
