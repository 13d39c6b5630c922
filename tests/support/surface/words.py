"""Facts about the words that users match on, read from the source so that it does not matter where each is kept."""

import ast
import re

from support.cluster import CHART, ROOT
from support.surface.released import released_facts

_FOLDERS = ("cli", "controller", "loadgen", "models")
_ENUMS = {"ConditionType": "condition", "Limit": "limit", "Phase": "phase", "Reason": "reason"}
_KEY = r"apportion\.dev/(?!v\d)[a-z-]+"


def word_facts():
    trees = [ast.parse(path.read_text()) for folder in _FOLDERS for path in (ROOT / folder).rglob("*.py")]
    nodes = [node for tree in trees for node in ast.walk(tree)]
    strings = {text for node in nodes if (text := _text(node))}
    yield from (f"key {text}" for text in strings if re.fullmatch(_KEY, text))
    for template in (CHART / "templates").iterdir():
        yield from (f"key {key}" for key in re.findall(_KEY, template.read_text()))
    yield from (f"variable {text}" for text in strings if re.fullmatch(r"APPORTION_[A-Z_]+|KUBECONFIG", text))

    enums = [node for node in nodes if isinstance(node, ast.ClassDef) and node.name in _ENUMS]
    for enum in enums:
        yield from (f"{_ENUMS[enum.name]} {_text(line.value)}" for line in enum.body if isinstance(line, ast.Assign))
    # Without an enum, nothing tells a kind's words from other strings. They are listed by hand, and only looked up.
    collected = {"key", "variable", *(_ENUMS[enum.name] for enum in enums)}
    for fact in released_facts("words"):
        kind, word = fact.split()
        if kind not in collected and word in strings:
            yield fact


def _text(node):
    if isinstance(node, ast.Constant) and isinstance(node.value, str):
        return node.value
    if isinstance(node, ast.JoinedStr):
        return ast.unparse(node)[2:-1].replace("{GROUP}", "apportion.dev")
    return None
