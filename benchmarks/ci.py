"""dynwf beside Buildbot: `python -m benchmarks.ci [--rounds N] [--only SCENARIO]`."""

import os
import platform
import tempfile
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer
from rich.console import Console

from benchmarks.ci_scenarios import Bench, builds, parking, reads
from benchmarks.table import table
from benchmarks.waiting import BenchmarkError, Machine


class Scenario(StrEnum):
    BUILDS = "builds"
    PARKING = "parking"
    READS = "reads"


SCENARIOS = {Scenario.BUILDS: builds, Scenario.PARKING: parking, Scenario.READS: reads}


def main(
    rounds: Annotated[int, typer.Option(min=1, help="Timed rounds for each figure.")] = 20,
    only: Annotated[list[Scenario] | None, typer.Option(help="Run just this scenario. May be repeated.")] = None,
) -> None:
    """Measure dynwf beside Buildbot on the same work. Data goes to a temporary folder under TMPDIR."""
    machine = Machine()
    sections = []
    for scenario in only or Scenario:
        typer.echo(f"Measuring {scenario}...", err=True)
        with tempfile.TemporaryDirectory(prefix="dynwf-bench-") as home:
            try:
                sections.append(SCENARIOS[scenario](Bench(Path(home), rounds, machine)))
            except BenchmarkError as error:
                typer.echo("\n\n".join([str(error), *getattr(error, "__notes__", [])]), err=True)
                raise typer.Exit(1) from None
    caption = (
        f"{rounds} rounds on {os.cpu_count()} {platform.machine()} cores, Python {platform.python_version()}. "
        "The ratio is of medians; above 1, dynwf is faster. "
        f"The machine was still busy before {machine.busy_starts} of {machine.starts} measurements."
    )
    Console(width=120).print(table(sections, peer="Buildbot", caption=caption))


if __name__ == "__main__":
    typer.run(main)
