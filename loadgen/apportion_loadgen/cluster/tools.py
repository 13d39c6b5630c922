"""The cluster's programs, installed from conda-forge into a cache folder on first use."""

import asyncio
import hashlib
import os
import platform
import shutil
from collections.abc import Callable, Sequence
from pathlib import Path

from apportion_models.errors import InputError

CLUSTER_PACKAGES = (
    "etcd==3.4.16",
    "kubernetes-client==1.34.3",
    "kubernetes-helm==4.2.0",
    "kubernetes-server==1.34.3",
    "prometheus==2.34.0",
)
CLUSTER_PROGRAMS = ("etcd", "kube-apiserver", "kube-controller-manager", "kube-scheduler", "kubectl", "prometheus")


def cache_dir() -> Path:
    if chosen := os.environ.get("APPORTION_CACHE"):
        return Path(chosen).absolute()
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "apportion"


def cluster_tools(say: Callable[[str], None]) -> Path:
    """The folder that holds the cluster's programs."""
    if platform.system() != "Linux":
        raise InputError(
            f"The local cluster runs only on Linux, and this is {platform.system()}. Use WSL 2, a Linux "
            "virtual machine or a Linux container, or install Apportion on a cluster as the README shows."
        )
    if chosen := os.environ.get("APPORTION_TOOLS"):
        if missing := [name for name in CLUSTER_PROGRAMS if not shutil.which(name, path=chosen)]:
            raise InputError(
                f"APPORTION_TOOLS is {chosen}, which lacks {', '.join(missing)}. Put them there, or unset it."
            )
        return Path(chosen).absolute()
    return install(CLUSTER_PACKAGES, say)


def install(packages: Sequence[str], say: Callable[[str], None], into: Path | None = None) -> Path:
    """Install pinned packages unless they are there, and return their `bin` folder. By default it is in the cache."""
    import fcntl  # Absent on Windows, where this module must still load in order to say so.

    cache = cache_dir()
    prefix = into or cache / f"tools-{hashlib.sha256(' '.join(packages).encode()).hexdigest()[:12]}"
    complete = prefix / ".complete"
    if complete.exists():
        return prefix / "bin"
    say(f"Installing {', '.join(packages)} from conda-forge into {cache}. This happens once.")
    try:
        cache.mkdir(parents=True, exist_ok=True)
        with (cache / ".lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not complete.exists():
                shutil.rmtree(prefix, ignore_errors=True)  # An interrupted install leaves a part.
                asyncio.run(_solve_and_install(packages, prefix, cache))
                complete.touch()
    except ImportError:
        raise
    except Exception as error:  # rattler's errors share no base class.
        raise InputError(
            f"Could not install the programs for {platform.machine()} into {cache}: {error}\n"
            "Check that conda-forge is reachable and that 1.5 GB are free (APPORTION_CACHE moves the cache), "
            f"or set APPORTION_TOOLS to a folder that holds {', '.join(CLUSTER_PROGRAMS)}."
        ) from error
    return prefix / "bin"


async def _solve_and_install(packages: Sequence[str], prefix: Path, cache: Path) -> None:
    import rattler

    records = await rattler.solve(
        ["conda-forge"],
        packages,
        gateway=rattler.Gateway(cache_dir=cache / "index"),
        virtual_packages=rattler.VirtualPackage.detect(),
    )
    await rattler.install(records, prefix, cache_dir=cache / "packages", show_progress=False)
