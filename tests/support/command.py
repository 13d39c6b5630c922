import os
import subprocess
import sys


def apportion(*arguments, code=0, env=None, module="apportion"):
    """Run the command as a user would. It never sees the developer's own cluster."""
    environment = os.environ | {"KUBECONFIG": os.devnull} | (env or {})
    done = subprocess.run(
        [sys.executable, "-m", module, *map(str, arguments)], capture_output=True, text=True, env=environment
    )
    assert done.returncode == code, done.stderr
    assert "Traceback" not in done.stderr
    return done
