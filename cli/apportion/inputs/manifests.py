"""Read Kubernetes manifests from files, folders and standard input."""

import json
import os
import re
import sys
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from apportion.inputs.folders import files_below, is_in_chart_templates, is_kustomization, patches_of
from apportion_loadgen.traces.decoding import decode
from apportion_models.errors import InputError
from apportion_models.file_limits import MAX_MANIFEST_BYTES, Allowance, LimitError, too_deep, yaml_tokens

CLUSTER = "the cluster"
_MOST_FILES_NAMED = 10
_KEYS = [re.compile(rb"%s[\"']?\s*:" % key) for key in (b"apiVersion", b"kind")]
_SLOTH_VERSION = "prometheus/v1"
_TEMPLATE = re.compile(rb"\{[{%]")
_TEMPLATES = "Templates were not read. Render them first, as with helm template"
_PATCHES = "Kustomize's patches and settings were not applied. For that, pipe in the output of kubectl kustomize"
_UNREADABLE = "These could not be read"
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


def _tell(note: str) -> None:
    print(note, file=sys.stderr)


def read_documents(sources: Sequence[str], tell: Callable[[str], None] = _tell) -> list[Document]:
    """Every object, in order, with lists unwrapped. "-" is standard input. `tell` hears of skipped files."""
    documents: list[Document] = []
    allowance = Allowance(MAX_MANIFEST_BYTES)
    # A folder may hold a file or a folder that is named too.
    taken = set(map(os.path.realpath, sources))
    for source in sources:
        name = "standard input" if source == "-" else source
        notes: list[str] = []
        overlaps = False
        try:
            if source != "-" and Path(source).is_dir():
                files, closed = files_below(Path(source))
                fresh = [file for file in files if os.path.realpath(file) not in taken]
                taken.update(map(os.path.realpath, fresh))
                values = _folder_values(fresh, closed, allowance, notes)
                overlaps = len(fresh) < len(files)
            else:
                values = _values(name, _content(name, None if source == "-" else Path(source)), allowance)
        except OSError as error:
            raise InputError(f"{error.filename or name}: cannot read it: {error.strerror}. Check the path.") from None
        if not (values or overlaps):
            mend = " ".join(notes) or "Give YAML or JSON, or a folder with such files."
            raise InputError(f"{'Standard input' if source == '-' else source} holds no manifests. {mend}")
        for note in notes:
            tell(note)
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


def _folder_values(
    files: list[Path], closed: list[Path], allowance: Allowance, notes: list[str]
) -> list[tuple[str, object]]:
    """A repository also holds templates, patches, and YAML and JSON of other kinds, none of which is a fault."""
    skipped = defaultdict(list, {_UNREADABLE: closed})
    found: list[tuple[str, object]] = []
    patches: set[str] = set()
    for file in sorted(files, key=lambda file: not is_kustomization(file)):
        if os.path.realpath(file) in patches:
            continue
        if not (os.access(file, os.R_OK) and file.is_file()):  # A pipe would never end.
            skipped[_UNREADABLE].append(file)
            continue
        values = _file_values(file, allowance, skipped)
        if is_kustomization(file):
            skipped[_PATCHES].append(file)
            patches.update(patch for _, value in values if isinstance(value, dict) for patch in patches_of(file, value))
        else:
            found += [(where, value) for where, value in values if _holds_manifests(value)]
    for reason, paths in skipped.items():
        more = f" and {len(paths) - _MOST_FILES_NAMED:,} more" * (len(paths) > _MOST_FILES_NAMED)
        notes += [f"{reason}: {', '.join(map(str, paths[:_MOST_FILES_NAMED]))}{more}."] if paths else []
    return found


def _file_values(file: Path, allowance: Allowance, skipped: dict[str, list[Path]]) -> list[tuple[str, object]]:
    content = _content(str(file), file)
    letters = content.replace(b"\0", b"")  # UTF-16 has these between the letters of a key.
    has_keys = [bool(key.search(letters)) for key in _KEYS]
    if not (any(has_keys) or is_kustomization(file) or _SLOTH_VERSION.encode() in letters):
        return []
    templated = bool(_TEMPLATE.search(letters))
    if not (templated and is_in_chart_templates(file)):
        try:
            return _values(str(file), content, allowance)
        except InputError as error:
            if isinstance(error, LimitError) or (all(has_keys) and not templated):
                raise  # A broken manifest must not pass for a file of another kind.
    skipped[_TEMPLATES if templated else _UNREADABLE].append(file)
    return []


