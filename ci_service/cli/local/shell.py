"""`dynwf shell`."""

import os
from collections.abc import Sequence
from contextlib import ExitStack

from ci_service.cli.local.terminal import stand_in
from ci_service.cli.output import note
from ci_service.local.step_shell import find_files, opened
from ci_service.settings import Settings


async def enter(settings: Settings, run: str | None, step: str | None, script: str | None) -> int:
    files = await find_files(settings, run, step)
    argv: Sequence[str] = ["bash", "--norc", *(["-c", script] if script else [])]
    if not script:
        note(f"These are the files that {files.step!r} left in run {files.build.run_id}. Changes are thrown away.")
        note(f"It ran: {files.command_line}")
    if files.command["in_docker"]:
        note("The step ran in an image. Here you have this machine's tools instead.")
    with ExitStack() as stack:
        streams, env = [0, 1, 2], {"PS1": r"dynwf:\w\$ ", "TERM": os.environ.get("TERM", "dumb")}
        if os.isatty(0) and os.isatty(1):
            streams, argv = [stack.enter_context(stand_in())] * 3, ["setsid", "--ctty", "--wait", *argv]
        async with opened(settings, files, argv, env, streams) as running:
            return (await running.wait()).code
