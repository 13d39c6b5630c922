"""Text comes out of a file as it was written, in a table and in a manifest."""

import json

import pytest

from apportion.inputs.manifests import read_documents
from apportion_loadgen.traces.decoding import decode, read_text
from apportion_models.errors import InputError

ENCODINGS = ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "utf-32-le", "utf-32-be", "cp1252"]
WORDS = ["é", "Ü", "°C", "µs", "€", "™", "ÉÀÇ", "Größe", "a\xa0b", "“x”"]
NESTED = (
    "kind: A\nspec:\n  query: |\n    sum(\n      x\n    )\n  text: one\n    two\n  list:\n  - a: 1 # note\n  - [x, y]\n"
)


@pytest.fixture
def read(tmp_path):
    def bodies(content):
        (path := tmp_path / "in.yaml").write_bytes(content.encode() if isinstance(content, str) else content)
        return [document.body for document in read_documents([str(path)])]

    return bodies


@pytest.mark.parametrize("rows", [1, 2, 5, 40, 3000])
@pytest.mark.parametrize("encoding", ENCODINGS)
def test_a_few_letters_outside_ascii_survive_in_a_file_of_any_length(encoding, rows):
    plain = "".join(f"{60 * n},{n}\n" for n in range(rows))
    for word in WORDS:
        for text in (f"time,{word}\n{plain}", f"{plain}# {word}\n", plain.replace("\n", f" {word}\n")):
            # Only an even number of bytes can be mistaken for UTF-16, so both are tried.
            for written in (text, text + "\n"):
                assert decode(written.encode(encoding))[0] == written


@pytest.mark.parametrize(("encoding", "noted"), [("utf-8", False), ("cp1252", True)])
@pytest.mark.parametrize("heading", ["requêtes", "\x1b[31mload\x1b[0m"])
def test_windows_1252_is_noted_only_where_it_made_a_difference(tmp_path, encoding, noted, heading):
    (path := tmp_path / "load.csv").write_text(f"time,{heading}\n0,1\n", encoding=encoding)
    read_text(path, notes := [])
    assert bool(notes) == (noted and not heading.isascii())


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16", "cp1252"])
@pytest.mark.parametrize("value", ["café", "5\xa0€", "ticket\xa0#5", "a\xa0\xa0b"])
@pytest.mark.parametrize(
    "template",
    [
        'spec:\n  note: "VALUE"',
        "spec:\n  note: 'VALUE'",
        "spec:\n  note: VALUE",
        "spec:\n  note: |-\n    VALUE",
        "spec:\n\xa0\xa0note:\xa0VALUE\xa0# pasted",
        "spec:\n\xa0\xa0note: >-\xa0\n\xa0\xa0\xa0\xa0VALUE",
        '{"spec":\xa0{"note": "VALUE"}}',
    ],
)
def test_a_value_in_a_manifest_is_kept_as_it_is(read, template, value, encoding):
    assert read(template.replace("VALUE", value).encode(encoding)) == [{"spec": {"note": value}}]


@pytest.mark.parametrize(
    ("text", "value"),
    [('a: "\xa0x\xa0"', "\xa0x\xa0"), ("a: |\n  x\n  \xa0y\n", "x\n\xa0y\n"), ('a: "x\ufeffy"', "x\ufeffy")],
)
def test_what_is_layout_elsewhere_is_kept_within_a_value(read, text, value):
    assert read(text) == [{"a": value}]


@pytest.mark.parametrize(
    ("plain", "pasted"),
    [
        ("  ", "\xa0\xa0"),
        ("  ", " \xa0"),
        ("  ", "\xa0 "),
        (": ", ":\xa0"),
        ("- ", "-\xa0"),
        ("\n  text", "\n\xa0\n  text"),
    ],
)
def test_no_break_spaces_may_lay_a_manifest_out(read, plain, pasted):
    assert read(NESTED.replace(plain, pasted)) == read(NESTED)


def test_a_manifest_in_two_encodings_is_refused(read):
    with pytest.raises(InputError, match=r"in\.yaml: it mixes UTF-8 with another encoding"):
        read('note: "café"\n'.encode() + "# Größe\n".encode("cp1252"))


@pytest.mark.parametrize("text", ["{kind: A}", '{"kind": "A",}', '{"kind": "A"} # note', '{"kind": "A"}\n---\n'])
def test_yaml_may_start_like_json(read, text):
    assert read(text) == [{"kind": "A"}]


def test_json_is_not_read_by_the_rules_of_yaml(read):
    body = {"size": 1e21, "note": "\U0001f600"}  # YAML takes 1e+21 for a string, and has no surrogate pairs.
    assert read(json.dumps(body)) == [body]


def test_broken_json_is_refused_with_its_line(read):
    with pytest.raises(InputError, match=r"in\.yaml, line 2: .*Mend the JSON"):
        read('{"kind": "A",\n"spec": {')
