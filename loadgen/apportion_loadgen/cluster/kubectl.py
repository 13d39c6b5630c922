"""kubectl and Helm, always with an explicit kubeconfig."""

import json
import os
import subprocess
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from apportion_models.errors import InputError


def output_of(command: Sequence[str | Path], *, stdin: str = "", env: Mapping[str, str] | None = None) -> str:
    done = subprocess.run(command, input=stdin, env=env, capture_output=True, text=True, timeout=300)
    if done.returncode:
        raise InputError(f"{Path(command[0]).name} failed: {done.stderr.strip() or done.stdout.strip()}")
    return done.stdout


@dataclass(frozen=True)
class Kubectl:
    tools: Path
    kubeconfig: Path
    folder: Path
    """For caches, which would otherwise pile up in the user's home."""

    def kubectl(self, *arguments: str | Path, stdin: str = "") -> str:
        flags = [f"--kubeconfig={self.kubeconfig}", f"--cache-dir={self.folder / 'kubectl'}"]
        return output_of([self.tools / "kubectl", *flags, *arguments], stdin=stdin)

    def apply(self, documents: Iterable[Mapping[str, Any]]) -> None:
        stream = "\n".join(map(json.dumps, documents))
        self.kubectl("apply", "--server-side", "--force-conflicts", "-f", "-", stdin=stream)

    def helm(self, *arguments: str | Path) -> str:
        homes = ("HELM_CACHE_HOME", "HELM_CONFIG_HOME", "HELM_DATA_HOME", "KUBECACHEDIR")
        env = os.environ | {name: str(self.folder / "helm") for name in homes}
        return output_of([self.tools / "helm", f"--kubeconfig={self.kubeconfig}", *arguments], env=env)
