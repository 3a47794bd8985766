"""The isolate's end of its socket: one JSON object a line."""

import json
import os
import select
from collections import deque
from typing import Any

Message = dict[str, Any]

to_json = json.JSONEncoder(ensure_ascii=False, separators=(",", ":")).encode


class Channel:
    def __init__(self, descriptor: int) -> None:
        self.writing = False
        self._descriptor = descriptor
        self._lines: deque[bytes] = deque()
        self._partial: list[bytes] = []
        self._outbox: list[str] = []

    @property
    def has_message(self) -> bool:
        return bool(self._lines)

    def send(self, message: Message) -> None:
        self._outbox.append(to_json(message) + "\n")

    def flush(self) -> None:
        self.writing = True
        data = memoryview("".join(self._outbox).encode(errors="replace"))
        self._outbox.clear()
        while data:
            data = data[os.write(self._descriptor, data) :]
        self.writing = False

    def receive(self, timeout: float | None) -> Message | None:
        while not self._lines:
            if not self._read(timeout):
                return None
        message: Message = json.loads(self._lines.popleft().decode())
        return message

    def peek(self) -> list[Message]:
        """The messages that have come, left in place."""
        while self._read(0):
            pass
        return [json.loads(line) for line in self._lines]

    def _read(self, timeout: float | None) -> bool:
        if timeout is not None and not select.select([self._descriptor], [], [], timeout)[0]:
            return False
        data = os.read(self._descriptor, 65536)
        if not data:
            os._exit(0)
        *lines, rest = data.split(b"\n")
        if lines:
            lines[0] = b"".join([*self._partial, lines[0]])
            self._partial.clear()
            self._lines.extend(lines)
        self._partial.append(rest)
        return True
