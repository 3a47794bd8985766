"""Looking at runs."""

import json
from datetime import datetime
from typing import Annotated, Literal

import typer

from ci_service.cli.exits import exit_with_run
from ci_service.cli.output import Columns, Json, Record, duration, print_fields, print_json, print_table, say
from ci_service.cli.remote.arguments import Limit, Repo, RunId, Step, local_time, name_in, origin, run_id
from ci_service.cli.remote.following import follow, print_log
from ci_service.cli.remote.logins import connect
from ci_service.cli.text import indented

commands = typer.Typer()

Status = Literal["queued", "running", "waiting", "paused", "complete", "errored", "terminated"]


def _took(record: Record) -> str | None:
    start, end = record.get("approved_at") or record.get("started_at") or record["created_at"], record["finished_at"]
    return end and duration((datetime.fromisoformat(end) - datetime.fromisoformat(start)).total_seconds())


_RUN: Columns = {
    "id": "id",
    "status": lambda run: "skipped" if run["skipped"] else run["status"],
    "of": lambda run: run["repo"] or run["tenant"],
    "trigger": "trigger",
    "ref": lambda run: run["ref"] and run["ref"].removeprefix("refs/").removeprefix("heads/"),
    "commit": lambda run: run["sha"] and run["sha"][:7],
    "created": lambda run: local_time(run["created_at"]),
    "took": _took,
}
_STEP: Columns = {
    "step": "name",
    "status": lambda step: "cached" if step["cached"] and step["status"] == "complete" else step["status"],
    "attempts": "attempts",
    "took": _took,
    "note": lambda step: "allowed failure" if step["allowed_failure"] else (step["error"] or "").partition("\n")[0],
}


@commands.command()
def runs(
    repo: Repo = None,
    everywhere: Annotated[bool, typer.Option("--all", "-a", help="Of every repo and tenant, in a checkout.")] = False,
    branch: Annotated[str | None, typer.Option("--branch", "-b", help="Only this branch.")] = None,
    status: Annotated[Status | None, typer.Option("--status", "-s", help="Only this status.")] = None,
    tenant: Annotated[str | None, typer.Option(help="Only this tenant.")] = None,
    limit: Limit = 20,
    as_json: Json = False,
) -> None:
    """List runs, newest first."""
    repo = repo or (None if everywhere or tenant else name_in(origin()))
    found = connect().items("/runs", limit, repo=repo, branch=branch, status=status, tenant=tenant)
    print_table(found, _RUN, as_json, f"There are no such runs{f' of {repo}' if repo else ''}.")


@commands.command()
def show(run: RunId, as_json: Json = False) -> None:
    """Show a run, its steps and what it waits for."""
    client = connect()
    state = client.get(f"/runs/{run_id(client, run)}")
    if as_json:
        return print_json(state)
    more: Columns = {
        "actor": "actor",
        "skipped": "skip_reason",
        "output": lambda run: None if run["output"] is None else json.dumps(run["output"], ensure_ascii=False),
    }
    print_fields(state, {**_RUN, **more})
    print()
    print_table(state["steps"], _STEP, empty="It has no steps.")
    if state["error"]:
        say("\n".join(["\nIts error:", *indented(state["error"])]))
    for request in state["awaiting"]:
        say(f"\n{request['step']!r} awaits approval: dynwf approve {state['id']}")


@commands.command()
def logs(
    run: RunId,
    live: Annotated[bool, typer.Option("--follow", "-f", help="Go on until the run has ended.")] = False,
    step: Step = None,
    as_json: Json = False,
) -> None:
    """Print a run's log."""
    client = connect()
    if live:
        follow(client, run_id(client, run), as_json, "all", step)
    else:
        print_log(client, run_id(client, run), step, as_json)


@commands.command()
def watch(
    run: RunId,
    logs: Annotated[bool, typer.Option("--logs", help="Show every step's log, not only a failed one's.")] = False,
    as_json: Json = False,
) -> None:
    """Follow a run's steps, and exit with it."""
    client = connect()
    raise exit_with_run(follow(client, run_id(client, run), as_json, "all" if logs else "failed"))
