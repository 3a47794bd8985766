"""Heavy jobs, each beside the plain way to do the same: `python -m benchmarks.heavy [--rounds N] [--only SCENARIO]`."""

from enum import StrEnum
from typing import Annotated

import typer

from benchmarks.bench import report
from benchmarks.by_hand import PLAIN
from benchmarks.heavy_scenarios import cache, docker, forks, logs, pnpm


class Scenario(StrEnum):
    CACHE = "cache"
    PNPM = "pnpm"
    FORKS = "forks"
    DOCKER = "docker"
    LOGS = "logs"


SCENARIOS = {
    Scenario.CACHE: cache,
    Scenario.PNPM: pnpm,
    Scenario.FORKS: forks,
    Scenario.DOCKER: docker,
    Scenario.LOGS: logs,
}


def main(
    rounds: Annotated[int, typer.Option(min=1, help="Timed rounds for each figure.")] = 3,
    only: Annotated[list[Scenario] | None, typer.Option(help="Run just this scenario. May be repeated.")] = None,
) -> None:
    """Measure caches, forks, Docker and logs. Data goes to a temporary folder under TMPDIR, and takes up to 3 GB."""
    notes = ["`npm ci`, the tar and the clones are timed once."]
    report({name: SCENARIOS[name] for name in only or Scenario}, rounds=rounds, peers=[PLAIN], notes=notes)


if __name__ == "__main__":
    typer.run(main)
