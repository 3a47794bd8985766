"""The template process in its jail, and a few isolates forked from it ahead of need."""

import asyncio
import os
import socket
import sys
import sysconfig
from collections.abc import AsyncIterator
from contextlib import ExitStack, asynccontextmanager, suppress
from pathlib import Path

import dynwf
from ci_service.dynamic.isolate import Isolate
from ci_service.jail import namespaces
from ci_service.jail.helper import Helper, find_program, receive
from ci_service.jail.layout import Layout
from ci_service.jail.spares import Spares
from ci_service.jail.syscalls import isolate_filter
from ci_service.settings import Settings
from dynwf.errors import PassingFault

_SPARES = 3
_LIBRARIES = ("/lib", "/lib64", "/usr/lib", "/usr/lib64", "/etc/ld.so.cache", "/usr/share/zoneinfo")
_LAUNCH = "import sys; sys.path.append('/sdk'); from dynwf._isolate.template import main; main()"


class Isolates:
    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self._template: Helper | None = None
        self._starting = asyncio.Lock()
        self._spares = Spares(_SPARES, self._fork, Isolate.close)

    async def start(self) -> None:
        self._spares.give_back(await self._fork())
        self._spares.fill()

    async def close(self) -> None:
        await self._spares.close()
        if self._template:
            await self._template.stop()

    @asynccontextmanager
    async def open(self, main: str) -> AsyncIterator[Isolate]:
        """An isolate serves one stretch of one run, and is never used again."""
        isolate = await self._spares.take()
        while not isolate.alive:
            self._spares.discard(isolate)
            isolate = await self._spares.take()
        self._spares.fill_soon()
        isolate.watch(main)
        try:
            yield isolate
        except BaseException:
            await isolate.close()
            raise
        self._spares.discard(isolate)  # It has nothing left to run, and the run's end need not wait for its exit.

    async def _fork(self) -> Isolate:
        async with self._starting:
            if self._template and self._template.process.poll() is not None:
                await self._template.stop()
                self._template = None
            template = self._template = self._template or await self._start_template()
        ours, theirs = socket.socketpair()
        ours.setblocking(False)
        with theirs, suppress(OSError):
            socket.send_fds(template.control, [b"."], [theirs.fileno()])
        with ExitStack() as unless_connected:
            unless_connected.enter_context(ours)
            # The child's first act is to send a handle on itself, which no other process can come to mean.
            if not (descriptors := (await receive(ours, 1))[1]):
                raise PassingFault("could not start a process for the workflow")
            unless_connected.callback(os.close, descriptors[0])
            isolate = await Isolate.connect(ours, descriptors[0], self.settings)
            unless_connected.pop_all()
        return isolate

    async def _start_template(self) -> Helper:
        python = Path(getattr(sys, "_base_executable", sys.executable)).resolve()
        layout = Layout(self.settings.sandbox_uid, binds={"/sdk/dynwf": str(Path(dynwf.__file__).parent)})
        stdlib = Path(sysconfig.get_path("stdlib"))
        layout.show([*map(Path, _LIBRARIES), python, stdlib, Path(sys.base_prefix, "lib")])
        for folder in (self.settings.data, stdlib / "site-packages"):
            layout.hide(folder)
        bubblewrap = [
            find_program("bwrap"),
            *("--unshare-all", "--unshare-user", "--uid", "1000", "--gid", "1000", "--cap-drop", "ALL"),
            *("--as-pid-1", "--hostname", "dynwf", "--chdir", "/"),
            *("--dev-bind", namespaces.ROOT, "/"),
            *("--setenv", "PYTHONHASHSEED", "0", "--setenv", "TZ", "UTC", "--setenv", "PYTHONUTF8", "1"),
        ]
        program = [str(python), "-SsBPc", _LAUNCH, str(self.settings.isolate_memory_bytes), isolate_filter().hex()]
        return await Helper.start(namespaces.__name__, [layout.to_json(), *bubblewrap, *program], "the isolates' jail")
