"""Hold what a test observes against tests/data/released_surface.txt, in which each line is `topic: fact`."""

import os
from pathlib import Path

from support.surface.limits import still_accepted

LIST = Path(__file__).parents[2] / "data" / "released_surface.txt"
RECORD_VARIABLE = "APPORTION_RECORD_SURFACE"
# An object under one of these keys is a map. Its own keys name the test's apps, sites, policies or resources.
_MAPS = {"allocated", "apps", "capacity", "policies", "requests", "sites", "step", "wanted"}


def released_topics():
    return {line.partition(": ")[0] for line in LIST.read_text().splitlines()}


def released_facts(topic):
    return {line.removeprefix(f"{topic}: ") for line in LIST.read_text().splitlines() if line.startswith(f"{topic}: ")}


def assert_released(topic, facts):
    """Fail if a released fact of the topic no longer holds. New facts pass, and join the list while it is recorded."""
    facts = set(facts)
    broken = sorted(fact for fact in released_facts(topic) - facts if not still_accepted(fact, facts))
    assert not broken, "\n".join(["A release promised these, and they no longer hold:", *_lines(topic, broken)])
    if os.environ.get(RECORD_VARIABLE):
        lines = {*LIST.read_text().splitlines(), *_lines(topic, facts)}
        LIST.write_text("".join(f"{line}\n" for line in sorted(lines)))


def assert_released_keys(command, document):
    """Fail if a command's JSON lacks a released key. Each call needs its own name, since keys vary with the case."""
    assert_released(f"json {command}", _key_paths(document, ""))


def _lines(topic, facts):
    return [f"{topic}: {fact}" for fact in facts]


def _key_paths(value, path):
    if isinstance(value, list):
        for item in value:
            yield from _key_paths(item, f"{path}[]")
    elif isinstance(value, dict):
        for key, item in value.items():
            below = f"{path}.{'*' if path.rpartition('.')[2] in _MAPS else key}"
            yield below
            yield from _key_paths(item, below)
