"""Standard output and error, sent to the run's log a line at a time."""

import io
from collections.abc import Callable

from dynwf.bindings import Caller, current_attempt

_CHUNK = 16384


class Output(io.TextIOBase):
    encoding = "utf-8"

    def __init__(self, send: Callable[[Caller | None, str], None]) -> None:
        self._send = send
        self._author: Caller | None = None
        self._text = ""

    def writable(self) -> bool:
        return True

    def write(self, text: str) -> int:
        if (author := current_attempt.get()) is not self._author:
            self.flush()
            self._author = author
        self._text += text
        if "\n" in text or len(self._text) >= _CHUNK:
            self.flush()
        return len(text)

    def flush(self) -> None:
        text, self._text = self._text, ""
        for start in range(0, len(text), _CHUNK):
            self._send(self._author, text[start : start + _CHUNK])
