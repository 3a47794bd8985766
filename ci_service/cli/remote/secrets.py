"""`dynwf secret`."""

from pathlib import Path
from typing import Annotated

import typer

from ci_service.cli.output import Columns, Json, Record, print_table, say
from ci_service.cli.remote.arguments import Repo, group, local_time, read_secret, repo_path, segment
from ci_service.cli.remote.logins import connect

commands = group("Set, list and remove a repo's secrets.")

Environment = Annotated[str | None, typer.Option("--env", "-e", metavar="NAME", help="The environment that has it.")]
Refs = Annotated[
    list[str] | None, typer.Option("--ref", metavar="GLOB", help="Such as 'refs/tags/v*'. May be repeated.")
]


@commands.command("set")
def set_secret(
    name: str,
    file: Annotated[Path | None, typer.Option(help="Read the value from this file.")] = None,
    environment: Environment = None,
    refs: Refs = None,
    repo: Repo = None,
) -> None:
    """Set a secret from a prompt, the standard input or a file.

    With neither --env nor --ref, only runs of the default branch get it.
    """
    client, path = connect(), f"{repo_path(repo)}/secrets/{segment(name)}"
    scope = {"refs": refs, "environment": environment}
    client.send("PUT", path, {"value": read_secret("Value", file), **scope})
    say(f"Set {name}, for {_audience(scope)}.")


@commands.command("list")
def list_secrets(repo: Repo = None, as_json: Json = False) -> None:
    """List the secrets, without their values."""
    columns: Columns = {"name": "name", "updated": lambda secret: local_time(secret["updated_at"]), "for": _audience}
    print_table(connect().items(f"{repo_path(repo)}/secrets"), columns, as_json, "There are no secrets.")


@commands.command()
def remove(name: str, environment: Environment = None, repo: Repo = None) -> None:
    """Remove a secret."""
    connect().send("DELETE", f"{repo_path(repo)}/secrets/{segment(name)}", environment=environment)
    say(f"Removed {name}.")


def _audience(secret: Record) -> str:
    limits = (secret["environment"] and f"the environment {secret['environment']}", ", ".join(secret["refs"] or ()))
    return " on ".join(filter(None, limits)) or "the default branch"
