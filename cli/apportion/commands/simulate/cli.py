"""The command line of `apportion simulate`."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from apportion.options import DEFAULT_CURRENCY, DEFAULT_TIME_ZONE, AsJson, Currency, Page, TimeZone
from apportion_loadgen.simulator.policies.registry import simulator_entries


class Engine(StrEnum):
    FLUID = "fluid"
    REQUEST = "request"
    ALL_FLUID = "all-fluid"


def _policy_help() -> str:
    entries = simulator_entries()
    left_out = [name for name, entry in entries.items() if not entry.by_default]
    return f"One of {', '.join(entries)}; repeat it to compare. The default is all but {', '.join(left_out)}."


def simulate(
    scenario: Annotated[
        Path | None, typer.Argument(metavar="[SCENARIO]", help="A scenario file. The default is a built-in one.")
    ] = None,
    policy: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME", help=_policy_help()),
    ] = None,
    engine: Annotated[
        Engine,
        typer.Option(
            help="request is the reference; fluid is for days of traffic. "
            "Both run queues message by message, and all-fluid does not."
        ),
    ] = Engine.FLUID,
    seed: Annotated[int, typer.Option(min=0, help="The same seed gives the same result.")] = 0,
    report: Page = None,
    currency: Currency = DEFAULT_CURRENCY,
    time_zone: TimeZone = DEFAULT_TIME_ZONE,
    as_json: AsJson = False,
) -> None:
    """Compare policies on simulated pods, under recorded or synthetic traffic."""
    from apportion.commands.simulate.run import run_simulation
    from apportion.notation import Notation

    run_simulation(scenario, policy or [], engine.value, seed, report, Notation.of(currency, time_zone), as_json)
