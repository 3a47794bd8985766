"""A command's output: masked, sent to the log within its limit, and summed up for the result."""

from ci_service.sandboxes.backend import Sink
from ci_service.sandboxes.masking import Masker, Secrets
from dynwf.records import STDOUT_LIMIT

_TAIL_BYTES = 4096
_KEPT_END_BYTES = 1024 * 1024


class Capture:
    def __init__(self, secrets: Secrets, log: Sink, limit: int) -> None:
        self._log, self._limit = log, limit
        self._out, self._err = Masker(secrets), Masker(secrets)
        self._stdout = bytearray()
        self._size = 0
        self._end = bytearray()
        self._end_size = min(_KEPT_END_BYTES, limit // 2)

    async def on_stdout(self, data: bytes) -> None:
        await self._write_stdout(self._out.feed(data))

    async def on_stderr(self, data: bytes) -> None:
        await self._write(self._err.feed(data))

    async def finish(self) -> None:
        await self._write_stdout(self._out.finish())
        await self._write(self._err.finish())
        unlogged = self._size - (self._limit - self._end_size)
        if (cut := unlogged - self._end_size) > 0:
            await self._log(f"\ndynwf: {cut} bytes are cut here, to keep within DYNWF_MAX_LOG_BYTES\n".encode())
        if unlogged > 0:
            await self._log(bytes(self._end[-unlogged:]))

    @property
    def stdout(self) -> bytes | None:
        return bytes(self._stdout) if len(self._stdout) <= STDOUT_LIMIT else None

    @property
    def tail(self) -> str:
        return self._end[-_TAIL_BYTES:].decode(errors="replace")

    async def _write_stdout(self, data: bytes) -> None:
        if len(self._stdout) <= STDOUT_LIMIT:
            self._stdout += data
        await self._write(data)

    async def _write(self, data: bytes) -> None:
        room = self._limit - self._end_size - self._size
        self._size += len(data)
        self._end += data
        del self._end[: -self._end_size or None]
        if data and room > 0:
            await self._log(data[:room])
