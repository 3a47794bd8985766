"""Counts the forge requests of a 50-step run."""

import re

from benchmarks.bench import Bench
from benchmarks.measuring.table import Count, Row
from tests.support.github.installing import install_app
from tests.support.services import InThread
from tests.support.waiting import wait_for

STEPS = 50
# The service asks these as time passes, whether or not anything runs: for missed deliveries, and repos' names.
_UPKEEP = re.compile(r"^GET /api/v3/(app/|installation/|repos/[^/]+/[^/]+(/hooks|$))")
PIPELINES = {
    "commands": f'for _ in range({STEPS - 1}):\n    await step.run("true", ws, ["true"])',
    "sleeps of 5 minutes": f'for _ in range({STEPS}):\n    await step.sleep("nap", "5 minutes")',
}


def count(service: InThread, body: str, *, app: bool) -> int:
    github, project = service.github, service.project(body)
    if app:
        install_app(project)
    before, run = len(github.requests), project.push()

    def is_reported() -> bool:
        if run.get()["status"] == "waiting":
            service.clock.skip(100)
        results = [status["state"] for status in github.statuses_of(project.name)]
        return "success" in results + [check.get("conclusion") for check in github.checks_of(run.id)]

    wait_for(is_reported, "the run's result", seconds=120)
    return sum(not _UPKEEP.search(f"{request.method} {request.url.path}") for request in github.requests[before:])


def requests(bench: Bench) -> list[Row]:
    """What a run asks of the tests' fake GitHub. The repo is local: a fetch would cost an App one more request."""
    with InThread(bench.home) as service:
        return [
            Count(
                f"Forge requests, {STEPS} {label}, with {'the App' if app else 'a token'}",
                count(service, body, app=app),
            )
            for label, body in PIPELINES.items()
            for app in (False, True)
        ]
