"""A candidate earns promotion by routing in alternating blocks of time.

An estimate from the log alone would hold the sites' states fixed, where another policy would make other states. It
prefers selfish policies.
"""

import hashlib
from collections.abc import Sequence

from apportion_models.domain.model_lifecycle import ModelRecord
from apportion_models.specs.routing import RoutingModelSpec

# Blocks come in pairs, of which each policy has one.
TRIAL_BLOCKS = 48
DEFAULT_BLOCK_WINDOWS = 60


def on_trial(entries: Sequence[ModelRecord[RoutingModelSpec]]) -> ModelRecord[RoutingModelSpec] | None:
    unjudged = [e for e in entries if not (e.spec.verdict or e.spec.promoted_at or e.spec.rolled_back)]
    return max(unjudged, key=lambda entry: (entry.spec.trial.start_seconds, entry.name), default=None)


def block_at(now: float, start: float, block_seconds: float) -> int | None:
    """None outside the trial."""
    block = int((now - start) // block_seconds)
    return block if 0 <= block < TRIAL_BLOCKS else None


def is_candidates_turn(name: str, block: int) -> bool:
    """Which goes first in a pair is as good as random, so that no timer always meets the same policy."""
    return hashlib.sha256(f"{name} {block // 2}".encode()).digest()[0] % 2 == block % 2
