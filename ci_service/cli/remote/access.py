"""Signing in, tokens, the audit log and the GitHub App."""

import os
import sys
from typing import Annotated, Literal

import typer

from ci_service.cli.output import Columns, Json, note, print_fields, print_table, report, say
from ci_service.cli.remote.arguments import Limit, from_now, group, local_time, read_secret, segment
from ci_service.cli.remote.logins import Logins, client_for, connect, is_loopback

commands = typer.Typer()
tokens = group("Create, list and revoke tokens.")
github_app = group("Set up the GitHub App.")

Url = Annotated[str | None, typer.Argument(metavar="URL", help="By default DYNWF_URL, or that of the last login.")]


@commands.command()
def login(url: Url = None) -> None:
    """Check a token for a service, and store it.

    The token is asked for, or read from the standard input.
    """
    logins = Logins()
    url = logins.url(url)
    if url.startswith("http:") and not is_loopback(url):
        note("dynwf: this URL is not https, so the token travels unencrypted")
    token = read_secret("Token").strip()
    caller = client_for(url, token).get("/whoami")
    logins.keep(url, token)
    say(f"Logged in to {url} as {caller['name']}.")
    if os.environ.get("DYNWF_TOKEN") or logins.url() != url:
        note("dynwf: DYNWF_URL or DYNWF_TOKEN is set, and comes before this login")


@commands.command()
def logout(url: Url = None) -> None:
    """Forget the stored token. It stays valid."""
    logins = Logins()
    if (url := logins.url(url)) not in logins.tokens():
        return say(f"No token is stored for {url}.")
    logins.keep(url, None)
    say(f"Forgot the token for {url}.")


@commands.command()
def whoami(as_json: Json = False) -> None:
    """Show the service, and your name and role on it."""
    client = connect()
    columns: Columns = {
        "service": "url",
        "name": "name",
        "role": "role",
        "repos": lambda caller: [f"{name} ({role})" for name, role in (caller["repos"] or {}).items()],
    }
    print_fields({"url": client.url, **client.get("/whoami")}, columns, as_json)


@tokens.command("create")
def create_token(
    name: str,
    role: Annotated[Literal["viewer", "operator", "admin"], typer.Option(help="What it may do.")] = "viewer",
    repos: Annotated[
        list[str] | None, typer.Option("--repo", "-R", metavar="OWNER/NAME", help="Only this repo. May be repeated.")
    ] = None,
    expires_in: Annotated[str | None, typer.Option(metavar="DURATION", help='Such as "90 days".')] = None,
    as_json: Json = False,
) -> None:
    """Create a token, and print it this once."""
    expires_at = None if expires_in is None else from_now(expires_in)
    token = connect().send("POST", "/tokens", {"name": name, "role": role, "repos": repos, "expires_at": expires_at})
    if sys.stdout.isatty():
        note(f"The {role} token {name} is shown this once:")
    report(token, as_json, token["token"])


@tokens.command("list")
def list_tokens(as_json: Json = False) -> None:
    """List the tokens, without their values."""
    columns: Columns = {
        "name": "name",
        "role": "role",
        "repos": lambda token: "all" if token["repos"] is None else token["repos"],
        "created by": "created_by",
        "expires": lambda token: local_time(token["expires_at"]),
    }
    print_table(connect().items("/tokens"), columns, as_json, "There are no tokens.")


@tokens.command("remove")
def remove_token(name: str) -> None:
    """Revoke a token."""
    connect().send("DELETE", f"/tokens/{segment(name)}")
    say(f"Revoked {name}.")


@commands.command()
def audit(
    repo: Annotated[str | None, typer.Option("--repo", "-R", metavar="OWNER/NAME", help="Only this repo.")] = None,
    actor: Annotated[str | None, typer.Option(help="Only this token or person.")] = None,
    action: Annotated[str | None, typer.Option(help="Only this action, such as approve.")] = None,
    since: Annotated[str | None, typer.Option(metavar="DURATION", help='How far back, such as "2 days".')] = None,
    limit: Limit = 50,
    as_json: Json = False,
) -> None:
    """List who did what, newest first."""
    start = None if since is None else from_now(since, -1)
    entries = connect().items("/audit", limit, repo=repo, actor=actor, action=action, since=start)
    columns: Columns = {"at": lambda entry: local_time(entry["at"])}
    fields = {field: field for field in ("actor", "action", "outcome", "target")}
    print_table(entries, {**columns, **fields}, as_json, "There are no such entries.")


@github_app.command("create")
def create_app(
    organization: Annotated[str | None, typer.Option("--org", help="Its owner.", show_default="you")] = None,
    name: Annotated[str | None, typer.Option(help="Its name on GitHub.")] = None,
    public: Annotated[bool, typer.Option("--public", help="Let other accounts install it.")] = False,
    as_json: Json = False,
) -> None:
    """Print a one-time link that creates the App on GitHub."""
    link = connect().send(
        "POST", "/github/app/manifest", {"organization": organization, "name": name, "public": public}
    )
    report(link, as_json, f"Open this link in a browser before {local_time(link['expires_at'])}:\n{link['url']}")
