"""Running scenarios, each in a temporary folder of its own, and printing their figures."""

import os
import platform
import tempfile
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import typer
from rich.console import Console

from benchmarks.table import Row, table
from benchmarks.waiting import BenchmarkError, Machine


@dataclass(frozen=True)
class Bench:
    home: Path
    rounds: int
    machine: Machine


def report(
    scenarios: Mapping[str, Callable[[Bench], list[Row]]],
    *,
    rounds: int,
    peers: Sequence[str],
    notes: Sequence[str] = (),
) -> None:
    machine = Machine()
    sections = []
    for name, scenario in scenarios.items():
        typer.echo(f"Measuring {name}...", err=True)
        with tempfile.TemporaryDirectory(prefix="dynwf-bench-") as home:
            try:
                sections.append(scenario(Bench(Path(home), rounds, machine)))
            except BenchmarkError as error:
                typer.echo("\n\n".join([str(error), *getattr(error, "__notes__", [])]), err=True)
                raise typer.Exit(1) from None
    caption = [
        f"{rounds} rounds on {os.cpu_count()} {platform.machine()} cores, Python {platform.python_version()}.",
        "The ratio is of medians; above 1, dynwf is faster.",
        *notes,
        f"The machine was still busy before {machine.busy_starts} of {machine.starts} measurements.",
    ]
    Console(width=90 + 30 * len(peers)).print(table(sections, peers=peers, caption=" ".join(caption)))
