"""The service's handle on one isolate: its socket, its CPU limit and its end."""

import asyncio
import os
import re
import select
import signal
import socket
from contextlib import suppress
from pathlib import Path
from typing import Any

import msgspec
import psutil

from ci_service.engine import protocol
from ci_service.engine.protocol import Message, RunFailed
from ci_service.settings import Settings

_FRAME_OVERHEAD = 256 * 1024
_PROGRESS = (protocol.Call, protocol.Result, protocol.Invoke)

_decode = msgspec.json.Decoder(Message).decode
_encode = msgspec.json.Encoder().encode


class Isolate:
    def __init__(
        self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter, pidfd: int, cpu_limit: float
    ) -> None:
        self._reader, self._writer, self._pidfd, self._cpu_limit = reader, writer, pidfd, cpu_limit
        self._loop = asyncio.get_running_loop()
        self._timer: asyncio.TimerHandle | None = None
        self._where = ""
        self._reason = "the workflow's process exited or crashed"
        self._progressed, self._cpu_at_progress = False, 0.0

    @classmethod
    async def connect(cls, connection: socket.socket, pidfd: int, settings: Settings) -> "Isolate":
        streams = await asyncio.open_unix_connection(
            sock=connection, limit=settings.max_value_bytes * 4 // 3 + _FRAME_OVERHEAD
        )
        return cls(*streams, pidfd, settings.isolate_cpu_seconds)

    @property
    def alive(self) -> bool:
        exited = select.poll()
        exited.register(self._pidfd)
        return not exited.poll(0)

    def watch(self, main: str) -> None:
        self._where = main
        self._check_cpu_soon()

    async def close(self) -> None:
        if self._timer:
            self._timer.cancel()
        self._signal(signal.SIGKILL)
        self._writer.transport.abort()
        os.close(self._pidfd)
        self._pidfd = -1

    def send(self, message: dict[str, Any]) -> None:
        if not self._writer.is_closing():
            self._writer.write(_encode(message) + b"\n")

    async def drain(self) -> None:
        with suppress(ConnectionError):  # `receive` reports it.
            await self._writer.drain()

    async def receive(self) -> Message:
        try:
            # As text, since the decoder would let a raw value through that is not UTF-8.
            message: Message = _decode((await self._reader.readuntil()).decode())
        except (asyncio.IncompleteReadError, ConnectionError):
            raise RunFailed(f"{self._where}: {self._reason}") from None
        except (asyncio.LimitOverrunError, msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
            raise RunFailed(f"{self._where}: the workflow's process sent a broken message ({error!s:.200})") from None
        if isinstance(message, protocol.Stuck):
            raise RunFailed(f"{message.where or self._where}: {self._reason}")
        self._progressed |= isinstance(message, _PROGRESS)
        return message

    def interrupt(self) -> None:
        self._signal(signal.SIGUSR1)

    def give_up(self, reason: str) -> None:
        """It gets a moment to say which line it was on."""
        self._reason = reason
        self._signal(signal.SIGXCPU)
        if self._timer:
            self._timer.cancel()
        self._timer = self._loop.call_later(0.5, self._signal, signal.SIGKILL)

    def _signal(self, number: int) -> None:
        with suppress(ProcessLookupError):
            if self._pidfd >= 0:
                signal.pidfd_send_signal(self._pidfd, number)

    def _check_cpu_soon(self) -> None:
        self._timer = self._loop.call_later(min(self._cpu_limit / 4, 1), self._check_cpu)

    def _check_cpu(self) -> None:
        pid = re.search(r"^Pid:\s+(\d+)", Path(f"/proc/self/fdinfo/{self._pidfd}").read_text(), re.MULTILINE)
        if pid is None:
            return
        try:
            used = sum(psutil.Process(int(pid[1])).cpu_times()[:2])
        except psutil.NoSuchProcess:
            return
        if self._progressed:
            self._progressed, self._cpu_at_progress = False, used
        if used - self._cpu_at_progress > self._cpu_limit:
            self.give_up(
                f"the workflow used {self._cpu_limit:g} seconds of CPU without reaching a step "
                "(DYNWF_ISOLATE_CPU_SECONDS); do heavy work in a command"
            )
        else:
            self._check_cpu_soon()
