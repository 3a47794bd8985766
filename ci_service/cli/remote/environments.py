"""`dynwf env`."""

from contextlib import suppress
from typing import Annotated

import typer

from ci_service.cli.output import Columns, Json, duration, print_fields, print_table, say
from ci_service.cli.remote.arguments import Limit, Repo, Yes, confirm, group, local_time, repo_path, segment
from ci_service.cli.remote.logins import connect
from ci_service.cli.remote.secrets import Refs
from ci_service.errors import NotFound

commands = group("Set a repo's environments, and see what went to each.")

_COLUMNS: Columns = {
    "name": "name",
    "refs": lambda rules: "the default branch" if rules["refs"] is None else rules["refs"],
    "approvers": lambda rules: rules["approvers"] or "any operator",
    "approvals": "required_approvals",
    "timeout": lambda rules: duration(rules["approval_timeout"]),
    "deployed": lambda rules: rules["deployed"] and rules["deployed"]["sha"][:7],
}


@commands.command("set")
def set_environment(
    name: str,
    refs: Refs = None,
    approvers: Annotated[
        list[str] | None, typer.Option("--approver", metavar="NAME", help="A token or a login. May be repeated.")
    ] = None,
    approvals: Annotated[int | None, typer.Option(min=0, help="How many approvals it takes.")] = None,
    timeout: Annotated[str | None, typer.Option(metavar="DURATION", help="How long to wait for them.")] = None,
    reset: Annotated[bool, typer.Option("--reset", help="Give the rules that you leave out their defaults.")] = False,
    repo: Repo = None,
    as_json: Json = False,
) -> None:
    """Create an environment, or change the rules that you give."""
    client, path = connect(), f"{repo_path(repo)}/environments/{segment(name)}"
    given = {"refs": refs, "approvers": approvers, "required_approvals": approvals, "approval_timeout": timeout}
    kept = {}
    if not reset:
        with suppress(NotFound):
            kept = {rule: value for rule, value in client.get(path).items() if rule in given}
    client.send("PUT", path, kept | {rule: value for rule, value in given.items() if value is not None})
    print_fields(client.get(path), _COLUMNS, as_json)


@commands.command("list")
def list_environments(repo: Repo = None, as_json: Json = False) -> None:
    """List the environments, with what is deployed."""
    print_table(connect().items(f"{repo_path(repo)}/environments"), _COLUMNS, as_json, "There are no environments.")


@commands.command()
def remove(name: str, repo: Repo = None, yes: Yes = False) -> None:
    """Remove an environment with its secrets."""
    client, path = connect(), f"{repo_path(repo)}/environments/{segment(name)}"
    confirm(f"Remove {name} with its secrets?", yes)
    client.send("DELETE", path)
    say(f"Removed {name}.")


@commands.command()
def history(
    name: Annotated[str | None, typer.Argument(help="Only this environment.")] = None,
    repo: Repo = None,
    limit: Limit = 20,
    as_json: Json = False,
) -> None:
    """List the deployments, newest first."""
    columns: Columns = {
        "asked": lambda each: local_time(each["created_at"]),
        "environment": "environment",
        "status": "state",
        "commit": lambda each: each["sha"][:7],
        "run": "run_id",
        "answers": lambda each: [f"{given['verdict']} by {given['actor']}" for given in each["verdicts"]],
    }
    found = connect().items(f"{repo_path(repo)}/deployments", limit, environment=name)
    print_table(found, columns, as_json, "There are no deployments.")
