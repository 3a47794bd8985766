"""Waiting that disturbs a measurement as little as possible."""

import os
import time
from collections.abc import Callable
from typing import TypeVar

import psutil

T = TypeVar("T")

POLL_SECONDS = 0.5
QUIET_CORES = 0.2


class BenchmarkError(Exception):
    """A system did not do the work, so there is no figure to report."""


def wait_for(what: str, probe: Callable[[], T | None], timeout: float = 600, *, poll: float = POLL_SECONDS) -> T:
    """Return the probe's first true answer. Timings come from the commands' own clocks, so polling can be slow."""
    deadline = time.monotonic() + timeout
    while time.monotonic() < deadline:
        time.sleep(poll)
        if answer := probe():
            return answer
    raise BenchmarkError(f"Waited {timeout:g} s for {what}.")


class Machine:
    """Lets one round's clean-up end before the next round starts, and counts how often it would not."""

    def __init__(self) -> None:
        self.starts = 0
        self.busy_starts = 0

    def settle(self, patience: float = 3) -> None:
        self.starts += 1
        os.sync()  # or one system's fsync would pay for the other's writes
        deadline = time.monotonic() + patience
        while sum(psutil.cpu_percent(interval=0.3, percpu=True)) / 100 > QUIET_CORES:
            if time.monotonic() > deadline:
                self.busy_starts += 1
                return
