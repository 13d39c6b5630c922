"""Run the command as a user would, in a process of its own. It never sees the developer's own cluster."""

import multiprocessing
import os
import runpy
import subprocess
import sys
import tempfile
from pathlib import Path

# Loading these takes seconds, and hundreds of tests would each wait for it. So commands are forked from a process that
# has them. The command's own modules are left out, since they look at the terminal as they load.
_PRELOADED = [
    __name__,
    "alembic.command",
    "apportion_controller.operator",
    "apportion_models.training.trainer",
    "kubernetes.client",
    "kubernetes.config",
    "numba",
    "rich.table",
    "torch._dynamo",
    "typer",
]
_forks = multiprocessing.get_context("forkserver")
_forks.set_forkserver_preload(_PRELOADED)


def apportion(*arguments, code=0, env=None, module="apportion"):
    """With `env`, even an empty one, it gets a new interpreter, since many variables are read only at its start."""
    environment = os.environ | {"KUBECONFIG": os.devnull} | (env or {})
    words = [module, *map(str, arguments)]
    if env is None:
        done = _forked(words, environment)
    else:
        done = subprocess.run([sys.executable, "-m", *words], capture_output=True, text=True, env=environment)
    assert done.returncode == code, done.stderr
    assert "Traceback" not in done.stderr
    return done


def _forked(words, environment):
    with tempfile.TemporaryDirectory() as folder:
        outputs = [Path(folder, "stdout"), Path(folder, "stderr")]
        process = _forks.Process(target=_run_module, args=(words, environment, outputs))
        process.start()
        try:
            process.join()
        finally:
            process.kill()  # The test has timed out.
        return subprocess.CompletedProcess(words, process.exitcode, *(path.read_text() for path in outputs))


def _run_module(words, environment, outputs):
    multiprocessing.set_start_method(None, force=True)  # A command's own helpers must start as they do for users.
    os.environ.clear()
    os.environ.update(environment)
    for descriptor, path in enumerate(outputs, start=1):
        os.dup2(os.open(path, os.O_WRONLY | os.O_CREAT), descriptor)
    sys.argv = words
    runpy.run_module(words[0], run_name="__main__", alter_sys=True)
