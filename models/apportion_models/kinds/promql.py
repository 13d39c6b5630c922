"""The pieces that PromQL is built from. Whatever users wrote goes into a query only through `quoted`."""

import json
import re
from collections.abc import Collection, Iterable
from typing import Literal, NamedTuple

POD_LABEL = "pod"
# Prometheus puts this before a label of the exporter's that clashes with one of the scrape's own.
EXPORTED = "exported_"
# Regular expressions for a string and for a selector in PromQL that a user wrote.
STRING_PATTERN = r"""(?:"(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*'|`[^`]*`)"""
SELECTOR_PATTERN = rf"""[a-zA-Z_:][\w:]*\s*(?:\{{(?:{STRING_PATTERN}|[^{{}}"'`#])*\}})?"""
_GROUPING = r"(?:\s*(?:by|without)\s*\([\w\s,]*\))?"
_SOLE_SELECTOR = re.compile(
    rf"({SELECTOR_PATTERN})|(?:sum|max|min|avg){_GROUPING}\s*\(\s*({SELECTOR_PATTERN})\s*\){_GROUPING}"
)


def sole_selector(query: str) -> str | None:
    """The selector of a query that is one, or an aggregate of one. The text of any other does not tell its samples."""
    found = _SOLE_SELECTOR.fullmatch(query.strip())
    return (found[1] or found[2]) if found else None


def quoted(text: str) -> str:
    """A PromQL string literal. Its escapes are Go's, of which JSON's are a subset."""
    return json.dumps(text, ensure_ascii=False)


def alternatives(values: Collection[str]) -> str:
    """A regular expression that matches these values and no others."""
    return "|".join(re.sub(r"[\\.+*?()|\[\]{}^$]", r"\\\g<0>", value) for value in sorted(values))


class Matcher(NamedTuple):
    label: str
    value: str
    operator: Literal["=", "!=", "=~", "!~"] = "=~"

    def __str__(self) -> str:
        return f"{self.label}{self.operator}{quoted(self.value)}"

    def negated(self) -> "Matcher":
        assert self.operator == "=~"
        return self._replace(operator="!~")


class FailureCounter(NamedTuple):
    """A counter of the same requests as a histogram's."""

    name: str
    failed: Matcher


def one_of(label: str, values: Collection[str]) -> Matcher:
    return Matcher(label, min(values), "=") if len(values) == 1 else Matcher(label, alternatives(values))


def selector(name: str, matchers: Iterable[Matcher]) -> str:
    return f"{name}{{{', '.join(map(str, matchers))}}}"


def aggregated(operator: str, vector: str, *by: str) -> str:
    operator, vector = ("quantile", f"0.5, {vector}") if operator == "median" else (operator, vector)
    return f"{operator} by ({', '.join(dict.fromkeys(by))}) ({vector})"
