"""They import what they need when they run, so that `--help` is quick."""

import os
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

import typer

from ci_service.cli.exits import Misuse
from ci_service.cli.importing import quick_imports
from ci_service.cli.output import Json, print_json, say
from ci_service.cli.remote.arguments import Inputs, read_inputs
from ci_service.errors import Invalid

app = typer.Typer()


class Event(StrEnum):
    PUSH = "push"
    PULL_REQUEST = "pull_request"
    TAG = "tag"
    MANUAL = "manual"


@app.command()
def run(
    event: Annotated[Event | None, typer.Option(help="What to build it as.", show_default="push")] = None,
    branch: Annotated[str | None, typer.Option(help="The branch to pretend.", show_default="the current one")] = None,
    tag: Annotated[str | None, typer.Option(help="The tag to pretend. It implies --event tag.")] = None,
    inputs: Inputs = None,
    approve: Annotated[bool, typer.Option("--approve", help="Approve all that asks.")] = False,
    send: Annotated[list[str] | None, typer.Option(metavar="TYPE[=JSON]", help="Send the run this event.")] = None,
    env_file: Annotated[
        Path | None, typer.Option(exists=True, dir_okay=False, help="Secrets.", show_default=".env")
    ] = None,
    logs: Annotated[bool, typer.Option(help="Show every step's log, or only those that fail.")] = True,
    as_json: Json = False,
) -> None:
    """Run the working tree's pipeline here, uncommitted changes included."""
    from concurrent.futures import ThreadPoolExecutor

    from ci_service.local.checkout import LocalCheckout, one_at_a_time
    from ci_service.local.snapshot import take_snapshot

    checkout, events = LocalCheckout.around(Path.cwd()), [_event(text) for text in send or ()]
    checkout.check_has_pipeline()
    event = event or (Event.MANUAL if inputs else Event.TAG if tag else Event.PUSH)
    if (inputs and event != Event.MANUAL) or (tag and event not in (Event.TAG, Event.MANUAL)):
        raise Misuse(f"--event {event} takes no {'--input' if inputs else '--tag'}")
    texts, env_file = read_inputs(inputs), _real(env_file) if env_file else checkout.root / ".env"
    with one_at_a_time(checkout), ThreadPoolExecutor(1) as beside:
        snapshot = beside.submit(take_snapshot, checkout, event, branch, tag, env_file)
        with quick_imports():
            import uvloop
            from dotenv import dotenv_values

            from ci_service.local.platform import open_local_platform
        try:
            from_file = dotenv_values(env_file, interpolate=False, encoding="utf-8-sig")
        except (OSError, UnicodeDecodeError) as error:
            raise Invalid(f"{env_file} cannot be read: {getattr(error, 'strerror', 'it is not UTF-8')}") from None
        secrets = {name: value or "" for name, value in from_file.items()} | dict(os.environ)

        async def start() -> int:
            async with open_local_platform(checkout.data) as platform:
                with quick_imports():  # Only now, so that the isolates' template starts meanwhile.
                    from ci_service.cli.local.run import Wishes, run_locally
                wishes = Wishes(event, texts, approve, events, logs, as_json)
                return await run_locally(platform, snapshot.result(), secrets, wishes)

        raise typer.Exit(uvloop.run(start()))


def _real(path: Path) -> Path:
    """A pipe, as from `<(command)`, has no name but the one given."""
    return path.resolve() if path.is_file() else path


def _event(text: str) -> tuple[str, Any]:
    import json

    type, _, payload = text.partition("=")
    try:
        return type, json.loads(payload or "null")
    except ValueError as error:
        raise Misuse(f"--send {type}: the payload is not JSON: {error}") from None


@app.command()
def check(
    path: Annotated[Path, typer.Argument(exists=True, help="A project, or anything in it.")] = Path(),
    as_json: Json = False,
) -> None:
    """Load a pipeline without running it, and report its mistakes by line."""
    import uvloop

    from ci_service.local.checking import check_pipeline

    mistakes = uvloop.run(check_pipeline(path))
    if as_json:
        print_json([mistake._asdict() for mistake in mistakes])
    else:
        say("\n".join("{}:{}: {}".format(*mistake) for mistake in mistakes) or "The pipeline loads, and looks right.")
    raise typer.Exit(bool(mistakes))


@app.command()
def shell(
    run: Annotated[str | None, typer.Argument(help="A run's id, or its end.", show_default="the newest")] = None,
    step: Annotated[str | None, typer.Argument(help="A name or number.", show_default="the first that failed")] = None,
    data: Annotated[Path | None, typer.Option(envvar="DYNWF_DATA", help="A service's data folder.")] = None,
    command: Annotated[str | None, typer.Option("--command", "-c", help="Run this instead of a shell.")] = None,
) -> None:
    """Open a shell in the files that a failed step left, without its secrets."""
    import uvloop

    from ci_service.cli.local.shell import enter
    from ci_service.local.checkout import find_data
    from ci_service.settings import load_settings

    settings = load_settings(data=data or find_data(Path.cwd()))
    if data is None:  # A checkout's own runs are in no cluster.
        settings = settings.model_copy(update={"database_url": None, "blob_url": None})
    raise typer.Exit(uvloop.run(enter(settings, run or None, step, command)))
