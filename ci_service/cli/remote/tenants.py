"""`dynwf tenant`."""

from pathlib import Path
from typing import Annotated

import typer

from ci_service.cli.output import Columns, Json, print_fields, print_table, report, say
from ci_service.cli.remote.arguments import Watch, Yes, confirm, group, local_time, read_json, read_text, segment
from ci_service.cli.remote.following import report_run
from ci_service.cli.remote.logins import connect

commands = group("Upload and run tenants' workflows.")

_COLUMNS: Columns = {"id": "id", "updated": lambda tenant: local_time(tenant["updated_at"]), "version": "version"}


@commands.command()
def put(
    tenant: str, file: Annotated[Path, typer.Argument(help="Its source, or - for the input.")], as_json: Json = False
) -> None:
    """Create a tenant, or replace its source."""
    stored = connect().send("PUT", f"/tenants/{segment(tenant)}", {"source": read_text(file)})
    report(stored, as_json, f"{stored['id']} is at version {stored['version']}.")


@commands.command("list")
def list_tenants(as_json: Json = False) -> None:
    """List the tenants."""
    print_table(connect().items("/tenants"), _COLUMNS, as_json, "There are no tenants.")


@commands.command()
def show(tenant: str, as_json: Json = False) -> None:
    """Show a tenant with its source."""
    found = connect().get(f"/tenants/{segment(tenant)}")
    print_fields(found, _COLUMNS, as_json)
    if not as_json:
        say(f"\n{found['source'].rstrip()}")


@commands.command()
def run(
    tenant: str,
    params: Annotated[str | None, typer.Argument(help="JSON, or @FILE.")] = None,
    id: Annotated[str | None, typer.Option(help="An id of your own, unique within the tenant.")] = None,
    watch: Watch = False,
    as_json: Json = False,
) -> None:
    """Start a tenant's workflow, and print the run's id."""
    client, body = connect(), {"params": read_json(params, "the params"), "id": id}
    started = client.send("POST", f"/tenants/{segment(tenant)}/runs", body)
    report_run(client, started["id"], started, started["id"], as_json, watch)


@commands.command()
def remove(tenant: str, yes: Yes = False) -> None:
    """Remove a tenant with its runs and storage."""
    client, path = connect(), f"/tenants/{segment(tenant)}"
    confirm(f"Remove {tenant} with its runs and storage?", yes)
    client.send("DELETE", path)
    say(f"Removed {tenant}.")
