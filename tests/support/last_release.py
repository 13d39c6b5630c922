"""The last release as users have it, taken from the repository's history: its chart, code, examples and models."""

import json
import subprocess

from support.cluster import ROOT, SYSTEM
from support.installed import PERSISTENT
from support.specs import resource

COMMIT = (ROOT / "tests" / "data" / "last_release.txt").read_text().strip()
INTERVAL_SECONDS, WINDOW_SECONDS = 2, 6
PROMOTED_AT = "2020-01-01T00:00:00Z"
_CURVE_DIGEST = """
import sys
from apportion_models.learned.succession import digest
from apportion_models.specs.curve import SLACurveSpec
print(digest(SLACurveSpec.model_validate_json(sys.argv[1])))
"""


class LastRelease:
    def __init__(self, team, folder):
        self._team, self._folder = team, folder
        archive = subprocess.run(["git", "-C", ROOT, "archive", COMMIT], capture_output=True)
        assert archive.returncode == 0, f"This needs a git clone whose history has {COMMIT}: {archive.stderr.decode()}"
        subprocess.run(["tar", "-x", "-C", folder], input=archive.stdout, check=True)

    def install(self):
        """On a cluster without CRDs or a store, so that its chart brings its own."""
        cluster = self._team.cluster
        cluster.provide_image(f"apportion:{COMMIT}", self._folder)
        cluster.kubectl("delete", "-f", ROOT / "crds")
        # The chart keeps its claim, and the release would refuse the newer store that an earlier test left on it.
        cluster.kubectl("delete", "pvc", "--all", "-n", SYSTEM)
        self._team.operator.install(PERSISTENT, f"image.tag={COMMIT}", chart=self._folder / "charts" / "apportion")

    def examples(self, pattern):
        """Each file's text, with the team's namespace and pool, and with compressed time."""
        team = self._team
        swaps = {
            "shop": team.name,
            "shared": team.name,
            "http://prometheus.monitoring:9090": team.prometheus_url,
            "interval: 15s": f"interval: {INTERVAL_SECONDS}s",
            "window: 60s": f"window: {WINDOW_SECONDS}s",
        }
        for path in sorted((self._folder / "examples").glob(pattern)):
            text = path.read_text()
            for old, new in swaps.items():
                text = text.replace(old, new)
            yield text

    def scaling_model(self, name, row, curve):
        """One that its trainer made, labelled as that trainer would label a model of the app of this logged row."""
        team, spec = self._team, self._stored("model_v1.json")["spec"]
        command = ("python", "-c", _CURVE_DIGEST, json.dumps(curve))
        spec["trainedOn"] |= {
            "revision": row["revision"],
            "intervalSeconds": INTERVAL_SECONDS,
            "windowSeconds": WINDOW_SECONDS,
        }
        spec["trainedOn"]["curve"] = team.cluster.exec(SYSTEM, team.operator.pods()[0], *command).strip()
        spec |= {"appRef": {"name": row["app"]}, "promotedAt": PROMOTED_AT}
        return resource("ScalingModel", name, spec, team.name)

    def routing_model(self, name):
        spec = self._stored("routing_model_v1.json")["Constrained"]["spec"]
        spec["trainedOn"]["windowSeconds"] = WINDOW_SECONDS
        return resource("RoutingModel", name, spec | {"poolRef": {"name": self._team.name}, "promotedAt": PROMOTED_AT})

    def _stored(self, file):
        return json.loads((self._folder / "tests" / "data" / file).read_text())
