"""`dynwf repo`."""

from pathlib import Path
from typing import Annotated, Literal

import typer

from ci_service.cli.exits import Misuse
from ci_service.cli.output import Columns, Json, Record, print_fields, print_table, report, say
from ci_service.cli.remote.arguments import (
    Yes,
    confirm,
    group,
    local_time,
    name_in,
    origin,
    read_secret,
    read_text,
    repo_name,
    repo_path,
)
from ci_service.cli.remote.logins import connect

commands = group("Add, list and remove repos.")

Name = Annotated[str | None, typer.Argument(metavar="OWNER/NAME", help="By default, that of the checkout's origin.")]

_COLUMNS: Columns = {"name": "name", "forge": "forge", "clone url": "clone_url"}


@commands.command()
def add(
    name: Name = None,
    clone_url: Annotated[str | None, typer.Argument(metavar="CLONE_URL", help="By default, the origin.")] = None,
    forge: Annotated[Literal["github", "gitea"] | None, typer.Option(help="By default, by the URL's host.")] = None,
    webhook: Annotated[bool, typer.Option(help="Create the webhook on the forge.")] = True,
    token_file: Annotated[Path | None, typer.Option(help="A token to clone with, or - for the input.")] = None,
    ssh_key: Annotated[Path | None, typer.Option(help="A private key to clone with.")] = None,
    known_hosts: Annotated[Path | None, typer.Option(help="The host's keys, as ssh-keyscan prints them.")] = None,
    as_json: Json = False,
) -> None:
    """Add a repo, and create its webhook on the forge."""
    client, name = connect(), repo_name(name)
    credentials = {
        field: read_text(path) for field, path in (("ssh_key", ssh_key), ("known_hosts", known_hosts)) if path
    }
    if token_file:
        credentials["token"] = read_secret("Token", token_file)
    repo = {"name": name, "clone_url": clone_url or _origin_url(name, has_key=bool(ssh_key)), "forge": forge}
    added = client.send("POST", "/repos", repo | {"credentials": credentials or None, "create_webhook": webhook})
    advice = _about_webhook(added, client.url) if webhook else _without_webhook(added)
    report(added, as_json, f"Added {added['name']}, which is cloned from {added['clone_url']}\n{advice}")


def _origin_url(name: str, has_key: bool) -> str:
    """Without the user's own password. The service has none of their SSH keys either, so it gets the web address."""
    address = origin()
    if not address or (address.host and (name_in(address) or "").lower() != name.lower()):
        raise Misuse(f"this is not a checkout of {name}; give its clone URL after the name")
    return str(address.over_https() if address.scheme == "ssh" and not has_key else address)


def _without_webhook(added: Record) -> str:
    return (
        f"Start a run with `dynwf trigger --repo {added['name']}`.\n"
        f"Should you add a webhook later, its secret is shown this once: {added['webhook_secret']}"
    )


def _about_webhook(added: Record, service_url: str) -> str:
    hook = added["webhook"]
    if hook["created"]:
        return f"Created its webhook to {hook['url']}\nCommit .dynwf/ci.py and push."
    return (
        f"No webhook was created: {hook['reason']}\nAdd one in the repo's settings on the forge:\n"
        f"  URL           {hook['url'] or service_url + '/webhooks/' + added['forge']}\n"
        "  content type  application/json\n"
        f"  events        {', '.join(hook['events'])}\n"
        f"  secret        {added['webhook_secret']}\n"
        "The secret is shown this once, and the forge must be able to reach the URL."
    )


@commands.command("list")
def list_repos(as_json: Json = False) -> None:
    """List the repos."""
    print_table(connect().items("/repos"), _COLUMNS, as_json, "There are no repos. Add one with `dynwf repo add`.")


@commands.command()
def show(name: Name = None, as_json: Json = False) -> None:
    """Show a repo."""
    more: Columns = {
        "credentials": "has_credentials",
        "installation": "installation_id",
        "added": lambda repo: local_time(repo["created_at"]),
    }
    print_fields(connect().get(repo_path(name)), {**_COLUMNS, **more}, as_json)


@commands.command()
def remove(name: Annotated[str, typer.Argument(metavar="OWNER/NAME")], yes: Yes = False) -> None:
    """Remove a repo with its runs, secrets and webhook."""
    client, path = connect(), repo_path(name)
    confirm(f"Remove {name} with its runs and secrets?", yes)
    problem = client.send("DELETE", path, remove_webhook="true")["webhook_problem"]
    say(f"Removed {name}." + (f" Remove its webhook on the forge by hand: {problem}" if problem else ""))
