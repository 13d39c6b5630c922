"""Add today's public surface to tests/data/released_surface.txt. Run it at a release. It never removes a line."""

import os
import subprocess
import sys

from support.surface.calls import released_calls
from support.surface.released import RECORD_VARIABLE

if __name__ == "__main__":
    # One process runs them all, since each test rewrites the file.
    tests = sorted({call.test for call in released_calls()})
    sys.exit(subprocess.call([sys.executable, "-m", "pytest", *tests], env=os.environ | {RECORD_VARIABLE: "1"}))
