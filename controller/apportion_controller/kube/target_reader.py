"""Read all of a pool's workloads, so that a slow API holds only the apps that are behind it."""

import time
from collections import defaultdict
from collections.abc import Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait

from apportion_controller.kube.targets import Target, Targets
from apportion_models.domain.problems import Problem
from apportion_models.domain.reasons import Reason
from apportion_models.specs.app import ScaleTargetRef

# For each API group, so that one that hangs takes no thread from another.
READS_AT_ONCE = 8


class TargetReader:
    """Asks for custom kinds side by side. A group that was too slow is not waited for until it has been quick again."""

    def __init__(self, targets: Targets) -> None:
        self._targets = targets
        self._probes: dict[str, Future[float]] = {}
        """By API group and version: how long one read took, which no tick waits for."""

    def read(self, refs: Sequence[tuple[str, ScaleTargetRef]], patience_seconds: float) -> list[Target | Problem]:
        """Each ref comes with its namespace. The wait ends once nothing has answered for `patience_seconds`."""
        by_group: defaultdict[str, list[int]] = defaultdict(list)
        for place, (_, ref) in enumerate(refs):
            if not self._targets.is_watched(ref):
                by_group[ref.api_version].append(place)
        self._probes = {group: probe for group, probe in self._probes.items() if group in by_group}
        reads: dict[int, Future[Target | Problem]] = {}
        for group, places in by_group.items():
            threads, probe = ThreadPoolExecutor(READS_AT_ONCE, "scale"), self._probes.get(group)
            if probe is None or (probe.done() and probe.result() <= patience_seconds):
                self._probes.pop(group, None)
                reads |= {place: threads.submit(self._targets.read, *refs[place]) for place in places}
            elif probe.done():
                self._probes[group] = threads.submit(self._seconds_to_read, *refs[places[0]])
            threads.shutdown(wait=False)

        unanswered, deadline = set(reads.values()), time.monotonic() + 2 * patience_seconds
        while unanswered and (seconds := min(deadline - time.monotonic(), patience_seconds)) > 0:
            answered, unanswered = wait(unanswered, seconds, FIRST_COMPLETED)
            if not answered:
                self._give_up_on([refs[place] for place, read in reads.items() if read in unanswered])
                break
        for read in unanswered:
            read.cancel()
        answers = {place: read.result() for place, read in reads.items() if read not in unanswered}
        return [
            self._targets.read(namespace, ref)
            if self._targets.is_watched(ref)
            else answers.get(place) or _too_slow(ref)
            for place, (namespace, ref) in enumerate(refs)
        ]

    def _give_up_on(self, refs: Sequence[tuple[str, ScaleTargetRef]]) -> None:
        for group in {ref.api_version for _, ref in refs}:
            self._probes[group] = Future()
            self._probes[group].set_result(float("inf"))

    def _seconds_to_read(self, namespace: str, ref: ScaleTargetRef) -> float:
        started = time.monotonic()
        self._targets.read(namespace, ref)
        return time.monotonic() - started


def _too_slow(ref: ScaleTargetRef) -> Problem:
    return Problem(Reason.TARGET_UNREADABLE, f"Cannot read {ref}: the API of {ref.api_version} is too slow to answer.")
