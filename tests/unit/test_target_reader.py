"""One custom kind's slow API holds only the apps of that kind."""

import threading
from collections import Counter

from apportion_controller.kube.target_reader import READS_AT_ONCE, TargetReader
from apportion_controller.kube.targets import Target
from apportion_models.specs.app import ScaleTargetRef
from support.waiting import until

PATIENCE_SECONDS = 0.5


class HangingTargets:
    def __init__(self):
        self.mended, self.asked = threading.Event(), Counter()

    def is_watched(self, ref):
        return ref.api_version == "apps/v1"

    def read(self, namespace, ref):
        self.asked[ref.api_version] += 1
        if ref.api_version == "slow.example.com/v1":
            self.mended.wait()
        return Target(3, None, "")


def test_a_slow_api_is_waited_for_once_and_is_read_again_when_it_recovers():
    versions = ["slow.example.com/v1"] * 20 + ["quick.example.com/v1", "apps/v1"]
    refs = [("shop", ScaleTargetRef(apiVersion=version, kind="Thing", name="app")) for version in versions]
    targets = HangingTargets()
    reader = TargetReader(targets)
    try:
        # A tick that waited for the slow API again would never end.
        for patience_seconds in (PATIENCE_SECONDS, 1e6, 1e6):
            *slow, quick, watched = reader.read(refs, patience_seconds)
            assert {problem.reason for problem in slow} == {"TargetUnreadable"}
            assert (quick.replicas, watched.replicas) == (3, 3)
        assert targets.asked[versions[0]] <= READS_AT_ONCE + 1
    finally:
        targets.mended.set()
    until(lambda: all(isinstance(found, Target) for found in reader.read(refs, 1e6)))
