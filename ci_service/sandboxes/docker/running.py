"""A command's container, from its start to its end."""

from __future__ import annotations

import os
import subprocess
import sys
from collections.abc import Awaitable, Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import ci_service
from ci_service.errors import SetupError
from ci_service.jail.helper import readable
from ci_service.sandboxes.backend import CommandLost, Exit
from ci_service.sandboxes.docker import pump, sdk
from ci_service.sandboxes.docker.client import Client, attach, unless_gone
from ci_service.sandboxes.docker.containers import forks_were_refused

_PUMP = f"import sys; sys.path.append(sys.argv[3]); from {pump.__name__} import main; main()"


def launch(api: sdk.APIClient, name: str, config: Any, folder: Path, log_bytes: int) -> None:
    """It blocks. The pump listens before the container starts, so no output is missed."""
    api.create_container_from_config(config, name)
    (folder / pump.REPORT).write_text(" " * 200)  # Its room is taken now, in case the command fills the disk.
    os.mkfifo(folder / pump.ALIVE)
    argv = [
        sys.executable,
        "-I",
        "-S",
        "-c",
        _PUMP,
        str(folder),
        str(log_bytes),
        str(Path(ci_service.__path__[0]).parent),
    ]
    with attach(api, name) as output, open(folder / pump.ALIVE, "r+b", buffering=0) as alive:
        process = subprocess.Popen(
            argv, stdin=output.fileno(), stdout=alive, stderr=subprocess.DEVNULL, env={}, start_new_session=True
        )
    with process:
        api.start(name)


async def pump_gone(folder: Path) -> None:
    try:
        descriptor = os.open(folder / pump.ALIVE, os.O_RDONLY | os.O_NONBLOCK)
    except FileNotFoundError:
        return
    try:
        os.read(descriptor, 1)
    except BlockingIOError:
        await readable(descriptor)
    finally:
        os.close(descriptor)


class Container:
    def __init__(self, client: Client, name: str, folder: Path, finish: Callable[[], Awaitable[None]]) -> None:
        self._client, self._name, self._folder, self._finish = client, name, folder, finish

    async def wait(self) -> Exit:
        try:
            incarnation = await self._client.incarnation()
            await pump_gone(self._folder)
            report = (self._folder / pump.REPORT).read_text().strip()
            state = await self._client.call(lambda api: self._end(api, kill=not report))
            await self._client.check_same(incarnation)
        except SetupError as error:
            raise CommandLost(str(error)) from None
        await self._finish()
        if state is None:
            raise CommandLost("the command's container was removed")
        if not report:
            raise CommandLost("the process that held the container's output was killed")
        if report != pump.WHOLE:
            raise SetupError(f"the command's output could not be stored: {report}")
        limit = "memory" if state["OOMKilled"] else "processes" if forks_were_refused(self._folder) else None
        return Exit(state["ExitCode"], limit if state["ExitCode"] else None)

    async def signal(self, *, kill: bool) -> None:
        def send(api: sdk.APIClient) -> None:
            with unless_gone():
                api.kill(self._name, "SIGKILL" if kill else "SIGTERM")

        with suppress(SetupError):  # With the engine gone, so is the stream that `wait` waits on.
            await self._client.call(send)

    def detach(self) -> None:
        """Nothing is held between calls."""

    def _end(self, api: sdk.APIClient, *, kill: bool) -> dict[str, Any] | None:
        try:
            if kill:
                with unless_gone():
                    api.kill(self._name)
            api.wait(self._name, timeout=60)
            # It waits for the container's lock, which the engine holds until the volume is unmounted.
            return dict(api.inspect_container(self._name)["State"])
        except sdk.NotFound:
            return None
