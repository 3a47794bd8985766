"""Starting and steering runs."""

from typing import Annotated

import typer

from ci_service.cli.output import Json, report
from ci_service.cli.remote.arguments import Inputs, Repo, RunId, Watch, read_inputs, read_json, repo_path, run_id
from ci_service.cli.remote.following import report_run
from ci_service.cli.remote.logins import connect

commands = typer.Typer()


@commands.command()
def trigger(
    ref: Annotated[str | None, typer.Option(help="A branch or tag.", show_default="the default branch")] = None,
    inputs: Inputs = None,
    repo: Repo = None,
    watch: Watch = False,
    as_json: Json = False,
) -> None:
    """Start a run of a repo, and print its id."""
    texts, client = read_inputs(inputs), connect()
    started = client.send("POST", f"{repo_path(repo)}/runs", {"ref": ref, "text_inputs": texts})
    report_run(client, started["id"], started, started["id"], as_json, watch)


@commands.command()
def retry(run: RunId, watch: Watch = False, as_json: Json = False) -> None:
    """Run a run's failed steps again."""
    _steer(run, "retry", "Retrying", as_json, watch)


@commands.command()
def restart(
    run: RunId,
    step: Annotated[str | None, typer.Option("--from", metavar="STEP", help="Keep what came before it.")] = None,
    watch: Watch = False,
    as_json: Json = False,
) -> None:
    """Run a run again, whole or from a step."""
    _steer(run, "restart", "Restarted", as_json, watch, {"from_step": step})


@commands.command()
def cancel(run: RunId, as_json: Json = False) -> None:
    """End a run now, and stop its commands."""
    _steer(run, "terminate", "Cancelled", as_json)


@commands.command()
def pause(run: RunId, as_json: Json = False) -> None:
    """Let a run's steps finish, and start no more."""
    _steer(run, "pause", "Paused", as_json)


@commands.command()
def resume(run: RunId, watch: Watch = False, as_json: Json = False) -> None:
    """Go on with a paused run."""
    _steer(run, "resume", "Resumed", as_json, watch)


@commands.command()
def event(
    run: RunId,
    type: str,
    payload: Annotated[str | None, typer.Argument(help="JSON, or @FILE.")] = None,
    as_json: Json = False,
) -> None:
    """Send an event to a run."""
    client = connect()
    id = run_id(client, run)
    client.send("POST", f"/runs/{id}/events", {"type": type, "payload": read_json(payload, "the payload")})
    report({"id": id, "type": type}, as_json, f"Sent {type!r} to {id}.")


def _steer(run: str, action: str, done: str, as_json: bool, watch: bool = False, body: object = None) -> None:
    client = connect()
    id = run_id(client, run)
    report_run(client, id, client.send("POST", f"/runs/{id}/{action}", body), f"{done} {id}.", as_json, watch)
