"""`dynwf doctor`. It builds the real jails, so what passes here works in a run."""

import os
import tempfile
import textwrap
from collections.abc import Awaitable, Callable
from functools import partial
from pathlib import Path

import typer
import uvloop

from ci_service.dynamic.isolates import Isolates
from ci_service.errors import SetupError
from ci_service.jail.helper import find_program
from ci_service.sandboxes.bubblewrap import Bubblewrap
from ci_service.sandboxes.docker.client import Client
from ci_service.service.trial import try_command
from ci_service.settings import Settings
from ci_service.workspaces.disk import Owner

_TOOLS = "git python3 node pnpm npm cargo go java cc make"


def run(settings: Settings) -> bool:
    os.umask(0o022)
    return uvloop.run(_check_all(settings))


async def _check_all(settings: Settings) -> bool:
    programs = [await _check(name, partial(_program, name)) for name in ("bwrap", "slirp4netns", "ip", "git")]
    if not all(programs):
        return False
    jails = [
        await _check("isolates", partial(_isolates, settings)),
        await _check("sandbox", partial(_sandbox, settings)),
    ]
    await _check("docker", _docker, optional=True)
    if not (settings.github_token or settings.gitea_token):
        typer.echo("note  no forge's token is set, so without the GitHub App, reports go to the run's log")
    return all(jails)


async def _check(name: str, check: Callable[[], Awaitable[str]], *, optional: bool = False) -> bool:
    try:
        typer.echo(f"{typer.style('ok', fg='green')}    {name}: {await check()}")
    except SetupError as error:
        verdict = "note" if optional else typer.style("FAIL", fg="red")
        typer.echo(f"{verdict}  {name}: {textwrap.indent(str(error), ' ' * 6).lstrip()}")
        return False
    return True


async def _program(name: str) -> str:
    return find_program(name)


async def _docker() -> str:
    with tempfile.TemporaryDirectory() as work:
        client = Client(Path(work), None)
        try:
            version = await client.call(lambda api: api.version()["Version"])
        except SetupError as error:
            raise SetupError(f"{error}. Only steps with an image need it") from None
        finally:
            await client.close()
    return f"engine {version} answers at {client.host}"


async def _isolates(settings: Settings) -> str:
    isolates = Isolates(settings)
    try:
        await isolates.start()
    finally:
        await isolates.close()
    return "pipelines run with no network, files or processes"


async def _sandbox(settings: Settings) -> str:
    nearest = next(folder for folder in (settings.data, *settings.data.parents) if folder.exists())
    try:
        scratch = tempfile.TemporaryDirectory(prefix=".dynwf-doctor-", dir=nearest)
    except OSError as error:
        raise SetupError(f"cannot write to {nearest}: {error.strerror}; choose another folder with --data") from None
    with scratch:
        work, owner = Path(scratch.name), Owner.of_commands(settings.sandbox_uid)
        work.chmod(0o755)
        sandbox = Bubblewrap(settings, work)
        try:
            await try_command(sandbox, work, owner)
            script = f"for tool in {_TOOLS}; do if command -v $tool >/dev/null; then echo $tool; fi; done"
            tools = (await try_command(sandbox, work, owner, script)).split()
        finally:
            await sandbox.close()
    return f"commands run on an overlay in {nearest}, with their own network, and find {', '.join(tools)}"
