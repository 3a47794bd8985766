"""The subprocess sandbox: the machine's own toolchains under bubblewrap, with a network and a user of its own."""

import asyncio
import json
import os
import socket
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ci_service.errors import SetupError
from ci_service.jail import namespaces
from ci_service.jail.helper import Helper, find_program, readable, receive
from ci_service.jail.spares import Spares
from ci_service.jail.syscalls import command_filter
from ci_service.sandboxes import network
from ci_service.sandboxes.backend import GIT_OBJECTS, Command, CommandLost, Mount, Sink
from ci_service.sandboxes.toolchains import find_toolchains
from ci_service.settings import Settings

_SPARES = 4
_PIPE_CHUNK = 256 * 1024


@dataclass
class _Supervisor:
    helper: Helper
    routes: str

    async def stop(self) -> None:
        await self.helper.stop()

    def tell(self, order: bytes) -> None:
        with suppress(OSError):
            self.helper.control.send(order)


class Bubblewrap:
    def __init__(self, settings: Settings, work: Path) -> None:
        self._settings = settings
        self._toolchains = find_toolchains(settings, work)
        self._setup = {
            "bwrap": find_program("bwrap"),
            "ip": find_program("ip"),
            "slirp": [find_program("slirp4netns"), f"--cidr={network.CIDR}", f"--mtu={network.MTU}"],
            "filter": command_filter().hex(),
        }
        self._spares = Spares(min(_SPARES, settings.slots), self._start_supervisor, _Supervisor.stop)

    async def start(self) -> None:
        self._spares.give_back(await self._start_supervisor())
        self._spares.fill()

    async def close(self) -> None:
        await self._spares.close()

    async def run(self, command: Command, mount: Mount, stdout: Sink, stderr: Sink) -> int:
        supervisor = await self._take_supervisor()
        running = asyncio.create_task(self._supervise(supervisor, self._request(command, mount), stdout, stderr))
        try:
            return await asyncio.shield(running)
        except asyncio.CancelledError:
            for order, seconds in ((b"term", command.grace), (b"kill", None)):
                if not running.done():
                    supervisor.tell(order)
                    await asyncio.wait([running], timeout=seconds)
            running.exception()
            raise

    async def _take_supervisor(self) -> _Supervisor:
        while True:
            supervisor = await self._spares.take()
            # The machine may have gained an address since a spare was started.
            if supervisor.routes == network.network_script(self._settings) and supervisor.helper.process.poll() is None:
                return supervisor
            self._spares.discard(supervisor)

    async def _start_supervisor(self) -> _Supervisor:
        routes = network.network_script(self._settings)
        arguments = [self._toolchains.layout.to_json(), json.dumps({**self._setup, "routes": routes})]
        return _Supervisor(await Helper.start(f"{__package__}.supervisor", arguments, "the sandbox"), routes)

    def _request(self, command: Command, mount: Mount) -> dict[str, Any]:
        options = [
            *("--unshare-user", "--uid", "1000", "--gid", "1000", "--cap-drop", "ALL"),
            *("--unshare-pid", "--unshare-ipc", "--unshare-uts", "--unshare-cgroup-try", "--hostname", "dynwf"),
            *("--new-session", "--die-with-parent", "--clearenv", "--chdir", command.cwd),
            # The supervisor has put the root together, since bubblewrap reads the mount table again for each bind.
            *("--dev-bind", namespaces.ROOT, "/", "--proc", "/proc", "--tmpfs", "/dev/shm"),
            *("--bind", f"{namespaces.WORK}/{mount.scratch}/tmp", "/tmp"),
            *([] if command.network else ["--unshare-net"]),
        ]
        for path in self._toolchains.layout.binds:
            if path.startswith("/tmp/"):  # The command's own /tmp has just covered it.
                options += ["--ro-bind", namespaces.ROOT + path, path]
        for name, value in {**self._toolchains.env, **command.env}.items():
            options += ["--setenv", name, value]
        argv = command.argv
        if isinstance(argv, str):
            # With a trap, bash outlives SIGTERM until the program that it runs has had its grace.
            argv = ["bash", "-eo", "pipefail", "-c", f"trap 'exit 143' TERM; {argv}"]
        return {
            "options": options,
            "argv": argv,
            "layers": mount.layers,
            "scratch": mount.scratch,
            "read_only": {GIT_OBJECTS: mount.git_objects},
        }

    async def _supervise(self, supervisor: _Supervisor, request: dict[str, Any], stdout: Sink, stderr: Sink) -> int:
        reply: dict[str, Any] = {}
        try:
            async with asyncio.TaskGroup() as pumps:
                descriptors = [os.memfd_create("request")]
                try:
                    os.pwrite(descriptors[0], json.dumps(request).encode(), 0)
                    for sink in (stdout, stderr):
                        read, write = os.pipe()
                        descriptors.append(write)
                        os.fchmod(write, 0o666)  # So that the sandbox's user may open /dev/stdout.
                        pumps.create_task(_pump(read, sink))
                    socket.send_fds(supervisor.helper.control, [b"run"], descriptors)
                finally:
                    for descriptor in descriptors:
                        os.close(descriptor)
                reply = json.loads((await receive(supervisor.helper.control))[0] or b"{}")
        except ExceptionGroup as group:
            raise group.exceptions[0] from None
        finally:
            (self._spares.give_back if reply.get("reusable") else self._spares.discard)(supervisor)
            self._spares.fill()
        if "error" in reply:
            raise SetupError(f"the sandbox could not start the command: {reply['error']}")
        if "exit_code" not in reply:
            raise CommandLost("the process that held the command's sandbox was killed")
        return int(reply["exit_code"])


async def _pump(descriptor: int, sink: Sink) -> None:
    # Not a pipe transport: uvloop's closes the descriptor twice, and so may close another thread's file.
    try:
        while True:
            await readable(descriptor)
            if not (data := os.read(descriptor, _PIPE_CHUNK)):
                return
            await sink(data)
    finally:
        os.close(descriptor)
