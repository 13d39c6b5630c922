"""Read Kubernetes manifests from files, folders and standard input."""

import json
import re
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from apportion_models.errors import InputError

SUFFIXES = (".yaml", ".yml", ".json")
_SPACE = re.compile(r"\s*")
_CONTROL = re.compile(r"[\x00-\x08\x0e-\x1f]")


@dataclass(frozen=True)
class Document:
    where: str
    """For messages, such as "shop.yaml, document 2, item 5"."""
    body: dict[str, Any]


# libyaml is what kubectl's parser was ported from, so both take the same files, such as those with a stray tab.
class _Loader(getattr(yaml, "CSafeLoader", yaml.SafeLoader)):  # type: ignore[misc]
    """To Kubernetes, a date and a lone = are strings."""


for _tag in ("timestamp", "value"):
    _Loader.add_constructor(f"tag:yaml.org,2002:{_tag}", _Loader.construct_yaml_str)


def read_documents(sources: Sequence[str]) -> list[Document]:
    """Every object, in order, with lists unwrapped. "-" is standard input, and a folder is read as kubectl does."""
    documents: list[Document] = []
    for source in sources:
        files = list(_contents(source))
        values = [value for name, content in files for value in _values(name, _decode(name, content))]
        if not values:
            name = "Standard input" if source == "-" else source
            raise InputError(
                f"{name} holds no manifests. Give YAML or JSON, or a folder with such files directly in it."
            )
        documents += [document for where, value in values for document in unwrap(where, value)]
    return documents


def unwrap(where: str, value: object) -> Iterator[Document]:
    """The objects in a list of any kind, or else the object itself."""
    inherited = {}
    if isinstance(value, dict):
        kind = str(value.get("kind", "List"))
        if not (kind.endswith("List") and "items" in value):
            yield Document(where, value)
            return
        if kind != "List":  # The API server leaves these off the items of a typed list.
            inherited = {"apiVersion": value.get("apiVersion"), "kind": kind.removesuffix("List")}
        value = value["items"] or []
    if not isinstance(value, list):
        raise InputError(
            f"{where}: this is not a manifest, which has an apiVersion and a kind. With kubectl get, add -o yaml."
        )
    for number, item in enumerate(value, start=1):
        yield from unwrap(f"{where}, item {number}", inherited | item if isinstance(item, dict) else item)


def _contents(source: str) -> Iterator[tuple[str, bytes]]:
    if source == "-":
        yield "standard input", sys.stdin.buffer.read()
        return
    path = Path(source)
    try:
        if not path.is_dir():
            yield source, path.read_bytes()
            return
        for file in sorted(path.iterdir()):
            # Hidden files are the leavings of editors and of macOS.
            if file.suffix.lower() in SUFFIXES and not file.name.startswith(".") and not file.is_dir():
                yield str(file), file.read_bytes()
    except OSError as error:
        raise InputError(f"{error.filename or source}: cannot read it: {error.strerror}. Check the path.") from None


def _decode(name: str, content: bytes) -> str:
    # YAML and JSON tell their encodings apart in the same way. Names are ASCII, so a legacy code page spoils none.
    text = content.decode(json.detect_encoding(content), errors="replace")
    # Joined files keep their byte order marks, DOS tools end with Ctrl-Z, and web pages indent with no-break spaces.
    text = re.sub(r"\r+\n|\r", "\n", text.replace("\ufeff", "").replace("\xa0", " ")).rstrip("\x1a")
    if _CONTROL.search(text):
        raise InputError(f"{name}: this is not plain text. Save it as YAML or JSON, or unpack it first.")
    return re.sub(r"(?m)^```\w* *$", "", text)  # Copied from Markdown, with its fences.


def _values(name: str, text: str) -> list[tuple[str, object]]:
    values = _json_stream(text) or _yaml_stream(name, text)
    return [(f"{name}, document {number}", value) for number, value in enumerate(values, start=1) if value is not None]


def _json_stream(text: str) -> list[object]:
    """Empty if the text is not JSON. YAML cannot read what jq prints: objects with nothing between them."""
    values, position, decoder = [], 0, json.JSONDecoder()
    try:
        while (space := _SPACE.match(text, position)) and space.end() < len(text):
            value, position = decoder.raw_decode(text, space.end())
            values.append(value)
    except ValueError:
        return []
    return values


def _yaml_stream(name: str, text: str) -> list[object]:
    loader, values = _Loader(text), []
    try:
        while loader.check_node():
            _refuse_repeated_keys(name, node := loader.get_node())
            values.append(loader.construct_document(node))
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line if error.problem_mark else 0
        raise InputError(f"{name}, line {line + 1}: {error.problem}. {_mend(text, line)}") from None
    except (yaml.YAMLError, ValueError) as error:
        raise InputError(f"{name}: {str(error).splitlines()[0]}. Mend the YAML.") from None
    return values


def _refuse_repeated_keys(name: str, node: yaml.Node) -> None:
    """Of two manifests joined without ---, the parser would silently keep the second."""
    seen = set()
    for key, _ in node.value if isinstance(node, yaml.MappingNode) else ():
        if key.value in ("apiVersion", "kind", "metadata", "spec"):
            if key.value in seen:
                raise InputError(
                    f"{name}, line {key.start_mark.line + 1}: {key.value} is given twice. "
                    "Put a line of --- between manifests."
                )
            seen.add(key.value)


def _mend(text: str, line: int) -> str:
    lines = text.split("\n")
    if re.match(r" *\t", lines[min(line, len(lines) - 1)]):
        return "Indent with spaces, not tabs."
    if "{{" in text:
        return "If this is a template, render it first, as with helm template."
    return "Mend the YAML or JSON there."
