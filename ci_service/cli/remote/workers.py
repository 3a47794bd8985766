"""`dynwf workers` and `dynwf label`."""

from typing import Annotated

import typer

from ci_service.cli.output import Columns, Json, print_table, say
from ci_service.cli.remote.arguments import Repo, group, local_time, repo_name, segment
from ci_service.cli.remote.logins import connect

commands = typer.Typer()
labels = group("Keep a label's workers for one environment.")


@commands.command()
def workers(as_json: Json = False) -> None:
    """List the workers, with their load."""
    columns: Columns = {
        "name": "name",
        "id": "id",
        "status": lambda each: "gone" if not each["alive"] else "draining" if each["draining"] else "ready",
        "runs": "runs",
        "slots": "slots",
        "labels": "labels",
        "seen": lambda each: local_time(each["seen_at"]),
    }
    print_table(connect().items("/workers"), columns, as_json, "There are no workers. Start one with `dynwf worker`.")


@labels.command()
def reserve(
    label: str,
    environment: Annotated[str, typer.Option("--env", metavar="NAME", help="The environment whose steps may use it.")],
    repo: Repo = None,
) -> None:
    """Let only one environment's steps run on the workers that have a label."""
    name = repo_name(repo)
    connect().send("PUT", f"/labels/{segment(label)}", {"repo": name, "environment": environment})
    say(f"Reserved {label} for {environment} of {name}.")


@labels.command("list")
def list_labels(as_json: Json = False) -> None:
    """List the reserved labels."""
    columns: Columns = {"label": "label", "repo": lambda each: each["repo"] or "removed", "environment": "environment"}
    print_table(connect().items("/labels"), columns, as_json, "No label is reserved.")


@labels.command()
def release(label: str) -> None:
    """Open a label to every step again."""
    connect().send("DELETE", f"/labels/{segment(label)}")
    say(f"Released {label}.")
