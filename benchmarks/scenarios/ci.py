"""From a webhook to a deploy. Each scenario starts its own services, so none inherits another's state."""

import math
import os
import re
import time
from collections.abc import Callable, Sequence
from functools import partial
from typing import Protocol

from benchmarks.bench import Bench
from benchmarks.driving.dynwf_service import Dynwf, after_checkout, pipeline, start_dynwf
from benchmarks.driving.server import checked
from benchmarks.inputs.repos import MARKER, Commands, Push, Repo
from benchmarks.measuring.footprint import footprint, overlays
from benchmarks.measuring.table import Change, Row, Timing
from benchmarks.measuring.waiting import BenchmarkError, wait_for
from benchmarks.peers.act import Act
from benchmarks.peers.buildbot_service import start_buildbot

WARM_UPS = 2  # the first build clones, and the second is the first to fetch
TRUE_STEPS = 20
PARKED_RUNS = 200
READS_PER_ROUND = 3

CLOCK = ["sh", "-c", f"date +%s.%N && cat {MARKER}"]


class System(Protocol):
    name: str

    def build(self, push: Push) -> tuple[float, str]:
        """Send the webhook and wait for success. Return the time just before it was sent, and the run's id."""

    def output(self, run: str, step: str) -> str:
        """What the step's command printed."""


def builds(bench: Bench) -> list[Row]:
    """dynwf beside Buildbot: webhook to first command, and the cost of a step."""
    one_step = {"first": CLOCK}
    many_steps = {"first": CLOCK, **{f"true-{n}": ["true"] for n in range(TRUE_STEPS)}, "last": CLOCK}
    small = Repo(bench.home, "small", files=50, pipeline=pipeline(one_step))
    large = Repo(bench.home, "large", files=7000, pipeline=pipeline(one_step))
    chain = Repo(bench.home, "chain", files=50, pipeline=pipeline(many_steps))
    projects = {small: one_step, large: one_step, chain: many_steps}
    with start_dynwf(bench.home / "dynwf") as dynwf, start_buildbot(bench.home / "buildbot", projects) as buildbot:
        for repo in projects:
            dynwf.add(repo)
        systems: list[System] = [dynwf, buildbot]
        return [
            Timing("Webhook to first command, 50 files", _alternate(bench, systems, small, _first_command)),
            Timing("Webhook to first command, 7,000 files", _alternate(bench, systems, large, _first_command)),
            Timing("One `true` step", _alternate(bench, systems, chain, _step_cost)),
        ]


def headline(bench: Bench) -> list[Row]:
    """From a webhook to a sandboxed command on the new commit, beside act's start of a command on the host."""
    rows: list[Row] = []
    act = Act(bench.home / "act")
    with start_dynwf(bench.home / "dynwf") as dynwf:
        for files in (50, 7000):
            dynwf.add(repo := Repo(bench.home, f"headline-{files}", files=files, pipeline=pipeline({"first": CLOCK})))
            ours, theirs = [], []
            for _ in range(WARM_UPS + bench.rounds):
                push = repo.push()
                bench.machine.settle()
                ours.append(_first_command(dynwf, push))
                bench.machine.settle()
                theirs.append(act.first_command())
            samples = {dynwf.name: ours[WARM_UPS:], act.name: theirs[WARM_UPS:]}
            rows.append(Timing(f"To the first command, {files:,} files", samples))
    return rows


def _alternate(
    bench: Bench, systems: Sequence[System], repo: Repo, measure: Callable[[System, Push], float]
) -> dict[str, list[float]]:
    """Every system builds each new commit, one system at a time, and they take turns to go first."""
    for _ in range(WARM_UPS):
        push = repo.push()
        for system in systems:
            measure(system, push)
    samples: dict[str, list[float]] = {system.name: [] for system in systems}
    for turn in range(bench.rounds):
        push = repo.push()
        for system in reversed(systems) if turn % 2 else systems:
            bench.machine.settle()
            samples[system.name].append(measure(system, push))
    return samples


def _first_command(system: System, push: Push) -> float:
    sent, run = system.build(push)
    return printed_time(system, run, "first", push) - sent


def _step_cost(system: System, push: Push) -> float:
    _, run = system.build(push)
    # The end of the first clock step and the start of the last add up to one more step.
    return (printed_time(system, run, "last", push) - printed_time(system, run, "first", push)) / (TRUE_STEPS + 1)


def printed_time(system: System, run: str, step: str, push: Push) -> float:
    """The time that a `CLOCK` step printed, provided that it saw the pushed commit's files."""
    output = re.sub("(?m)^dynwf: .*\n", "", system.output(run, step))
    if output.split()[1:] != [push.marker]:
        raise BenchmarkError(f"{system.name}'s step {step} should print a time and {push.marker}, not {output!r}.")
    return float(output.split()[0])


