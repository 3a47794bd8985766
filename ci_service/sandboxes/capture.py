"""A command's output on its way from the spool: masked, sent to the log, and summed up for the result."""

import asyncio
import codecs
from collections.abc import Awaitable, Callable

from ci_service.sandboxes import spool
from ci_service.sandboxes.masking import Masker, Secrets
from dynwf.records import STDOUT_LIMIT

TAIL_BYTES = 4096
_BYTES_PER_TURN = 256 * 1024


class Capture:
    """It always reads from the start. `log` is given only what lies past `logged`, and how far that reaches."""

    def __init__(
        self, folder: str, secrets: Secrets, log: Callable[[bytes, int], Awaitable[None]], logged: int
    ) -> None:
        self._reader, self._log, self._logged = spool.SpoolReader(folder), log, logged
        self._maskers = {spool.STDOUT: Masker(secrets), spool.STDERR: Masker(secrets)}
        self._stdout: bytearray | None = bytearray()
        self._tail = b""
        self._unlogged = bytearray()
        self._size = 0

    @property
    def stdout(self) -> bytes | None:
        return None if self._stdout is None else bytes(self._stdout)

    @property
    def tail(self) -> str:
        return self._tail.decode(errors="replace")

    async def catch_up(self) -> None:
        for kind, data in self._reader.read():
            if kind == spool.GAP:
                for masker in self._maskers.values():
                    masker.skip()
                self._stdout = None
                self._add(kind, b"\ndynwf: %s bytes are cut here, to keep within DYNWF_MAX_LOG_BYTES\n" % data)
            else:
                self._add(kind, self._maskers[kind].feed(data))
            if len(self._unlogged) >= _BYTES_PER_TURN:
                await self._send()
                await asyncio.sleep(0)
        await self._send()

    async def finish(self) -> None:
        await self.catch_up()
        for kind, masker in self._maskers.items():
            self._add(kind, masker.finish())
        await self._send(whole=True)

    def _add(self, kind: int, data: bytes) -> None:
        if kind == spool.STDOUT and self._stdout is not None:
            self._stdout += data
            if len(self._stdout) > STDOUT_LIMIT:
                self._stdout = None
        self._tail = (self._tail + data[-TAIL_BYTES:])[-TAIL_BYTES:]
        self._unlogged += data

    async def _send(self, *, whole: bool = False) -> None:
        # A piece ends on a whole character, so that a reader of the log may begin at any.
        end = bytes(self._unlogged[-3:])
        size = len(self._unlogged) - (0 if whole else len(end) - codecs.utf_8_decode(end, "replace", False)[1])
        new = bytes(self._unlogged[max(self._logged - self._size, 0) : size])
        del self._unlogged[:size]
        self._size += size
        if new:
            await self._log(new, self._size)
