"""A short fingerprint of specs, by which a change to them is noticed."""

import hashlib
import json

from apportion_models.specs.base import Spec


def digest(*parts: Spec | str | None) -> str:
    """Defaults are left out, so that a field that a later version adds does not change it."""
    plain = [p.model_dump(by_alias=True, exclude_defaults=True) if isinstance(p, Spec) else p for p in parts]
    return hashlib.sha256(json.dumps(plain, sort_keys=True).encode()).hexdigest()[:12]
