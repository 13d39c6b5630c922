"""Write docs/fields.md from the resources' schemas, and docs/commands.md from the command. Run `make reference`."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import typer

from apportion.main import app
from apportion_models.specs import API_VERSION
from apportion_models.specs.crds import KINDS, definition

Json = dict[str, Any]
NOTICE = "<!-- Written by `make reference`. Edit {}, not this file. -->"


def _row(*cells: str) -> str:
    return "| " + " | ".join(" ".join(cell.split()).replace("|", "\\|") for cell in cells) + " |"


def _type(schema: Json) -> str:
    if "enum" in schema:
        return ", ".join(f"`{value}`" for value in schema["enum"])
    if any("duration(self)" in rule["rule"] for rule in schema.get("x-kubernetes-validations", ())):
        return "duration"
    if schema.get("type") == "array":
        return "list"
    return "map" if "additionalProperties" in schema else schema.get("format", schema["type"]).replace("date-", "")


def _fields(schema: Json, prefix: str, seen: dict[str, str]) -> Iterator[str]:
    for name, field in schema["properties"].items():
        path, inner, meaning = prefix + name, field.get("items", field), field.get("description", "")
        default = f"`{json.dumps(field['default']).strip(chr(34))}`" if "default" in field else ""
        default = default or "required" * (prefix.startswith("spec") and name in schema.get("required", ()))
        below = f"{path}{'[]' * (inner is not field)}."
        parts = inner.get("properties", {})
        # A part that recurs, such as a condition, is spelled out once.
        shape = json.dumps(parts, sort_keys=True)
        repeated = f" Its fields are as in `{seen[shape]}` above." if len(parts) > 1 and shape in seen else ""
        yield _row(f"`{path}`", _type(field), default, meaning + repeated)
        if parts and not repeated:
            seen[shape] = path
            yield from _fields(inner, below, seen)


def fields_page() -> str:
    lines = ["# Fields", "", NOTICE.format("apportion_models/specs"), ""]
    lines.append(f"Every field of every resource in `{API_VERSION}`. [Resources](resources.md) explains them.")
    seen: dict[str, str] = {}
    for kind in KINDS:
        parts = definition(kind)["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"]
        short = "".join(f"; short name `{name}`" for name in kind.short_names)
        lines += ["", f"## {kind.kind}", "", f"{kind.spec.__doc__} Scope: {kind.scope}{short}.", ""]
        lines += [_row("Field", "Type", "Default", "Meaning"), "|---|---|---|---|"]
        lines += [row for part in ("spec", "status") for row in _fields(parts[part], f"{part}.", seen)]
    return "\n".join(lines) + "\n"


def _command(name: str, command: Any) -> Iterator[str]:
    context = typer.Context(command, info_name=name)
    arguments = [piece for piece in command.collect_usage_pieces(context) if piece != "[OPTIONS]"]
    yield from ("", f"## {name}", "", " ".join(command.help.split()), "")
    example = f" Example: `{command.epilog.removeprefix('Example: ')}`" if command.epilog else ""
    yield f"Usage: `{' '.join(['apportion', name, *arguments])}`.{example}"
    if records := [parameter.get_help_record(context) for parameter in command.params]:
        yield from ("", _row("Option", "Meaning"), "|---|---|")
        yield from (_row(f"`{spelling}`", meaning) for spelling, meaning in records)
    for below, subcommand in getattr(command, "commands", {}).items():
        yield from _command(f"{name} {below}", subcommand)


def commands_page() -> str:
    lines = ["# Commands", "", NOTICE.format("cli/apportion"), ""]
    lines.append("Every command and option. [Operating](operations.md#commands) has what they share, and their JSON.")
    for name, command in typer.main.get_command(app).commands.items():
        lines += _command(name, command)
    return "\n".join(lines) + "\n"


PAGES = {"fields.md": fields_page, "commands.md": commands_page}

if __name__ == "__main__":
    for file, page in PAGES.items():
        (Path(__file__).parents[1] / "docs" / file).write_text(page())
