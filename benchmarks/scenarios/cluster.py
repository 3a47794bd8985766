"""On PostgreSQL: beside DBOS on the same server, with many workers, and what the database does for each thing."""

import statistics
from collections import defaultdict
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from benchmarks.bench import Bench
from benchmarks.driving.dynwf_service import Dynwf, pipeline, seconds, start_dynwf, start_workers
from benchmarks.driving.postgres import meter, new_cluster, start_postgres
from benchmarks.inputs.repos import Repo
from benchmarks.inputs.workflows import CHAIN, one_step
from benchmarks.measuring.table import Change, Count, Rate, Row
from benchmarks.peers import dbos_service
from benchmarks.scenarios.engine import BURST_RUNS, CHAIN_STEPS, SENDERS, WARM_UP_RUNS, chain, settle, time_steps, turns

WORKERS, RUNS_PER_WORKER, SLEEP_SECONDS = 8, 5, 3
METERED_CHAINS, METERED_STARTS, METERED_BUILDS = 3, 300, 20

_API_ALONE = {"DYNWF_WORKER": "false"}


def pg_steps(bench: Bench) -> list[Row]:
    """On PostgreSQL, the cost of a step that does nothing, in a sequence of them."""
    with start_postgres() as server, start_dynwf(bench.home / "dynwf", **new_cluster(server, bench.home)) as dynwf:
        dynwf.tenants.upload("chain", CHAIN["dynwf"])
        chain(dynwf.tenants)
        dbos = partial(dbos_service.run_chain, bench.home, CHAIN_STEPS, server.new_database())
        return [time_steps(bench, {"dynwf": partial(chain, dynwf.tenants), "DBOS": dbos})]


def pg_starts(bench: Bench) -> list[Row]:
    """On PostgreSQL, one-step runs from concurrent senders: over HTTP for dynwf, and in its own process for DBOS."""
    rows: list[Row] = []
    with start_postgres() as server:
        for executing, how in ((False, "with no worker"), (True, "while they execute")):
            rates: defaultdict[str, defaultdict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
            variables = new_cluster(server, bench.home) | ({} if executing else _API_ALONE)
            with start_dynwf(bench.home / how, **variables) as dynwf:
                dynwf.tenants.upload("busy", one_step("dynwf", "busy"))
                systems: dict[str, Callable[..., dict[str, float]]] = {
                    "dynwf": partial(_starts, dynwf),
                    "DBOS": partial(dbos_service.run_starts, bench.home, server.new_database()),
                }
                _starts(dynwf, runs=WARM_UP_RUNS, senders=SENDERS, executing=executing)
                for name in turns(bench, list(systems)):
                    settle(bench)
                    for what, rate in systems[name](runs=BURST_RUNS, senders=SENDERS, executing=executing).items():
                        rates[what][name].append(rate)
            rows += [Rate(f"Runs {what}, {how}", samples) for what, samples in rates.items()]
    return rows


def _starts(dynwf: Dynwf, *, runs: int, senders: int, executing: bool) -> dict[str, float]:
    if executing:
        return vars(dynwf.tenants.burst("busy", runs=runs, senders=senders))
    return {"accepted": dynwf.tenants.accept("busy", runs=runs, senders=senders)}


def pg_work(bench: Bench) -> list[Row]:
    """What PostgreSQL does for a step, a start and a whole run. They go one at a time, so few share a commit."""
    with start_postgres(metered=True) as server:
        with start_dynwf(bench.home / "api", **new_cluster(server, bench.home), **_API_ALONE) as dynwf:
            dynwf.tenants.upload("busy", one_step("dynwf", "busy"))
            starts = partial(dynwf.tenants.accept, "busy", runs=METERED_STARTS, senders=1)
            starts()
            rows = meter(server, "A start", METERED_STARTS, starts)
        with start_dynwf(bench.home / "dynwf", **new_cluster(server, bench.home)) as dynwf:
            dynwf.tenants.upload("chain", CHAIN["dynwf"])
            steps = METERED_CHAINS * CHAIN_STEPS
            chain(dynwf.tenants)
            rows += meter(
                server, "A step", steps, lambda: dynwf.wait_lightly(dynwf.tenants.create("chain", steps=steps))
            )
            dynwf.add(repo := Repo(bench.home, "work", files=10, pipeline=pipeline({"test": ["echo", "done"]})))
            first, *pushes = [repo.push() for _ in range(METERED_BUILDS + 1)]
            dynwf.build(first)
            rows += meter(
                server,
                "A one-command run",
                len(pushes),
                lambda: [dynwf.wait_lightly(dynwf.send(push)[1]) for push in pushes],
            )
    return rows


def workers(bench: Bench) -> list[Row]:
    """A backlog of runs whose one command sleeps, for workers with one slot each."""
    rates = defaultdict(list)
    repo = Repo(bench.home, "sleeping", files=10, pipeline=pipeline({"sleep": ["sleep", str(SLEEP_SECONDS)]}))
    with start_postgres() as server:
        for turn, count in enumerate(turns(bench, [1, WORKERS])):
            (home := bench.home / str(turn)).mkdir()
            rates[count].append(60 * _runs_a_second(server, home, repo, count))
    one, many = (statistics.median(rates[count]) for count in (1, WORKERS))
    return [
        Change(f"1 → {WORKERS} workers: runs finished a minute", round(one, 1), round(many, 1)),
        Count("Times as many", round(many / one, 2)),
    ]


def _runs_a_second(server: Any, home: Path, repo: Repo, count: int) -> float:
    """While there is a backlog: each worker's first run, which clones the repo, and its last are left out."""
    variables = new_cluster(server, home) | {"DYNWF_SLOTS": "1"}
    with start_dynwf(home / "api", **variables, **_API_ALONE) as api, start_workers(api, home, count, **variables):
        api.add(repo)
        pushes = [repo.push(f"refs/heads/branch-{n}") for n in range(count * RUNS_PER_WORKER)]
        runs = [api.send(push)[1] for push in pushes]
        for run in reversed(runs):
            api.wait(run)
        ends = sorted(seconds(api.get(run)["finished_at"]) for run in runs)
    # From the mean end of the first wave to that of the last but one.
    waves = [statistics.mean(ends[first : first + count]) for first in range(0, len(ends), count)]
    return count * (len(waves) - 2) / (waves[-2] - waves[0])
