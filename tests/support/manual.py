"""The code blocks of the README and the docs, and a shell that runs them as a reader would.

Every `sh` and `yaml` block must be run. A file in tests/manual names the blocks that it runs as `COVERS`, and ends
by asserting `shell.ran == COVERS`. test_manual.py must run all that no other file names.
"""

import json
import os
import re
import runpy
import shlex
import subprocess
import sys
from pathlib import Path

import yaml

from apportion_loadgen.cluster.containers import ENVIRONMENT_FILE, container_folder
from apportion_loadgen.cluster.pods import pod_folder
from support.cluster import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
# Lines that need what the local cluster lacks: a container engine, a package index, or a kubelet's API.
NOT_RUN = re.compile(r"^(docker |pip install |kubectl .* port-forward ).*", re.MULTILINE)
TRANSCRIPT = "transcript.txt"
_EXEC = re.compile(r"kubectl -n (\S+) exec deploy/apportion(?: -c (\S+))? -- ([^>#\n]*)")


def _blocks():
    found = {}
    for page in PAGES:
        heading = ""
        for match in re.finditer(r"^#+ (.*?)$|^```(\w*)\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL):
            heading = match[1] or heading
            if match[2] in ("sh", "yaml"):
                found.setdefault((page.name, heading, match[2]), []).append(match[3])
    return found


# By page, heading and language.
BLOCKS = _blocks()


def blocks_of(*pages):
    """As `Shell.ran` names them."""
    return {(*key, number) for key, texts in BLOCKS.items() for number in range(len(texts)) if key[0] in pages}


def blocks_under(page, *headings):
    return {block for block in blocks_of(page) if block[1] in headings}


def covered_by(files):
    return {block for file in files for block in runpy.run_path(str(file)).get("COVERS", ())}


class Shell:
    """In a folder that looks like a checkout, with this cluster's programs first on the path.

    What it ran and what that printed is kept in the folder's TRANSCRIPT, from which the docs' sample output is copied.
    """

    def __init__(self, folder, local=None):
        self.folder, self.local, self.ran = folder, local, set()
        for name in ("charts", "crds"):
            (folder / name).symlink_to(ROOT / name)
        subprocess.run(["cp", "-r", ROOT / "examples", folder], check=True)
        path = [str(Path(sys.executable).parent), *([str(local.tools)] if local else []), os.environ["PATH"]]
        self.env = os.environ | {"PATH": os.pathsep.join(path), "HOME": str(folder), "REGISTRY": "team"}
        self.env["KUBECONFIG"] = str(local.kubeconfig) if local else os.devnull
        if local:
            self.env["PROMETHEUS"] = local.prometheus.url

    def run(self, page, heading, swaps=None, number=0, **options):
        """`swaps` replace what a reader would, and shorten what would take long."""
        return self.script(self.text(page, heading, "sh", swaps, number), **options)

    def script(self, script, code=0, operator_pod=None):
        local = _EXEC.sub(lambda match: self._exec(operator_pod, *match.groups()), NOT_RUN.sub("", script))
        done = subprocess.run(
            ["bash", "-euo", "pipefail", "-c", local], cwd=self.folder, env=self.env, capture_output=True, text=True
        )
        with (self.folder / TRANSCRIPT).open("a") as transcript:
            transcript.write(f"$ {script.strip()}\n{done.stdout}{done.stderr}\n")
        assert code is None or done.returncode == code, f"{script}\n{done.stdout}\n{done.stderr}"
        assert "Traceback" not in done.stderr
        return done

    def text(self, page, heading, language, swaps=None, number=0):
        text = BLOCKS[page, heading, language][number]
        self.ran.add((page, heading, language, number))
        for old, new in (swaps or {}).items():
            assert old in text
            text = text.replace(old, new)
        return text

    def save_pool(self, page, heading, file, interval, window):
        """A page's CapacityPool, with this cluster's Prometheus and in compressed time."""
        pool = yaml.safe_load(self.text(page, heading, "yaml"))
        pool["spec"] |= {"interval": interval, "prometheus": {"url": self.local.prometheus.url, "window": window}}
        (self.folder / file).write_text(yaml.safe_dump(pool))

    def _exec(self, operator_pod, namespace, container, command):
        """The local cluster's stand-in for `kubectl exec`, as a line of shell."""
        folder = container_folder(pod_folder(self.local.folder, namespace, operator_pod), container)
        variables = json.loads((folder / ENVIRONMENT_FILE).read_text())
        return f"env -i {shlex.join(f'{name}={value}' for name, value in variables.items())} {command}"
