"""Starts the helper processes that build jails, and explains why one could not."""

import asyncio
import os
import shutil
import socket
import subprocess
import sys
import threading
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import ci_service
from ci_service.errors import SetupError

_PACKAGES = {"bwrap": "bubblewrap", "ip": "iproute2"}
_SWITCHES = {
    "kernel.apparmor_restrict_unprivileged_userns": ("1", "0"),
    "kernel.unprivileged_userns_clone": ("0", "1"),
    "user.max_user_namespaces": ("0", "15000"),
}


def find_program(name: str) -> str:
    path = shutil.which(name, path=os.pathsep.join(["/usr/bin", "/usr/sbin", "/sbin", os.environ.get("PATH", "")]))
    if path is None:
        raise SetupError(f"{name} is not installed; run `sudo apt-get install {_PACKAGES.get(name, name)}`")
    return path


def launcher(module: str, arguments: Sequence[str]) -> list[str]:
    """Runs the module's `main` with no site packages, which makes for a quick start."""
    launch = f"import sys; sys.path.append(sys.argv.pop(1)); from {module} import main; main()"
    return [sys.executable, "-ISc", launch, str(Path(ci_service.__file__).parents[1]), *arguments]


async def readable(descriptor: int) -> None:
    loop, ready = asyncio.get_running_loop(), asyncio.Event()
    loop.add_reader(descriptor, ready.set)
    try:
        await ready.wait()
    finally:
        loop.remove_reader(descriptor)


async def receive(connection: socket.socket, size: int = 65536) -> tuple[bytes, list[int]]:
    """One packet, with the descriptor that came with it. Empty once the other end has closed."""
    while True:
        try:
            return socket.recv_fds(connection, size, 1, socket.MSG_CMSG_CLOEXEC)[:2]
        except ConnectionResetError:
            return b"", []
        except BlockingIOError:
            await readable(connection.fileno())


@dataclass
class Helper:
    """A child that has nothing of the service's environment, and exits when its standard input, `control`, closes."""

    process: "subprocess.Popen[bytes]"
    control: socket.socket

    @classmethod
    async def start(cls, module: str, arguments: Sequence[str], purpose: str) -> "Helper":
        ours, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        ours.setblocking(False)
        with theirs, open(os.memfd_create("errors"), "rb") as errors:
            process = subprocess.Popen(
                launcher(module, arguments),
                stdin=theirs.fileno(),
                stdout=subprocess.DEVNULL,
                stderr=errors,
                env={},
                cwd="/",
                start_new_session=True,
            )
            theirs.close()
            helper = cls(process, ours)
            try:
                if (await receive(ours))[0] == b"ready":
                    return helper
            except BaseException:
                await helper.stop()
                raise
            await helper.stop()
            errors.seek(0)
            raise SetupError(_explain(purpose, errors.read().decode(errors="replace").strip()))

    def let_go(self) -> None:
        """It finishes what it is doing first, for however long that takes."""
        self.control.close()
        threading.Thread(target=self.process.wait, daemon=True).start()

    async def stop(self) -> None:
        self.control.close()
        await asyncio.to_thread(self.process.wait)


def _explain(purpose: str, errors: str) -> str:
    problem = f"cannot build {purpose}: {errors[-1000:]}"
    if "/dev/net/tun" in errors:
        return f"{problem}\nLet this user open it: `sudo modprobe tun; sudo chmod 666 /dev/net/tun`"
    for name, (off, on) in _SWITCHES.items():
        with suppress(OSError):
            if Path("/proc/sys", *name.split(".")).read_text().strip() == off:
                return f"{problem}\nAllow user namespaces: `sudo sysctl {name}={on}`"
    return f"{problem}\nIt needs Linux 5.12 or newer with user namespaces, which a container must be allowed to make"
