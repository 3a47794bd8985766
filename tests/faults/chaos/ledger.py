"""What the commands themselves say that they did, in order, by a way that does not pass through the service."""

import os
import tempfile
import threading
from collections import defaultdict
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple


class Line(NamedTuple):
    place: int
    job: str
    step: str
    nonce: str
    """New each time that a command runs."""
    verb: str
    saw: dict


class Ledger:
    def __init__(self, pipe):
        self.pipe, self.lines, self._began = pipe, [], defaultdict(list)

    def began(self, job, step=None):
        return [line for line in self._began[job] if step in (None, line.step)]

    def write(self, text):
        self.pipe.write_text(text + "\n")

    def read(self, stream):
        for text in iter(stream.readline, "\n"):
            job, step, nonce, verb, *saw = text.split()
            line = Line(len(self.lines), job, step, nonce, verb, dict(pair.split("=") for pair in saw))
            self.lines.append(line)
            if verb == "began":
                self._began[job].append(line)


@contextmanager
def open_ledger():
    """A named pipe in a folder of its own, which the service is to be given as a toolchain."""
    with tempfile.TemporaryDirectory(prefix="ledger-", dir="/var/tmp") as folder:
        ledger = Ledger(Path(folder, "pipe"))
        os.mkfifo(ledger.pipe)
        os.chmod(folder, 0o755)
        ledger.pipe.chmod(0o666)
        with open(os.open(ledger.pipe, os.O_RDWR)) as stream:
            reader = threading.Thread(target=ledger.read, args=[stream])
            reader.start()
            try:
                yield ledger
            finally:
                ledger.write("")
                reader.join()
