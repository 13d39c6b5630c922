"""Read Kubernetes manifests from files, folders and standard input."""

import json
import re
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from apportion_loadgen.traces.decoding import decode
from apportion_models.errors import InputError

SUFFIXES = (".yaml", ".yml", ".json")
_SPACE = re.compile(r"\s*")
_PASTED_INDENT = re.compile(r"^ *\xa0[ \xa0]*", re.MULTILINE)
_JSON_STRING = r'"(?:[^"\\\x00-\x1f]|\\["\\/bfnrtu])*+"'
_JSON_LITERAL = r"(?:-?(?:0|[1-9]\d*)(?:\.\d+)?(?:[eE][+-]?\d+)?|true|false|null|NaN|-?Infinity)(?=\s*[,\]}])"
# YAML may start with a brace too, so a text is JSON only if it has no bare word, comment, --- or trailing comma.
_JSON = re.compile(rf"\s*[{{\[](?:[\s{{}}\[\]:]++|,(?!\s*[\]}}])|{_JSON_STRING}|{_JSON_LITERAL})*+")


@dataclass(frozen=True)
class Document:
    where: str
    """For messages, such as "shop.yaml, document 2, item 5"."""
    body: dict[str, Any]


# libyaml is what kubectl's parser was ported from, so both take the same files, such as those with a stray tab.
class _Loader(yaml.CSafeLoader):
    """To Kubernetes, a date and a lone = are strings."""


for _tag in ("timestamp", "value"):
    _Loader.add_constructor(f"tag:yaml.org,2002:{_tag}", lambda loader, node: node.value)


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
    try:
        text, encoding = decode(content)
    except InputError as error:
        raise InputError(f"{name}: {error}") from None
    if encoding == "cp1252" and not content.decode(errors="ignore").isascii():
        raise InputError(f"{name}: it mixes UTF-8 with another encoding, which would spoil letters. Save it as UTF-8.")
    # Joined files keep their byte order marks, and text that was copied from Markdown keeps its fences.
    return re.sub(r"(?m)^```\w*[ \xa0]*$", "", re.sub(r"(?m)(?:^|(?<=\}))\ufeff+", "", text))


def _values(name: str, text: str) -> list[tuple[str, object]]:
    try:
        values = list(_json_stream(text) if _JSON.fullmatch(text) else _yaml_stream(name, text))
    except json.JSONDecodeError as error:
        raise InputError(f"{name}, line {error.lineno}: {error.msg}. Mend the JSON there.") from None
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line if error.problem_mark else 0
        raise InputError(f"{name}, line {line + 1}: {error.problem}. {_mend(text, line)}") from None
    except (yaml.YAMLError, ValueError) as error:
        raise InputError(f"{name}: {str(error).splitlines()[0]}. Mend the YAML.") from None
    return [(f"{name}, document {number}", value) for number, value in enumerate(values, start=1) if value is not None]


def _json_stream(text: str) -> Iterator[object]:
    """Read objects with nothing between them, as jq prints them and as YAML cannot read them."""
    text = re.sub(rf"({_JSON_STRING})|\xa0", lambda found: found[1] or " ", text)
    position, decoder = 0, json.JSONDecoder()
    while (space := _SPACE.match(text, position)) and space.end() < len(text):
        value, position = decoder.raw_decode(text, space.end())
        yield value


def _yaml_stream(name: str, text: str) -> Iterator[object]:
    loader = _Loader(_with_plain_spacing(text) if "\xa0" in text else text)
    while loader.check_node() and (node := loader.get_node()):
        _refuse_repeated_keys(name, node)
        yield loader.construct_document(node)


def _with_plain_spacing(text: str) -> str:
    """Replace the no-break spaces that web pages lay YAML out with, and keep those within keys and values."""
    spaced = re.sub(r"\xa0(?!#\S)|(?<!\S)\xa0", " ", text)  # A space would turn the end of "ticket #5" into a comment.
    characters = list(spaced)
    for token in yaml.scan(spaced, _Loader):
        if isinstance(token, yaml.ScalarToken):
            start, end = token.start_mark.index, token.end_mark.index
            # The first line of a block holds only its | or >.
            start = spaced.find("\n", start, end) + 1 or end if token.style in ("|", ">") else start
            characters[start:end] = text[start:end]
    kept = "".join(characters)
    # In the further lines of a value they are indentation if they start the line, or if they indent some key too.
    keys_too = len(_PASTED_INDENT.findall(kept)) < len(_PASTED_INDENT.findall(text))
    return _PASTED_INDENT.sub(lambda run: " " * len(run[0]) if keys_too or run[0][0] != " " else run[0], kept)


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
