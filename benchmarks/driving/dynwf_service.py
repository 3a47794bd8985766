"""A dynwf service with default settings, driven through its public API."""

import json
import os
import secrets
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from datetime import datetime
from itertools import pairwise
from pathlib import Path
from typing import Any

import httpx

from benchmarks.driving.server import checked, connect, free_port, serve
from benchmarks.driving.tenants import Tenants
from benchmarks.driving.webhooks import deliver, deliver_event
from benchmarks.inputs.repos import REF, Commands, Push, Repo
from benchmarks.measuring.waiting import BenchmarkError, wait_for

PROGRAM = Path(sys.executable).with_name("dynwf")
PIPELINE = """\
from dynwf import WorkflowEntrypoint


class CIPipeline(WorkflowEntrypoint):
    async def run(self, event, step):
        change = event.payload
        ws = await step.do("checkout", lambda: self.env.artifacts.fork(change.repo, sha=change.sha))
"""


def pipeline(commands: Commands, *, approve_before: str | None = None) -> str:
    """The `.dynwf/ci.py` that checks out the commit and runs the commands in order."""
    lines = []
    for name, argv in commands.items():
        if name == approve_before:
            lines.append('await step.wait_for_event("approval", type="approval")')
        lines.append(f"await step.run({name!r}, ws, {argv!r})")
    return after_checkout(*lines)


def after_checkout(*lines: str) -> str:
    return PIPELINE + "".join(f"        {line}\n" for line in lines)


class Dynwf:
    name = "dynwf"

    def __init__(self, http: httpx.Client, pid: int, start_up_seconds: float) -> None:
        self.http = http
        self.pid = pid
        self.start_up_seconds = start_up_seconds
        self.tenants = Tenants(self.name, http)
        self._secret = secrets.token_hex()

    def add(self, repo: Repo, name: str | None = None) -> None:
        body = {"name": name or repo.name, "clone_url": str(repo.path), "webhook_secret": self._secret}
        checked(self.http.post("/api/v1/repos", json=body))

    def set_secret(self, repo: Repo, name: str, value: str, environment: str | None = None) -> None:
        body = {"value": value, "environment": environment}
        checked(self.http.put(f"/api/v1/repos/{repo.name}/secrets/{name}", json=body))

    def build(self, push: Push) -> tuple[float, str]:
        sent, run = self.send(push)
        self.wait(run)
        return sent, run

    def send(self, push: Push) -> tuple[float, str]:
        sent, response = deliver(self.http, "/webhooks/github", push, self._secret)
        if (run := response.json()["run_id"]) is None:
            raise BenchmarkError(f"dynwf started no run for {push.repo}: {response.text}")
        return sent, run

    def tell(self, event: str, payload: object) -> Any:
        """Send any webhook, and return the id of its run, if it starts one."""
        return deliver_event(self.http, "/webhooks/github", event, payload, self._secret)[1].json()["run_id"]

    def follow(self, run: str, until: str = "complete") -> None:
        """Read the run's stream, and drop it once the run has this status."""
        with self.http.stream("GET", f"/api/v1/runs/{run}/stream", params={"latest": True}) as stream:
            for previous, line in pairwise(stream.iter_lines()):
                if previous == "event: run" and json.loads(line.removeprefix("data:"))["status"] == until:
                    return
        raise BenchmarkError(f"dynwf's run {run} never became {until}: it is {self.get(run)['status']}.")

    def await_gate(self, run: str) -> None:
        self.follow(run, "waiting")
        if not self.get(run)["awaiting"]:
            raise BenchmarkError(f"dynwf's run {run} waits, but not for an approval.")

    def output(self, run: str, step: str) -> str:
        return checked(self.http.get(f"/api/v1/runs/{run}/logs", params={"step": step})).text

    def start(self, repo: Repo) -> str:
        return str(checked(self.http.post(f"/api/v1/repos/{repo.name}/runs", json={"ref": REF})).json()["id"])

    def approve(self, run: str) -> None:
        checked(self.http.post(f"/api/v1/runs/{run}/approve", json={}))

    def send_event(self, run: str, type: str, payload: object) -> None:
        checked(self.http.post(f"/api/v1/runs/{run}/events", json={"type": type, "payload": payload}))

    def has_ended(self, tenant: str, run: str) -> bool:
        """Asks the tenant's list, which is cheap however many steps the run has."""
        listed = checked(self.http.get("/api/v1/runs", params={"tenant": tenant, "limit": 1000})).json()["items"]
        return any(item["id"] == run and item["finished_at"] for item in listed)

    def is_parked(self, run: str, at: str = "approval") -> bool:
        """Whether the run waits at its approval, rather than for a slot on the way there."""
        found = self.get(run)
        steps = {step["name"]: step["status"] for step in found["steps"]}
        return bool(found["status"] == steps.get(at) == "waiting")

    def wait(self, run: str) -> None:
        wait_for(f"dynwf's run {run} to complete", lambda: self.get(run)["status"] == "complete")

    def wait_lightly(self, run: str) -> None:
        """As `wait`, for the newest run. It reads none of the steps, so it adds little to the database's work."""
        wait_for(f"dynwf's run {run} to end", lambda: self._newest()["finished_at"], poll=0.1)
        if (found := self._newest())["id"] != run or found["status"] != "complete":
            raise BenchmarkError(f"dynwf's run {run} is not the newest, or did not complete: {found}")

    def _newest(self) -> Any:
        return checked(self.http.get("/api/v1/runs", params={"limit": 1})).json()["items"][0]

    def step(self, run: str, name: str) -> Any:
        return next(step for step in self.get(run)["steps"] if step["name"] == name)

    def get(self, run: str) -> Any:
        found = checked(self.http.get(f"/api/v1/runs/{run}")).json()
        if found["status"] in {"errored", "terminated"}:
            raise BenchmarkError(f"dynwf's run {run} ended {found['status']}: {found['error']}")
        return found


def seconds(moment: str) -> float:
    """A time from the API, as `time.time` would give it."""
    return datetime.fromisoformat(moment).timestamp()


def database(home: Path) -> Path:
    return home / "data" / "dynwf.db"


@contextmanager
def start_dynwf(home: Path, **variables: str) -> Iterator[Dynwf]:
    """Carries on with the data in `home`, if it has any."""
    home.mkdir(parents=True, exist_ok=True)
    port, token = free_port(), secrets.token_hex()
    env = _environment(DYNWF_ADMIN_TOKEN=token, **variables)
    argv: list[str | Path] = [PROGRAM, "serve", "--data", home / "data", "--port", str(port)]
    with connect(port, {"Authorization": f"Bearer {token}"}) as http:
        start = time.perf_counter()
        with serve(argv, log=home / "output.log", http=http, health="/healthz", env=env) as pid:
            yield Dynwf(http, pid, time.perf_counter() - start)


@contextmanager
def start_workers(api: Dynwf, home: Path, count: int, **variables: str) -> Iterator[None]:
    with ExitStack() as stack:
        for number in range(count):
            argv: list[str | Path] = [PROGRAM, "worker", "--data", home / f"worker-{number}"]
            log, env = home / f"worker-{number}.log", _environment(**variables)
            stack.enter_context(serve(argv, log=log, http=api.http, health="/healthz", env=env))
        wait_for("the workers to join", lambda: len(api.http.get("/api/v1/workers").json()["items"]) == count, 120)
        yield


def _environment(**variables: str) -> dict[str, str]:
    """The caller's own settings could point the benchmark at a real database or forge."""
    return {name: value for name, value in os.environ.items() if not name.startswith("DYNWF_")} | variables
