"""Find the tests that hold a topic of the released list."""

import ast
from pathlib import Path
from typing import NamedTuple

_TESTS = Path(__file__).parents[2]
_TOPIC_PREFIXES = {"assert_released": "", "assert_released_keys": "json "}


class Call(NamedTuple):
    topic: str
    test: str
    slow: bool


def released_calls():
    """Only a call in a test's own body counts, and only with its topic spelled out."""
    for path in sorted(_TESTS.glob("*/test_*.py")):
        if "assert_released" not in (source := path.read_text()):
            continue
        body = ast.parse(source).body
        shared = [node for node in body if isinstance(node, ast.Assign) and ast.unparse(node.targets) == "pytestmark"]
        for test in body:
            if isinstance(test, ast.FunctionDef) and test.name.startswith("test_"):
                slow = any("mark.slow" in ast.unparse(mark) for mark in [*shared, *test.decorator_list])
                yield from (Call(topic, f"{path}::{test.name}", slow) for topic in _topics(test))


def _topics(test):
    for node in ast.walk(test):
        match node:
            case ast.Call(ast.Name(name), [ast.Constant(topic), _]) if name in _TOPIC_PREFIXES:
                yield _TOPIC_PREFIXES[name] + topic
