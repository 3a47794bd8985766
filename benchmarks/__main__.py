"""`python -m benchmarks [SCENARIO]... [--rounds N]`."""

from typing import Annotated

import typer

from benchmarks.bench import Scenario, report
from benchmarks.scenarios import (
    burst,
    ci,
    cluster,
    command_line,
    engine,
    features,
    heavy,
    laptop,
    pages,
    repo_page,
    reports,
    sizes,
    soak,
    store,
)

DEFAULT_ROUNDS: dict[Scenario, int] = {
    ci.headline: 20,
    **dict.fromkeys((ci.builds, ci.parking, ci.deploys, ci.reads), 20),
    burst.burst: 3,
    repo_page.repo_page: 50,
    command_line.commands: 20,
    laptop.local: 10,
    reports.requests: 1,
    store.store: 3,
    **dict.fromkeys((pages.pages, pages.browser), 5),
    **dict.fromkeys((engine.steps, engine.tenants, engine.throughput), 3),
    **dict.fromkeys((engine.scale, engine.waking), 3),
    **dict.fromkeys((heavy.cache, heavy.pnpm, heavy.forks), 3),
    **dict.fromkeys((heavy.docker, heavy.logs), 3),
    **dict.fromkeys((cluster.pg_steps, cluster.pg_starts), 3),
    **dict.fromkeys((cluster.pg_work, cluster.workers), 1),
    **dict.fromkeys((sizes.big_repo, sizes.matrix, sizes.chain, sizes.many_repos, features.features), 1),
}
ONLY_BY_NAME: dict[Scenario, int] = {soak.soak: 30}
ROUNDS = DEFAULT_ROUNDS | ONLY_BY_NAME
BY_NAME = {scenario.__name__: scenario for scenario in ROUNDS}


def main(
    scenarios: Annotated[
        list[str] | None, typer.Argument(help=f"By default all but soak: {', '.join(BY_NAME)}.")
    ] = None,
    rounds: Annotated[int | None, typer.Option(min=1, max=500, help="Timed rounds for each figure.")] = None,
) -> None:
    """Measure dynwf beside its peers on the same work. Data goes under TMPDIR, and takes up to 3 GB."""
    for name in set(scenarios or ()) - set(BY_NAME):
        raise typer.BadParameter(f"there is no scenario {name!r}; there are {', '.join(BY_NAME)}")
    for name in scenarios or [scenario.__name__ for scenario in DEFAULT_ROUNDS]:
        report(BY_NAME[name], rounds or ROUNDS[BY_NAME[name]])


typer.run(main)
