"""dynwf beside Buildbot: `python -m benchmarks.ci [--rounds N] [--only SCENARIO]`."""

from enum import StrEnum
from typing import Annotated

import typer

from benchmarks.bench import report
from benchmarks.ci_scenarios import builds, parking, reads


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
    report({name: SCENARIOS[name] for name in only or Scenario}, rounds=rounds, peers=["Buildbot"])


if __name__ == "__main__":
    typer.run(main)
