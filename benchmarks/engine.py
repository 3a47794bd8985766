"""dynwf's engine beside Cloudflare's and DBOS: `python -m benchmarks.engine [--rounds N] [--only SCENARIO]`."""

from enum import StrEnum
from typing import Annotated

import typer

from benchmarks.bench import report
from benchmarks.engine_scenarios import IDLE_TENANTS, PARKED_RUNS, scale, steps, tenants, throughput, waking


class Scenario(StrEnum):
    STEPS = "steps"
    TENANTS = "tenants"
    THROUGHPUT = "throughput"
    SCALE = "scale"
    WAKING = "waking"


SCENARIOS = {
    Scenario.STEPS: steps,
    Scenario.TENANTS: tenants,
    Scenario.THROUGHPUT: throughput,
    Scenario.SCALE: scale,
    Scenario.WAKING: waking,
}

NOTES = [
    "A rate's p90 is from its slow end.",
    "miniflare accepts a run without waiting for it to be stored.",
    f"A loaded service has {PARKED_RUNS:,} parked runs and {IDLE_TENANTS:,} idle tenants.",
]


def main(
    rounds: Annotated[int, typer.Option(min=1, max=500, help="Timed rounds for each figure.")] = 5,
    only: Annotated[list[Scenario] | None, typer.Option(help="Run just this scenario. May be repeated.")] = None,
) -> None:
    """Measure dynwf beside miniflare and DBOS on the same work. Data goes to a temporary folder under TMPDIR."""
    report(
        {name: SCENARIOS[name] for name in only or Scenario}, rounds=rounds, peers=["miniflare", "DBOS"], notes=NOTES
    )


if __name__ == "__main__":
    typer.run(main)
