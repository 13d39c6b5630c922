"""Whatever was written against a release keeps working.

Metrics and most JSON keys need a run, so the tests that already make one hold them, with `assert_released` and
`assert_released_keys`.
"""

import json
import re
from collections import Counter

import pytest

from support.command import apportion
from support.surface import released
from support.surface.calls import released_calls
from support.surface.commands import command_facts, tool_facts
from support.surface.released import assert_released, assert_released_keys, released_facts, released_topics
from support.surface.schemas import chart_facts, resource_facts, scenario_facts, schema_facts
from support.surface.words import word_facts

# Only a training gives these keys, and that takes too long for `make test`.
LEFT_TO_SLOW_TESTS = {
    "json simulate (hybrid)",
    "json train (promoted app)",
    "json train (judged router)",
}


def test_the_resources_keep_their_names_columns_and_fields():
    assert_released("resources", resource_facts())


def test_the_chart_keeps_its_values():
    assert_released("chart", chart_facts())


def test_scenarios_keep_their_fields():
    assert_released("scenario", scenario_facts())


def test_the_commands_keep_their_arguments_and_flags():
    assert_released("commands", command_facts())


def test_the_tools_of_the_examples_keep_their_flags():
    assert_released("tools", tool_facts())


def test_labels_variables_conditions_reasons_limits_and_phases_keep_their_spelling():
    assert_released("words", word_facts())


def test_trace_keeps_its_keys(tmp_path):
    (tmp_path / "load.csv").write_text("time,rate\n0,5\n60,7\n120,6\n")
    assert_released_keys("trace", json.loads(apportion("trace", tmp_path / "load.csv", "--json").stdout))


def test_one_test_holds_each_released_topic_and_make_test_runs_it():
    calls = [call for call in released_calls() if call.topic in released_topics()]
    assert Counter(call.topic for call in calls) == Counter(released_topics())
    assert {call.topic for call in calls if call.slow} <= LEFT_TO_SLOW_TESTS


def test_make_test_holds_keys_of_each_released_command_that_prints_json():
    printing = set(re.findall(r"^apportion (.*) --json takes", "\n".join(released_facts("commands")), re.MULTILINE))
    held = {re.sub(r" \(.*", "", call.topic).removeprefix("json ") for call in released_calls() if not call.slow}
    assert printing
    assert printing <= held


@pytest.fixture
def own_list(tmp_path, monkeypatch):
    """Gives a function that records facts in a list of the test's own, and one that holds facts against it."""
    monkeypatch.setattr(released, "LIST", tmp_path / "surface.txt")
    monkeypatch.delenv(released.RECORD_VARIABLE, raising=False)
    released.LIST.touch()

    def hold(facts):
        assert_released("example", facts)

    def record(facts):
        with monkeypatch.context() as patched:
            patched.setenv(released.RECORD_VARIABLE, "1")
            hold(facts)

    return record, hold


def fields(*names, **keywords):
    return {"properties": {name: {"type": "string"} for name in names}} | keywords


def rule(text):
    return {"x-kubernetes-validations": [{"rule": text}]}


@pytest.mark.parametrize(
    ("narrow", "wide"),
    [
        (fields("a"), fields("a", "b")),
        (fields("a", required=["a"]), fields("a")),
        (fields("a", **rule("has(self.a)")), fields("a")),
        (fields("a", **rule("has(self.a)")), fields("a", "b", **rule("has(self.a) != has(self.b)"))),
        ({"type": "string"}, {"type": ["string", "integer"]}),
        ({"enum": ["A"]}, {"enum": ["A", "B"]}),
        ({"enum": ["A"]}, {}),
        ({"minimum": 1}, {"minimum": 0}),
        ({"minimum": 0, "exclusiveMinimum": True}, {"minimum": 0}),
        ({"exclusiveMaximum": 9}, {"maximum": 9}),
        ({"maximum": 9}, {}),
        ({"minItems": 1}, {}),
        ({"items": {"maxLength": 8}}, {"items": {"maxLength": 9}}),
        ({"additionalProperties": False}, {}),
        ({"pattern": "a+"}, {}),
    ],
)
def test_a_schema_may_widen_but_once_that_is_released_it_may_not_narrow_again(own_list, narrow, wide):
    record, hold = own_list
    record(schema_facts(narrow))
    hold(schema_facts(wide))
    hold(schema_facts(narrow))

    before = released_facts("example")
    record(schema_facts(wide))
    assert released_facts("example") > before
    with pytest.raises(AssertionError, match="A release promised"):
        hold(schema_facts(narrow))


@pytest.mark.parametrize(
    "changed",
    [
        fields("a", default={"a": "y"}),
        fields("b", default={"a": "x"}),
        fields("a", "b", default={"a": "x"}, required=["b"]),
    ],
    ids=["other default", "renamed field", "new required field"],
)
def test_a_break_fails_and_cannot_be_recorded(own_list, changed):
    record, _ = own_list
    record(schema_facts(fields("a", default={"a": "x"})))
    before = released_facts("example")
    with pytest.raises(AssertionError, match="A release promised"):
        record(schema_facts(changed))
    assert released_facts("example") == before
