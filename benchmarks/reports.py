"""Counts the forge requests of a 50-step run, against the tests' fake GitHub: `python -m benchmarks.reports`."""

import tempfile
from pathlib import Path

import typer

from tests.support.github.installing import install_app
from tests.support.services import InThread
from tests.support.waiting import wait_for

STEPS, MOST_REQUESTS = 50, 10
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
    return len(github.requests) - before


def main() -> None:
    """The clock is moved on during sleeps. The repo is local: a fetch from GitHub costs an App one more request."""
    counts = []
    with tempfile.TemporaryDirectory(prefix="dynwf-bench-") as home, InThread(Path(home)) as service:
        for label, body in PIPELINES.items():
            for app in (False, True):
                counts.append(count(service, body, app=app))
                typer.echo(f"{STEPS} steps, {label}, with {'the App' if app else 'a token'}: {counts[-1]} requests")
    raise typer.Exit(max(counts) > MOST_REQUESTS)


if __name__ == "__main__":
    typer.run(main)