def parking(bench: Bench) -> list[Row]:
    """What waiting runs cost, each with a workspace that it has written to, and how fast one wakes."""
    commands = {"build": ["cp", MARKER, "built"], "deploy": ["sh", "-c", "date +%s.%N && cat built"]}
    repo = Repo(bench.home, "gated", files=50, pipeline=pipeline(commands, approve_before="deploy"))
    push = repo.push()
    host_overlays = overlays(os.getpid())
    with start_dynwf(bench.home / "dynwf") as dynwf:
        dynwf.add(repo)
        for run in _park(dynwf, repo, WARM_UPS):
            _wake(dynwf, run, push)
        bench.machine.settle()
        before = footprint(dynwf.pid, host_overlays=host_overlays)
        parked = _park(dynwf, repo, PARKED_RUNS)
        bench.machine.settle()
        after = footprint(dynwf.pid, host_overlays=host_overlays)
        wakes = []
        for run in parked[: bench.rounds]:
            bench.machine.settle()
            wakes.append(_wake(dynwf, run, push))
    label = f"0 → {PARKED_RUNS} parked runs"
    return [
        Change(f"{label}: descendant processes", before.descendants, after.descendants),
        Change(f"{label}: overlay mounts", before.overlays, after.overlays),
        Change(f"{label}: threads", before.threads, after.threads),
        Change(f"{label}: open descriptors", before.descriptors, after.descriptors),
        Change(f"{label}: resident MiB", round(before.resident_bytes / 2**20), round(after.resident_bytes / 2**20)),
        Timing("Approval to next command", {dynwf.name: wakes}),
    ]


def deploys(bench: Bench) -> list[Row]:
    """Through an environment's gate, with its secret, each time of a newer commit than the one that is deployed."""
    source = after_checkout(
        f'await step.run("build", ws, "cp {MARKER} built")',
        'script = "date +%s.%N && test $KEY && cat built"',
        'await step.run("deploy", ws, ["sh", "-c", script], secrets=["KEY"], environment="production")',
    )
    rows: list[Row] = []
    with start_dynwf(bench.home / "dynwf") as dynwf:
        for files in (50, 7000):
            repo, samples = Repo(bench.home, f"deployed-{files}", files=files, pipeline=source), []
            dynwf.add(repo)
            checked(dynwf.http.put(f"/api/v1/repos/{repo.name}/environments/production", json={}))
            dynwf.set_secret(repo, "KEY", "the-deploy-key", "production")
            for _ in range(WARM_UPS + bench.rounds):
                _, run = dynwf.send(push := repo.push())
                wait_for(f"dynwf's run {run} to reach its gate", partial(dynwf.is_parked, run, "deploy"))
                bench.machine.settle()
                samples.append(_wake(dynwf, run, push))
            rows.append(Timing(f"Approval to the deploy command, {files:,} files", {dynwf.name: samples[WARM_UPS:]}))
    return rows


def _park(dynwf: Dynwf, repo: Repo, count: int) -> list[str]:
    runs = [dynwf.start(repo) for _ in range(count)]
    for run in runs:
        if not dynwf.is_parked(run):
            wait_for(f"dynwf's run {run} to park", partial(dynwf.is_parked, run))
    return runs


def _wake(dynwf: Dynwf, run: str, push: Push) -> float:
    sent = time.time()
    dynwf.approve(run)
    dynwf.wait(run)
    return printed_time(dynwf, run, "deploy", push) - sent


def reads(bench: Bench) -> list[Row]:
    """The API's latency, to the last byte, on a small run and on a large one."""
    rows: list[Row] = []
    with start_dynwf(bench.home / "dynwf") as dynwf:
        for size, steps, log_bytes in (("small", 3, 6_000), ("large", 300, 20_000_000)):
            repo = Repo(bench.home, size, files=50, pipeline=pipeline(_noisy(steps, log_bytes)))
            dynwf.add(repo)
            _, run = dynwf.build(repo.push())
            if (logged := len(checked(dynwf.http.get(f"/api/v1/runs/{run}/logs")).content)) < log_bytes:
                raise BenchmarkError(f"The {size} run's log has {logged} bytes of the {log_bytes} that it printed.")
            # The list is read when this run is the newest, so it is on the first page.
            for route in ("/runs", "/runs/{id}", "/runs/{id}/logs"):
                bench.machine.settle()
                url = "/api/v1" + route.format(id=run)
                samples = [_read(dynwf, url) for _ in range(WARM_UPS + bench.rounds * READS_PER_ROUND)]
                label = f"GET {route}, {steps} steps, {log_bytes / 1e6:g} MB"
                rows.append(Timing(label, {dynwf.name: samples[WARM_UPS:]}))
    return rows


def _noisy(steps: int, log_bytes: int) -> Commands:
    """Steps that together print at least `log_bytes`, in numbered lines."""
    line = "tests/test_module.py::test_case[%08.0f] PASSED"
    lines = math.ceil(log_bytes / steps / len(line % 0 + "\n"))
    return {f"test-{n}": ["seq", "-f", line, str(n * lines + 1), str((n + 1) * lines)] for n in range(steps)}


def _read(dynwf: Dynwf, url: str) -> float:
    start = time.perf_counter()
    checked(dynwf.http.get(url))
    return time.perf_counter() - start