def _holds_manifests(value: object) -> bool:
    if isinstance(value, list):
        return all(isinstance(item, dict) and {"apiVersion", "kind"} <= item.keys() for item in value)
    # One that lacks a key is for the command to report. A chart's Chart.yaml has only the apiVersion.
    keys = {"apiVersion", "kind", "metadata", "spec", "items"}
    return isinstance(value, dict) and (len(keys & value.keys()) > 1 or is_sloth_file(value))


def is_sloth_file(body: dict[str, Any]) -> bool:
    """Outside Kubernetes, Sloth's objectives have no kind."""
    return body.get("version") == _SLOTH_VERSION and "kind" not in body


@contextmanager
def _naming_limits(name: str) -> Iterator[None]:
    try:
        yield
    except LimitError as error:
        raise LimitError(f"{name}: {error} Give only the manifests that are needed.") from None


def _content(name: str, file: Path | None) -> bytes:
    with _naming_limits(name), file.open("rb") if file else nullcontext(sys.stdin.buffer) as stream:
        return Allowance(MAX_MANIFEST_BYTES).read(stream)


def _decode(name: str, content: bytes) -> str:
    try:
        text, encoding = decode(content)
    except InputError as error:
        raise InputError(f"{name}: {error}") from None
    if encoding == "cp1252" and not content.decode(errors="ignore").isascii():
        raise InputError(f"{name}: it mixes UTF-8 with another encoding, which would spoil letters. Save it as UTF-8.")
    # Joined files keep their byte order marks, and text that was copied from Markdown keeps its fences.
    return re.sub(r"(?m)^```\w*[ \xa0]*$", "", re.sub(r"(?m)(?:^|(?<=\}))\ufeff+", "", text))


def _values(name: str, content: bytes, allowance: Allowance) -> list[tuple[str, object]]:
    try:
        with _naming_limits(name):
            allowance.count_bytes(len(content))
            text = _decode(name, content)
            values = list(
                _json_stream(text, allowance) if _JSON.fullmatch(text) else _yaml_stream(name, text, allowance)
            )
    except json.JSONDecodeError as error:
        raise InputError(f"{name}, line {error.lineno}: {error.msg}. Mend the JSON there.") from None
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line if error.problem_mark else 0
        raise InputError(f"{name}, line {line + 1}: {error.problem}. {_mend(text, line)}") from None
    except (yaml.YAMLError, ValueError) as error:
        raise InputError(f"{name}: {str(error).splitlines()[0]}. Mend the YAML.") from None
    return [(f"{name}, document {number}", value) for number, value in enumerate(values, start=1) if value is not None]


def _json_stream(text: str, allowance: Allowance) -> Iterator[object]:
    """Read objects with nothing between them, as jq prints them and as YAML cannot read them."""
    text = re.sub(rf"({_JSON_STRING})|\xa0", lambda found: found[1] or " ", text)
    position, decoder = 0, json.JSONDecoder()
    while (space := _SPACE.match(text, position)) and space.end() < len(text):
        try:
            value, position = decoder.raw_decode(text, space.end())
        except RecursionError:
            raise too_deep() from None
        allowance.count_json(value)
        yield value


def _yaml_stream(name: str, text: str, allowance: Allowance) -> Iterator[object]:
    text = _with_plain_spacing(text) if "\xa0" in text else text
    allowance.count_yaml(text)
    loader = _Loader(text)
    while loader.check_node() and (node := loader.get_node()):
        _refuse_repeated_keys(name, node)
        yield loader.construct_document(node)


def _with_plain_spacing(text: str) -> str:
    """Replace the no-break spaces that web pages lay YAML out with, and keep those within keys and values."""
    spaced = re.sub(r"\xa0(?!#\S)|(?<!\S)\xa0", " ", text)  # A space would turn the end of "ticket #5" into a comment.
    characters = list(spaced)
    for token in yaml_tokens(spaced):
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
