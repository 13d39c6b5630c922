"""Facts about command lines, from their parsers. Reading --help instead would tie the facts to its wording."""

import argparse
import importlib
import json
import re
from enum import EnumType

import typer

from apportion.main import app
from support.command import apportion
from support.surface.limits import accepts

_TOOLS = {
    "apportion_loadgen": "apportion_loadgen.__main__",
    "apportion_loadgen.jobs": "apportion_loadgen.jobs.__main__",
    "apportion_loadgen.model_server": "apportion_loadgen.model_server.__main__",
    "apportion_loadgen.sample_app": "apportion_loadgen.sample_app",
}
# Its default is the machine's number of cores.
_NO_FIXED_DEFAULT = "apportion_loadgen.jobs replay --cores"


def command_facts():
    yield from _typer_facts("apportion", typer.main.get_command(app))
    # The parser takes any policy. The command ends its refusal of an unknown one with those that it has.
    known = apportion("simulate", "--policy=unknown", code=2).stderr.rpartition(":")[2]
    yield from (f"apportion simulate --policy takes {name}" for name in re.findall(r"[\w-]+", known))


def tool_facts():
    for name, module in _TOOLS.items():
        yield from _argparse_facts(name, importlib.import_module(module).build_parser())


def _typer_facts(name, command):
    required, position = [], 0
    for parameter in command.params:
        if parameter.param_type_name == "argument":
            position += 1
            spellings = [f"argument-{position}"]
        else:
            spellings = sorted([*parameter.opts, *parameter.secondary_opts], key=lambda flag: flag[:2] != "--")
        subject = f"{name} {spellings[0]}"
        required += spellings[:1] * parameter.required
        takes = "no value" if getattr(parameter, "is_flag", False) else "a value"
        repeats = parameter.multiple or parameter.nargs == -1
        yield from _parameter_facts(subject, spellings[1:], takes, repeats, parameter.default)
        yield accepts(subject, _typer_limits(parameter.type_descriptor))
        if parameter.envvar:
            yield f"{subject} reads ${parameter.envvar}"
    yield accepts(name, {"required": sorted(required)})
    for word, subcommand in getattr(command, "commands", {}).items():
        yield from _typer_facts(f"{name} {word}", subcommand)


def _typer_limits(descriptor):
    kind, declared = descriptor.annotation, descriptor.parameter_info
    limits = {"minimum": declared.min, "maximum": declared.max}
    if isinstance(kind, EnumType):
        limits["enum"] = sorted(member.value for member in kind)
    if kind is int:
        limits["multipleOf"] = 1
    return {name: limit for name, limit in limits.items() if limit is not None}


def _argparse_facts(name, parser):
    required, position = [], 0
    # argparse has no public way to list a parser's options.
    for action in parser._actions:
        if isinstance(action, argparse._SubParsersAction):
            for word, subparser in action.choices.items():
                yield from _argparse_facts(f"{name} {word}", subparser)
        elif not isinstance(action, argparse._HelpAction):
            position += not action.option_strings
            spellings = sorted(action.option_strings, key=lambda flag: flag[:2] != "--") or [f"argument-{position}"]
            subject = f"{name} {spellings[0]}"
            required += spellings[:1] * action.required
            takes = "no value" if action.nargs == 0 else "a value"
            default = None if subject == _NO_FIXED_DEFAULT else action.default
            yield from _parameter_facts(
                subject, spellings[1:], takes, isinstance(action, argparse._AppendAction), default
            )
            yield accepts(subject, {"enum": sorted(action.choices)} if action.choices else {})
    yield accepts(name, {"required": sorted(required)})


def _parameter_facts(subject, other_spellings, takes, repeats, default):
    yield f"{subject} takes {takes}"
    yield from (f"{subject} is also {spelling}" for spelling in other_spellings)
    if repeats:
        yield f"{subject} repeats"
    if default is not None:
        yield f"{subject} default {json.dumps(default)}"
