"""The client of the routes for tenants and runs. No time is returned for a run whose result is wrong."""

import asyncio
import json
import secrets
import time
from collections.abc import Coroutine
from contextlib import AsyncExitStack
from dataclasses import dataclass
from datetime import datetime
from typing import Any, TypeVar

import httpx

from benchmarks.driving.connection import Connection, connection
from benchmarks.driving.server import checked
from benchmarks.inputs.workflows import one_step
from benchmarks.measuring.waiting import BenchmarkError, wait_for

T = TypeVar("T")

PATIENCE_SECONDS = 120


@dataclass(frozen=True)
class Completed:
    output: Any
    steps: int
    at: float
    """By the engine's own record, in Unix seconds."""


@dataclass(frozen=True)
class FirstRun:
    """Seconds until the client learns that a new tenant's run is complete."""

    from_upload: float
    from_create: float


@dataclass(frozen=True)
class Burst:
    """Runs per second, from the first request to the last answer and to the last completion."""

    accepted: float
    completed: float


class Tenants:
    def __init__(self, name: str, http: httpx.Client) -> None:
        self.name = name
        self._http = http

    def upload(self, tenant: str, source: str) -> None:
        checked(self._http.put(f"/api/v1/tenants/{tenant}", json={"source": source}))

    def create(self, tenant: str, **params: object) -> str:
        return str(checked(self._http.post(f"/api/v1/tenants/{tenant}/runs", json={"params": params})).json()["id"])

    def completed(self, run: str) -> Completed | None:
        found = checked(self._http.get(f"/api/v1/runs/{run}")).json()
        if found["status"] in {"errored", "terminated"}:
            raise BenchmarkError(f"{self.name}'s run {run} ended {found['status']}: {found['error']}")
        if found["status"] != "complete":
            return None
        return Completed(found["output"], len(found["steps"]), datetime.fromisoformat(found["finished_at"]).timestamp())

    def expect(self, run: str, output: object, *, steps: int) -> Completed:
        """Wait for the run to complete, with this output and this many steps in its journal."""
        what = f"{self.name}'s run {run}"
        done = self.completed(run) or wait_for(f"{what} to complete", lambda: self.completed(run), PATIENCE_SECONDS)
        if (done.output, done.steps) != (output, steps):
            raise BenchmarkError(f"{what} gave {done.output!r} in {done.steps} steps, not {output!r} in {steps}.")
        return done

    def first_run(self) -> FirstRun:
        """Upload code that the engine has never seen, as a new tenant, and run it."""
        tenant = f"new-{secrets.token_hex(8)}"
        run, times = self._run(self._first_run(tenant, one_step(self.name, tenant)))
        self.expect(run, [tenant, 0], steps=1)
        return times

    async def _first_run(self, tenant: str, source: str) -> tuple[str, FirstRun]:
        async with connection(self._http) as link:
            start = time.perf_counter()
            await link.request("PUT", f"/api/v1/tenants/{tenant}", {"source": source})
            uploaded = time.perf_counter()
            run = await _create(link, tenant, 0)
            stream = await link.request("GET", f"/api/v1/runs/{run}/stream")
            end = time.perf_counter()
        if (status := _last_status(stream.decode())) != "complete":
            raise BenchmarkError(f"The stream of {self.name}'s run {run} ended with the status {status}.")
        return run, FirstRun(end - start, end - uploaded)

    def burst(self, tenant: str, *, runs: int, senders: int) -> Burst:
        """Create runs of `one_step(..., tenant)`, one a request, as fast as the engine answers."""
        start, answered, created = self._run(self._burst(tenant, runs, senders))
        # Newest first, so that the engine is done before most of the reading starts.
        end = max(self.expect(run, [tenant, n], steps=1).at for n, run in reversed(created))
        return Burst(runs / (answered - start), runs / (end - start))

    def accept(self, tenant: str, *, runs: int, senders: int) -> float:
        """As `burst`, where nothing executes them. Returns the runs accepted a second."""
        start, answered, _ = self._run(self._burst(tenant, runs, senders))
        return runs / (answered - start)

    async def _burst(self, tenant: str, runs: int, senders: int) -> tuple[float, float, list[tuple[int, str]]]:
        numbers = iter(range(runs))
        created = []

        async def send(link: Connection) -> None:
            for n in numbers:
                created.append((n, await _create(link, tenant, n)))

        async with AsyncExitStack() as stack:
            links = [await stack.enter_async_context(connection(self._http)) for _ in range(senders)]
            start = time.time()
            await asyncio.gather(*map(send, links))
            return start, time.time(), created

    def _run(self, requests: Coroutine[Any, Any, T]) -> T:
        try:
            return asyncio.run(asyncio.wait_for(requests, PATIENCE_SECONDS))
        except TimeoutError:
            raise BenchmarkError(f"Waited {PATIENCE_SECONDS} s for {self.name} to answer.") from None


async def _create(link: Connection, tenant: str, n: int) -> str:
    return str(json.loads(await link.request("POST", f"/api/v1/tenants/{tenant}/runs", {"params": {"n": n}}))["id"])


def _last_status(stream: str) -> str | None:
    for message in reversed(stream.replace("\r\n", "\n").split("\n\n")):
        fields = {name: value.strip() for name, _, value in (line.partition(":") for line in message.split("\n"))}
        if fields.get("event") == "run":
            return str(json.loads(fields["data"])["status"])
    return None
