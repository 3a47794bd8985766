"""The subprocess sandbox: the machine's own toolchains under bubblewrap, with a network and a user of its own."""

import asyncio
import errno
import json
import math
import os
import random
import resource
import socket
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ci_service.errors import SetupError
from ci_service.jail import namespaces
from ci_service.jail.helper import Helper, find_program, receive
from ci_service.jail.spares import Spares
from ci_service.jail.syscalls import command_filter
from ci_service.sandboxes import network, spool, supervisor
from ci_service.sandboxes.backend import GIT_OBJECTS, Command, CommandLost, Exit, Limits, Mount, Running
from ci_service.sandboxes.cgroups import Group, Groups
from ci_service.sandboxes.toolchains import find_toolchains
from ci_service.settings import Settings

_SPARES = 4
_ORDERS = "orders"
_LOOK_AGAIN_SECONDS = 0.05


@dataclass
class _Supervisor:
    helper: Helper
    addresses: set[str]
    group: Group | None

    async def stop(self) -> None:
        await self.helper.stop()
        if self.group:
            self.group.remove()


class _Command:
    """Its supervisor holds the reading end of a named pipe in its folder for as long as it runs."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def tell(self, order: bytes = b"") -> bool:
        """Whether it is still running."""
        try:
            with open(os.open(self._folder / _ORDERS, os.O_WRONLY | os.O_NONBLOCK), "wb", buffering=0) as orders:
                orders.write(order)
        except OSError as error:
            if error.errno not in (errno.ENXIO, errno.ENOENT, errno.EPIPE):
                raise
            return False
        return True

    async def signal(self, *, kill: bool) -> None:
        self.tell(supervisor.KILL if kill else supervisor.TERMINATE)

    async def wait(self) -> Exit:
        while self.tell():
            await asyncio.sleep(_LOOK_AGAIN_SECONDS)
        try:
            return _exit_of(json.loads((self._folder / supervisor.ENDING).read_bytes()))
        except (FileNotFoundError, ValueError):
            return _exit_of({})

    def detach(self) -> None:
        """Nothing here is held."""


class _OwnCommand(_Command):
    """One that this process started, whose supervisor says at once when it ends."""

    def __init__(self, folder: Path, its: _Supervisor, spares: Spares[_Supervisor], busy: set[object]) -> None:
        super().__init__(folder)
        self._supervisor, self._spares, self._busy = its, spares, busy
        busy.add(self)
        self._ending: dict[str, Any] | None = None

    async def wait(self) -> Exit:
        if self._ending is None:
            ending = self._ending = json.loads((await receive(self._supervisor.helper.control))[0] or b"{}")
            self._busy.discard(self)
            if ending.get("reusable"):
                self._spares.give_back(self._supervisor)
                self._spares.fill(coming_back=len(self._busy))
            else:
                self._spares.discard(self._supervisor)
                self._spares.fill()
        return _exit_of(self._ending)

    def detach(self) -> None:
        if self._ending is None:
            self._busy.discard(self)
            self._supervisor.helper.let_go()


def _exit_of(ending: dict[str, Any]) -> Exit:
    if "error" in ending:
        raise SetupError(ending["error"])
    if "code" not in ending:
        raise CommandLost("the process that held the command's sandbox was killed")
    return Exit(ending["code"], ending["limit"])


class Bubblewrap:
    def __init__(self, settings: Settings, work: Path) -> None:
        self._settings, self._work, self._groups = settings, work, Groups(settings.data)
        self._toolchains = find_toolchains(settings, work)
        self._setup = {
            "bwrap": find_program("bwrap"),
            "ip": find_program("ip"),
            "slirp": [find_program("slirp4netns"), f"--cidr={network.CIDR}", f"--mtu={network.MTU}"],
            "filter": command_filter().hex(),
        }
        self._spares = Spares(min(_SPARES, settings.slots), self._start_supervisor, _Supervisor.stop)
        self._busy: set[object] = set()

    async def warm_up(self) -> None:
        self._spares.give_back(await self._start_supervisor())

    async def close(self) -> None:
        await self._spares.close()

    def fingerprint(self, tools: Mapping[str, str]) -> str:
        """Changes when a tool that commands can use does. It blocks."""
        return self._toolchains.fingerprint(tools)

    async def start(self, command: Command, mount: Mount, streams: Sequence[int] = ()) -> Running:
        """With three `streams`, those are its input, output and errors, and nothing is spooled."""
        its, folder = await self._take_supervisor(), self._work / mount.folder
        try:
            if its.group:
                its.group.apply(command.limits)
            os.mkfifo(folder / _ORDERS, 0o600)
            with open(os.memfd_create("request"), "wb", 0) as request, open(folder / _ORDERS, "r+b", 0) as orders:
                os.pwrite(request.fileno(), json.dumps(self._request(command, mount, its.group)).encode(), 0)
                socket.send_fds(its.helper.control, [b"run"], [request.fileno(), orders.fileno(), *streams])
        except BaseException:
            self._spares.discard(its)
            raise
        return _OwnCommand(folder, its, self._spares, self._busy)

    async def attach(self, folder: str) -> Running | None:
        command = _Command(self._work / folder)
        return command if command.tell() or (self._work / folder / spool.NAME).exists() else None

    async def remove(self, folder: str) -> None:
        while _Command(self._work / folder).tell(supervisor.KILL):
            await asyncio.sleep(_LOOK_AGAIN_SECONDS)

    async def _take_supervisor(self) -> _Supervisor:
        while True:
            spare = await self._spares.take()
            # The machine may have gained an address since a spare was started.
            if spare.addresses == network.own_addresses() and spare.helper.process.poll() is None:
                return spare
            self._spares.discard(spare)

    async def _start_supervisor(self) -> _Supervisor:
        addresses, routes = network.own_addresses(), network.network_script(self._settings)
        arguments = [self._toolchains.layout.to_json(), json.dumps({**self._setup, "routes": routes})]
        helper = await Helper.start(supervisor.__name__, arguments, "the sandbox")
        return _Supervisor(helper, addresses, await asyncio.to_thread(self._groups.around, helper.process.pid))

    def _request(self, command: Command, mount: Mount, group: Group | None) -> dict[str, Any]:
        options = [
            *("--unshare-user", "--uid", "1000", "--gid", "1000", "--cap-drop", "ALL"),
            *("--unshare-pid", "--unshare-ipc", "--unshare-uts", "--unshare-cgroup-try", "--hostname", "dynwf"),
            *("--new-session", "--die-with-parent", "--clearenv", "--chdir", command.cwd),
            # The supervisor has put the root together, since bubblewrap reads the mount table again for each bind.
            *("--dev-bind", namespaces.ROOT, "/", "--proc", "/proc", "--tmpfs", "/dev/shm"),
            *("--bind", f"{namespaces.WORK}/{mount.folder}/tmp", "/tmp"),
            *([] if command.network else ["--unshare-net"]),
        ]
        for path in self._toolchains.layout.binds:
            if path.startswith("/tmp/"):  # The command's own /tmp has just covered it.
                options += ["--ro-bind", namespaces.ROOT + path, path]
        for name, value in self._toolchains.variables(command.env, command.tools).items():
            options += ["--setenv", name, value]
        argv = command.argv
        if isinstance(argv, str):
            # With a trap, bash outlives SIGTERM until the program that it runs has had its grace.
            argv = ["bash", "-eo", "pipefail", "-c", f"trap 'exit 143' TERM; {argv}"]
        return {
            "options": options,
            "argv": argv if group else [*_without_a_group(command.limits), *argv],
            "layers": mount.layers,
            "folder": mount.folder,
            "read_only": {GIT_OBJECTS: mount.git_objects} if mount.git_objects else {},
            "log_bytes": command.limits.log_bytes,
            "counters": group.counters if group else {},
        }


def _without_a_group(limits: Limits) -> list[str]:
    """An rlimit counts what each process reserves, not what all use, so memory is capped only on request."""
    memory = [f"--data={limits.memory}"] if limits.memory_was_asked_for else []
    prefix = ["prlimit", f"--nproc={min(limits.processes, _most_processes())}", *memory, "--"]
    if limits.cpus is None:
        return prefix
    cores = sorted(os.sched_getaffinity(0))
    return ["taskset", "-c", ",".join(map(str, random.sample(cores, min(math.ceil(limits.cpus), len(cores))))), *prefix]


def _most_processes() -> float:
    hard = resource.getrlimit(resource.RLIMIT_NPROC)[1]
    return math.inf if hard == resource.RLIM_INFINITY else hard
