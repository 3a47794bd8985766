"""What the commands take from the command line, the checkout and the terminal."""

import json
import re
import sys
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any
from urllib.parse import quote

import typer

from ci_service.cli.exits import Misuse
from ci_service.errors import Invalid, NotFound, Refusal

if TYPE_CHECKING:
    from ci_service.cli.remote.client import Client
    from ci_service.workspaces.git.addresses import Address

_ORIGIN = "the checkout's origin"
_WHOLE_ID, _SHORTEST_ID, _RECENT_RUNS = 24, 6, 1000

Repo = Annotated[str | None, typer.Option("--repo", "-R", metavar="OWNER/NAME", help="The repo.", show_default=_ORIGIN)]
RunId = Annotated[
    str, typer.Argument(metavar="RUN", help=f"A run's id, or its last {_SHORTEST_ID} or more characters.")
]
Step = Annotated[str | None, typer.Option(metavar="NAME", help="Only this step.")]
Limit = Annotated[int, typer.Option("--limit", "-n", min=1, help="The most to list.")]
Yes = Annotated[bool, typer.Option("--yes", "-y", help="Do not ask.")]
Inputs = Annotated[
    list[str] | None,
    typer.Option("--input", "-i", metavar="NAME=VALUE", help="An input of a manual run. May be repeated."),
]
Watch = Annotated[bool, typer.Option("--watch", "-w", help="Follow the run, and exit with it.")]


def group(help: str) -> typer.Typer:
    return typer.Typer(help=help, no_args_is_help=True, rich_markup_mode=None)


def segment(name: str) -> str:
    """For a URL's path. The service decodes a quoted slash before it routes, so one could reach another route."""
    if "/" in name or name in ("", ".", ".."):
        raise Misuse(f"{name!r} cannot be a name")
    return quote(name, safe="", errors="replace")


def origin() -> "Address | None":
    import subprocess

    from ci_service.workspaces.git.addresses import Address

    try:
        found = subprocess.run(["git", "remote", "get-url", "origin"], capture_output=True, check=True)
        return Address.parse(found.stdout.decode(errors="replace").strip())
    except (OSError, subprocess.CalledProcessError, Invalid):
        return None


def name_in(address: "Address | None") -> str | None:
    match = address and re.search(r"([^/]+/[^/]+?)(\.git)?/*$", address.path)
    return match[1] if match else None


def repo_name(given: str | None) -> str:
    if not (name := name_in(origin()) if given is None else given):
        raise Misuse("name the repo, or run this in a checkout that has an `origin`")
    if name.count("/") != 1:
        raise Misuse(f"a repo's name is OWNER/NAME, not {name!r}")
    return name


def repo_path(given: str | None) -> str:
    return "/repos/" + "/".join(map(segment, repo_name(given).split("/")))


def run_id(client: "Client", given: str) -> str:
    if len(given) >= _WHOLE_ID:
        return segment(given)
    if len(given) < _SHORTEST_ID:
        raise Misuse(f"give at least the last {_SHORTEST_ID} characters of the run's id")
    found: list[str] = [run["id"] for run in client.items("/runs", _RECENT_RUNS) if run["id"].endswith(given)]
    if len(found) > 1:
        raise Misuse(f"several runs end in {given}: {', '.join(found)}")
    if not found:
        raise NotFound(f"no run among the latest {_RECENT_RUNS} ends in {given!r}; give its whole id")
    return segment(found[0])


def read_text(path: Path) -> str:
    """`-` is the standard input."""
    try:
        return (sys.stdin.buffer.read() if str(path) == "-" else path.read_bytes()).decode("utf-8-sig")
    except OSError as error:
        raise Misuse(f"cannot read {path}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise Misuse(f"{'the input' if str(path) == '-' else path} is not UTF-8 text") from None


def read_secret(what: str, path: Path | None = None) -> str:
    """One line loses its line break. Several, such as a key, stay as they are."""
    if path is None and sys.stdin.isatty():
        return str(typer.prompt(what, hide_input=True, err=True))
    text = read_text(path or Path("-"))
    if not (line := text.rstrip("\r\n")):
        raise Misuse(f"the {what.lower()} is empty")
    return text if "\n" in line else line


def read_inputs(inputs: list[str] | None) -> dict[str, str]:
    if odd := [each for each in inputs or () if "=" not in each]:
        raise Misuse(f"an input is NAME=VALUE, not {odd[0]!r}")
    return dict(each.split("=", 1) for each in inputs or ())


def read_json(text: str | None, what: str) -> Any:
    """`@FILE` reads a file, and `@-` the standard input."""
    try:
        return None if text is None else json.loads(read_text(Path(text[1:])) if text.startswith("@") else text)
    except ValueError as error:
        raise Misuse(f"{what} must be JSON: {error}") from None


def from_now(span: str, sign: int = 1) -> str:
    from datetime import UTC, timedelta

    from dynwf.durations import to_seconds

    try:
        return (datetime.now(UTC) + sign * timedelta(seconds=to_seconds(span))).isoformat()
    except (ValueError, OverflowError) as error:
        raise Misuse(str(error)) from None


def confirm(question: str, yes: bool) -> None:
    """Only a terminal is asked."""
    if not yes and sys.stdin.isatty() and not typer.confirm(question, err=True):
        raise Refusal("nothing was changed")


def local_time(moment: str | None) -> str | None:
    return moment and f"{datetime.fromisoformat(moment).astimezone():%Y-%m-%d %H:%M}"
