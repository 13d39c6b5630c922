"""Rules of the source that no linter holds."""

import ast
from collections import defaultdict
from pathlib import Path

ROOT = Path(__file__).parents[2]
SOURCES = sorted(path for root in ("cli", "controller", "loadgen", "models") for path in (ROOT / root).rglob("*.py"))


def test_no_two_classes_share_a_name():
    files = defaultdict(list)
    for path in SOURCES:
        for node in ast.parse(path.read_text()).body:
            if isinstance(node, ast.ClassDef):
                files[node.name].append(path.name)
    assert "Decider" in files
    assert {name: found for name, found in files.items() if len(found) > 1} == {}


def test_each_package_says_what_it_is_for():
    packages = [path for path in SOURCES if path.name == "__init__.py"]
    assert packages
    assert [path for path in packages if not ast.get_docstring(ast.parse(path.read_text()))] == []
