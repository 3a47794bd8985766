"""The engine, beside Cloudflare's and DBOS. Each scenario starts its own services, so none inherits another's state."""

import secrets
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import psutil

from benchmarks.bench import Bench
from benchmarks.driving.dynwf_service import Dynwf, database, start_dynwf
from benchmarks.driving.tenants import PATIENCE_SECONDS, FirstRun, Tenants
from benchmarks.inputs import cloning
from benchmarks.inputs.workflows import CHAIN, PARKING, one_step
from benchmarks.measuring.table import Change, Rate, Row, Timing
from benchmarks.measuring.waiting import BenchmarkError, wait_for
from benchmarks.peers import dbos_service
from benchmarks.peers.miniflare_service import start_miniflare

T = TypeVar("T")

CHAIN_STEPS = 500
CHAIN_POLL_SECONDS = 1.5  # Reading a long run takes time from its steps, so the first look should find it complete.
WARM_UP_TENANTS = 3
TENANTS_PER_ROUND = 8
PAUSE_SECONDS = 0.1  # between new tenants, so that one's clean-up is not part of the next one's time
WARM_UP_RUNS = 100
BURST_RUNS = 500
SENDERS = 16
PARKED_RUNS = 100_000
IDLE_TENANTS = 1_000_000
IDLE_SECONDS = 5
JOURNAL_STEPS = (1_000, 10_000)


def steps(bench: Bench) -> list[Row]:
    """The cost of a step that does nothing, in a sequence of them."""
    with (
        start_dynwf(bench.home / "dynwf") as dynwf,
        start_miniflare(bench.home / "miniflare", deployed=CHAIN["miniflare"]) as miniflare,
    ):
        dynwf.tenants.upload("chain", CHAIN["dynwf"])
        for system in (dynwf.tenants, miniflare):
            chain(system)
        chains = {
            "dynwf": partial(chain, dynwf.tenants),
            "miniflare": partial(chain, miniflare),
            "DBOS": partial(dbos_service.run_chain, bench.home, CHAIN_STEPS),
        }
        return [time_steps(bench, chains)]


def time_steps(bench: Bench, chains: Mapping[str, Callable[[], tuple[Any, int]]]) -> Timing:
    samples = defaultdict(list)
    for name in turns(bench, list(chains)):
        settle(bench)
        output, journaled = chains[name]()
        if (output["total"], journaled) != (CHAIN_STEPS, CHAIN_STEPS + 2):
            raise BenchmarkError(f"{name}'s chain of {CHAIN_STEPS} gave {output} and journaled {journaled} steps.")
        # The end of the first clock step and the start of the last add up to one more step.
        samples[name].append(output["seconds"] / (CHAIN_STEPS + 1))
    return Timing("A no-op step", samples)


def chain(system: Tenants) -> tuple[Any, int]:
    completed = partial(system.completed, system.create("chain", steps=CHAIN_STEPS))
    done = wait_for(f"{system.name}'s chain to complete", completed, PATIENCE_SECONDS, poll=CHAIN_POLL_SECONDS)
    return done.output, done.steps


def tenants(bench: Bench) -> list[Row]:
    """A new tenant's one-step run. dynwf loads a source when it is uploaded, and miniflare when it first runs."""
    samples: dict[str, list[FirstRun]] = defaultdict(list)
    with start_dynwf(bench.home / "dynwf") as dynwf, start_miniflare(bench.home / "miniflare") as miniflare:
        systems = [dynwf.tenants, miniflare]
        for system in systems:
            _first_runs(system, WARM_UP_TENANTS)
        for system in turns(bench, systems):
            settle(bench)
            samples[system.name] += _first_runs(system, TENANTS_PER_ROUND)
    return [
        Timing(
            "New tenant: create to complete", {name: [run.from_create for run in samples[name]] for name in samples}
        ),
        Timing(
            "New tenant: upload to complete", {name: [run.from_upload for run in samples[name]] for name in samples}
        ),
    ]


def _first_runs(system: Tenants, count: int) -> list[FirstRun]:
    runs = []
    for _ in range(count):
        time.sleep(PAUSE_SECONDS)
        runs.append(system.first_run())
    return runs


def throughput(bench: Bench) -> list[Row]:
    """One-step runs of one workflow, created by concurrent senders while the engine executes them."""
    completed, accepted = defaultdict(list), defaultdict(list)

    def measure(system: Tenants) -> None:
        system.burst("busy", runs=WARM_UP_RUNS, senders=SENDERS)
        settle(bench)
        burst = system.burst("busy", runs=BURST_RUNS, senders=SENDERS)
        completed[system.name].append(burst.completed)
        accepted[system.name].append(burst.accepted)

    # A new service for each sample, as miniflare keeps a database open for every run that it has ever had.
    for turn, name in enumerate(turns(bench, ["dynwf", "miniflare"])):
        home, source = bench.home / str(turn), one_step(name, "busy")
        if name == "dynwf":
            with start_dynwf(home) as dynwf:
                dynwf.tenants.upload("busy", source)
                measure(dynwf.tenants)
        else:
            with start_miniflare(home, deployed=source) as miniflare:
                measure(miniflare)
    return [Rate("One-step runs completed", completed), Rate("Runs accepted", accepted)]


