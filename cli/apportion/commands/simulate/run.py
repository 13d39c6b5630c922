"""`apportion simulate`: run policies through a scenario and compare them."""

from collections.abc import Sequence
from pathlib import Path

from rich.progress import BarColumn, Progress, TaskID, TextColumn, TimeElapsedColumn

from apportion.notation import Notation
from apportion.report.files import check_page_path, write_page
from apportion.terminal import console, print_json, show, table
from apportion_loadgen.simulator.builtin import builtin_scenario
from apportion_loadgen.simulator.policies.registry import build_policy, check_policy, default_policies
from apportion_loadgen.simulator.run import check_engine, simulate
from apportion_loadgen.simulator.scenario import Scenario
from apportion_loadgen.simulator.scenario_reader import read_scenario
from apportion_loadgen.simulator.scoring import Score
from apportion_loadgen.simulator.world.conditions import build_conditions

# A frontier is traced by running again with replicas this much dearer, and this much cheaper.
FRONTIER_PRICE_FACTOR = 4

# Costs are shown as a share of the first of these that ran.
RIVALS = ("keda-tuned", "hpa-tuned")


def run_simulation(
    path: Path | None,
    names: Sequence[str],
    engine: str,
    seed: int,
    report: Path | None,
    notation: Notation,
    as_json: bool,
) -> None:
    scenario = read_scenario(path) if path else builtin_scenario()
    check_engine(engine, scenario)
    names = list(dict.fromkeys(names or default_policies(scenario)))
    for name in names:
        check_policy(name, scenario)
    check_page_path(report)
    errors = console(stderr=True)
    for app in scenario.apps:
        if app.load.gaps:
            errors.print(f"The trace of {app.key} has {app.load.gaps} gaps; each holds the value before it.")

    outcomes: dict[str, Score] = {}
    settings: dict[str, dict[str, list[float]]] = {}
    frontiers: dict[str, list[Score]] = {name: [] for name in names}
    columns = (TextColumn("{task.description}", markup=False), BarColumn(), TimeElapsedColumn())
    with Progress(*columns, console=errors, transient=True, disable=not errors.is_terminal) as progress:
        for factor in (1 / FRONTIER_PRICE_FACTOR, 1, FRONTIER_PRICE_FACTOR) if report else (1,):
            priced = scenario.repriced(factor)
            conditions = build_conditions(priced, seed)
            for name in names:
                title = name if factor == 1 else f"{name} at {factor:g} times the price, for the frontier"
                if not errors.is_terminal:
                    errors.print(f"Running {title}.")
                task = progress.add_task(title, total=None)
                policy = build_policy(name, priced, conditions)

                def advance(tick: int, task: TaskID = task) -> None:
                    progress.update(task, completed=tick, total=scenario.ticks)

                frontiers[name].append(simulate(priced, conditions, policy, engine, seed, advance))
                progress.remove_task(task)
                if factor == 1:
                    outcomes[name], settings[name] = frontiers[name][-1], policy.settings
                    for note in policy.notes:
                        errors.print(f"{name}: {note}")

    if report:
        from apportion.commands.simulate.page import SimulationResults, simulation_page  # plotly loads slowly.

        results = SimulationResults(
            scenario, conditions.rate[scenario.train_ticks :], outcomes, frontiers, engine, seed
        )
        write_page(report, simulation_page(results, notation))
        errors.print(f"Wrote {report}.")
    if as_json:
        keys = [app.key for app in scenario.apps]
        policies = {name: outcome.described(keys, settings[name]) for name, outcome in outcomes.items()}
        print_json({"scenario": scenario.name, "engine": engine, "seed": seed, "policies": policies})
    else:
        _show(scenario, outcomes)


def _show(scenario: Scenario, outcomes: dict[str, Score]) -> None:
    rival = next((name for name in RIVALS if name in outcomes), None)
    reference = outcomes[rival].summary()["cost"] if rival else 0
    optional = [f">Of {rival}"] * bool(reference) + [">Rent"] * bool(scenario.pool.burst)
    used, heading = ("gpuHours", ">GPU-hours") if scenario.has_engines else ("replicaHours", ">Replica-hours")
    rows = table("Policy", ">Cost", *optional, heading, ">Violations", ">Changes")
    for name, outcome in outcomes.items():
        summary = outcome.summary()
        ratio = [f"{summary['cost'] / reference:.2f}"] if reference else []
        rent = [f"{summary['rentedCost']:.2f}"] if scenario.pool.burst else []
        counts = f"{summary[used]:.1f}", f"{summary['violationShare']:.2%}", str(summary["scaleChanges"])
        rows.add_row(name, f"{summary['cost']:.2f}", *ratio, *rent, *counts)
    hours = scenario.spec.test_seconds / 3600
    cost = "price, rent included, plus penalties" if scenario.pool.burst else "price plus penalties"
    apps = "1 app" if len(scenario.apps) == 1 else f"{len(scenario.apps)} apps"
    show(f"{scenario.name}: {apps} over {hours:.3g}h. Cost is {cost}.", rows)
