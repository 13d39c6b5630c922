"""Read label selectors in the spelling of kubectl."""

import re

from apportion_models.specs.base import LabelSelector

_REQUIREMENT = re.compile(r"\s*(!?)([\w./-]+)\s*(?:(==?|!=)\s*([\w.-]*)|\s(in|notin)\s*\(([^)]*)\))?\s*(?:,|$)")


def parse_selector(text: str) -> LabelSelector:
    """A selector in the spelling of `kubectl -l`. An empty one would match every pod, and is refused."""
    matches = list(_REQUIREMENT.finditer(text))
    if not matches or "".join(match[0] for match in matches) != text:
        raise ValueError(f"not a label selector: {text!r}")
    requirements = []
    for absent, key, sign, value, word, listed in (match.groups() for match in matches):
        if sign or word:
            values = [value] if sign else [entry.strip() for entry in listed.split(",")]
            negated = sign == "!=" or word == "notin"
            requirements.append({"key": key, "operator": "NotIn" if negated else "In", "values": values})
        else:
            requirements.append({"key": key, "operator": "DoesNotExist" if absent else "Exists"})
    return LabelSelector.model_validate({"matchExpressions": requirements})