def scale(bench: Bench) -> list[Row]:
    """A service with many parked runs and idle tenants, against an empty one."""
    empty, full = homes = [bench.home / "empty", bench.home / "full"]
    idle = f"idle-{secrets.token_hex(8)}"
    with start_dynwf(empty):
        pass  # so that no timed start has to create the schema
    with start_dynwf(full) as dynwf:
        dynwf.tenants.upload(idle, one_step("dynwf", "idle"))
        parked = _park(dynwf, "parking", steps=1)
    runs = cloning.clone(database(full), cloning.RUN, parked, PARKED_RUNS - 1)
    cloned_tenants = cloning.clone(database(full), cloning.TENANT, idle, IDLE_TENANTS - 1)

    starts, resident = defaultdict(list), defaultdict(list)
    latencies: dict[Path, list[float]] = defaultdict(list)
    for home in turns(bench, homes):
        settle(bench)
        with start_dynwf(home) as dynwf:
            starts[home].append(dynwf.start_up_seconds)
            first_runs = _first_runs(dynwf.tenants, WARM_UP_TENANTS + TENANTS_PER_ROUND)[WARM_UP_TENANTS:]
            latencies[home] += [run.from_create for run in first_runs]
            resident[home].append(psutil.Process(dynwf.pid).memory_info().rss / 1e6)
    with start_dynwf(empty) as unloaded, start_dynwf(full) as dynwf:
        settle(bench)
        cpu = _cpu_percent([unloaded.pid, dynwf.pid])
        _, marker = _wake(dynwf, run := secrets.choice(runs))
        dynwf.tenants.expect(run, [1, marker], steps=2)
        dynwf.tenants.expect(dynwf.tenants.create(secrets.choice(cloned_tenants), n=0), ["idle", 0], steps=1)

    return [
        Change("Empty → loaded: resident MB", round(max(resident[empty]), 1), round(max(resident[full]), 1)),
        Change("Empty → loaded: idle CPU, % of a core", round(cpu[0], 1), round(cpu[1], 1)),
        Timing("Start-up, empty", {"dynwf": starts[empty]}),
        Timing("Start-up, loaded", {"dynwf": starts[full]}),
        Timing("New tenant: create to complete, empty", {"dynwf": latencies[empty]}),
        Timing("New tenant: create to complete, loaded", {"dynwf": latencies[full]}),
    ]


def _cpu_percent(pids: Sequence[int]) -> list[float]:
    processes = [psutil.Process(pid) for pid in pids]
    for process in processes:
        process.cpu_percent()  # starts its interval
    time.sleep(IDLE_SECONDS)
    return [process.cpu_percent() for process in processes]


def waking(bench: Bench) -> list[Row]:
    """From an event to the end of a run with a long journal, in a process that has never seen the run."""
    home = bench.home / "dynwf"
    with start_dynwf(home) as dynwf:
        parked = {count: _park(dynwf, f"steps-{count}", steps=count) for count in JOURNAL_STEPS}
    copies = {count: cloning.clone(database(home), cloning.RUN, run, bench.rounds) for count, run in parked.items()}
    samples = defaultdict(list)
    with start_dynwf(home) as dynwf:
        _first_runs(dynwf.tenants, WARM_UP_TENANTS)
        for count in turns(bench, JOURNAL_STEPS):
            settle(bench)
            run = copies[count].pop()
            sent, marker = _wake(dynwf, run)
            wait_for(f"dynwf's run {run} to end", partial(dynwf.has_ended, f"steps-{count}", run), PATIENCE_SECONDS)
            samples[count].append(dynwf.tenants.expect(run, [count, marker], steps=count + 1).at - sent)
    return [Timing(f"Waking a run with {count:,} finished steps", {"dynwf": samples[count]}) for count in JOURNAL_STEPS]


def _park(dynwf: Dynwf, tenant: str, *, steps: int) -> str:
    dynwf.tenants.upload(tenant, PARKING)
    run = dynwf.tenants.create(tenant, steps=steps)
    wait_for(f"dynwf's run {run} to park", partial(dynwf.is_parked, run), PATIENCE_SECONDS, poll=CHAIN_POLL_SECONDS)
    return run


def _wake(dynwf: Dynwf, run: str) -> tuple[float, str]:
    """The time just before the event was sent, and its payload."""
    marker, sent = secrets.token_hex(8), time.time()
    dynwf.send_event(run, "wake", marker)
    return sent, marker


def turns(bench: Bench, subjects: Sequence[T]) -> Iterator[T]:
    """Each subject once a round, taking turns to go first."""
    for turn in range(bench.rounds):
        yield from reversed(subjects) if turn % 2 else subjects


def settle(bench: Bench) -> None:
    bench.machine.settle(patience=0.5)
