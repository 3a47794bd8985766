"""Running scenarios, each in a temporary folder of its own, and printing their figures."""

import inspect
import os
import platform
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import typer
from rich.console import Console

from benchmarks.measuring.table import Row, table
from benchmarks.measuring.waiting import BenchmarkError, Machine


@dataclass(frozen=True)
class Bench:
    home: Path
    rounds: int
    machine: Machine


Scenario = Callable[[Bench], list[Row]]


def report(scenario: Scenario, rounds: int) -> None:
    machine = Machine()
    typer.echo(f"{scenario.__name__}: {inspect.getdoc(scenario)}")
    with tempfile.TemporaryDirectory(prefix="dynwf-bench-") as home:
        try:
            rows = scenario(Bench(Path(home), rounds, machine))
        except BenchmarkError as error:
            typer.echo("\n\n".join([str(error), *getattr(error, "__notes__", [])]), err=True)
            raise typer.Exit(1) from None
    caption = (
        f"{rounds} rounds on {os.cpu_count()} {platform.machine()} cores, Python {platform.python_version()}. "
        "A ratio is of medians; above 1, dynwf is faster. A rate's p90 is from its slow end. "
        f"The machine was still busy before {machine.busy_starts} of {machine.starts} measurements."
    )
    Console(width=150).print(table(rows, caption))
