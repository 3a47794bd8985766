"""A command's output on disk, where it waits for the service. It imports only the standard library."""

import os
import struct
from collections import deque
from collections.abc import Iterator

NAME = "spool"
STDOUT, STDERR, GAP = 1, 2, 3

_HEADER = struct.Struct(">BI")
_KEPT_END_BYTES = 1024 * 1024
_READ_BYTES = 512 * 1024


class SpoolWriter:
    """Keeps the start and the end of what passes the limit. The end is written by `close`."""

    def __init__(self, folder: str, limit: int) -> None:
        self._file = open(f"{folder}/{NAME}", "ab", buffering=0)  # noqa: SIM115
        self._end_size = min(_KEPT_END_BYTES, limit // 2)
        self._room = limit - self._end_size
        self._end: deque[tuple[int, bytes]] = deque()
        self._held = self._dropped = 0
        self.error: OSError | None = None
        """Set if the disk would take no more. The rest is then discarded, so that the command does not block."""

    def write(self, stream: int, data: bytes) -> None:
        if self._room:
            self._append(stream, start := data[: self._room])
            self._room, data = self._room - len(start), data[len(start) :]
        if data:
            self._end.append((stream, data))
            self._held += len(data)
        while (excess := self._held - self._end_size) > 0:
            oldest, text = self._end.popleft()
            if len(text) > excess:
                self._end.appendleft((oldest, text[excess:]))
            self._held, self._dropped = self._held - min(excess, len(text)), self._dropped + min(excess, len(text))

    def close(self) -> None:
        if self._dropped:
            self._append(GAP, str(self._dropped).encode())
        for stream, data in self._end:
            self._append(stream, data)
        self._file.close()

    def _append(self, kind: int, data: bytes) -> None:
        frame = memoryview(_HEADER.pack(kind, len(data)) + data)
        try:
            while frame and not self.error:
                frame = frame[self._file.write(frame) :]
        except OSError as error:
            self.error = error


class SpoolReader:
    def __init__(self, folder: str) -> None:
        self._path, self._offset, self._rest = f"{folder}/{NAME}", 0, b""

    def read(self) -> Iterator[tuple[int, bytes]]:
        """The whole frames that have come since the last call."""
        try:
            descriptor = os.open(self._path, os.O_RDONLY)
        except FileNotFoundError:
            return
        try:
            while data := os.pread(descriptor, _READ_BYTES, self._offset):
                self._offset += len(data)
                data, at = self._rest + data, 0
                while at + _HEADER.size <= len(data):
                    kind, size = _HEADER.unpack_from(data, at)
                    if kind not in (STDOUT, STDERR, GAP):  # The file is damaged, and no later frame can be found.
                        self._offset, self._rest = self._offset - len(data) + at, b""
                        return
                    if (end := at + _HEADER.size + size) > len(data):
                        break
                    yield kind, data[at + _HEADER.size : end]
                    at = end
                self._rest = data[at:]
        finally:
            os.close(descriptor)
