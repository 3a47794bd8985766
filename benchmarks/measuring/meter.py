"""What each piece of work costs a service: time, its own CPU, and the longest that it keeps another request waiting."""

import os
import statistics
import subprocess
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import psutil
import typer

from benchmarks.bench import Bench
from benchmarks.driving.dynwf_service import PROGRAM, Dynwf, after_checkout, start_dynwf
from benchmarks.driving.server import checked
from benchmarks.inputs.repos import Push, Repo
from benchmarks.measuring.stalls import Stalls, watch_stalls
from benchmarks.measuring.table import Cost, Row
from benchmarks.measuring.waiting import BenchmarkError


class Meter:
    def __init__(self, home: Path) -> None:
        self.home = home
        self.costs: list[Cost] = []
        self.dynwf: Dynwf
        self._stalls: Stalls

    @contextmanager
    def serving(self, **variables: str) -> Iterator[Dynwf]:
        with start_dynwf(self.home, **variables) as self.dynwf, watch_stalls(self.dynwf.http) as self._stalls:
            self.dynwf.http.timeout = 600
            yield self.dynwf

    @contextmanager
    def __call__(self, label: str) -> Iterator[None]:
        self._stalls.longest()
        cpu, began = self._cpu(), time.perf_counter()
        yield
        cost = Cost(label, time.perf_counter() - began, self._cpu() - cpu, self._stalls.longest())
        self.costs.append(cost)
        typer.echo(f"{cost.wall:8.2f} s, {cost.cpu:6.2f} s of CPU, {cost.stall * 1000:5.0f} ms  {label}", err=True)

    def repo(self, name: str, *lines: str, files: int = 5) -> Repo:
        """Whose pipeline has these lines after its checkout."""
        self.dynwf.add(repo := Repo(self.home, name, files=files, longest=10, pipeline=after_checkout(*lines)))
        return repo

    def build(self, label: str, push: Push, until: str = "complete") -> str:
        with self(label):
            _, run = self.dynwf.send(push)
            self.dynwf.follow(run, until)
        return run

    def get(self, about: str, run: str, *paths: str) -> None:
        """Each is read to its last byte. `RUN` stands for the id."""
        for path in paths:
            with self(f"{about}: GET {path}"):
                checked(self.dynwf.http.get(path.replace("RUN", run)))

    def command(self, about: str, run: str, *lines: str) -> None:
        http = self.dynwf.http
        token = http.headers["Authorization"].removeprefix("Bearer ")
        env = {name: value for name, value in os.environ.items() if not name.startswith("DYNWF_")}
        env |= {"DYNWF_URL": str(http.base_url), "DYNWF_TOKEN": token}
        for line in lines:
            argv: list[str | Path] = [PROGRAM, *line.replace("RUN", run).split()]
            with self(f"{about}: dynwf {line}"):
                done = subprocess.run(argv, env=env, cwd=self.home, stdin=subprocess.DEVNULL, capture_output=True)
            if done.returncode:
                raise BenchmarkError(f"dynwf {line} exited with {done.returncode}: {done.stderr[-2000:]!r}")

    def delete(self, about: str, path: str) -> None:
        """With the wait of a write that comes right behind it."""
        with self(f"{about}: delete it"):
            checked(self.dynwf.http.delete(path))
            checked(self.dynwf.http.get("/readyz"))

    def _cpu(self) -> float:
        times = psutil.Process(self.dynwf.pid).cpu_times()
        return times.user + times.system


def metered(bench: Bench, *parts: Callable[[Meter], None]) -> list[Row]:
    """Each part has a data folder of its own in each round. The times are medians, and the stall is the worst."""
    by_label: dict[str, list[Cost]] = {}
    for turn in range(bench.rounds):
        for part in parts:
            bench.machine.settle()
            part(meter := Meter(bench.home / f"{part.__name__}-{turn}"))
            for cost in meter.costs:
                by_label.setdefault(cost.label, []).append(cost)
    return [
        Cost(
            label,
            statistics.median(cost.wall for cost in costs),
            statistics.median(cost.cpu for cost in costs),
            max(cost.stall for cost in costs),
        )
        for label, costs in by_label.items()
    ]


def expect(what: str, found: Any, wanted: Any) -> None:
    if found != wanted:
        raise BenchmarkError(f"{what} should be {wanted!r}, not {found!r}.")
