"""How long a service's event loop keeps a request waiting, seen from a process of its own."""

import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO

import httpx

_PAUSE_SECONDS = 0.01
_REQUEST = b"GET /healthz HTTP/1.1\r\nHost: localhost\r\n\r\n"


class Stalls:
    def __init__(self, waits: IO[str]) -> None:
        self._waits = waits

    def longest(self) -> float:
        """In seconds, since it was last asked. It waits for one more answer, so a stall that is under way counts."""
        waits = self._waits.readlines()
        deadline = time.monotonic() + 60
        while not (last := self._waits.readlines()):
            if time.monotonic() > deadline:
                raise TimeoutError("The probe has had no answer for a minute.")
            time.sleep(_PAUSE_SECONDS)
        return max(map(float, waits + last))


@contextmanager
def watch_stalls(http: httpx.Client) -> Iterator[Stalls]:
    url = http.base_url
    with (
        tempfile.NamedTemporaryFile("r") as waits,
        open(waits.name, "a") as output,
        subprocess.Popen([sys.executable, "-I", __file__, url.host, str(url.port)], stdout=output) as probe,
    ):
        try:
            (stalls := Stalls(waits)).longest()
            yield stalls
        finally:
            probe.terminate()


def _probe(host: str, port: int) -> None:
    with socket.create_connection((host, port)) as link:
        while True:
            sent, answer = time.perf_counter(), b""
            link.sendall(_REQUEST)
            while not answer.endswith(b"}"):
                if not (more := link.recv(4096)):
                    return
                answer += more
            sys.stdout.write(f"{time.perf_counter() - sent:.4f}\n")
            sys.stdout.flush()
            time.sleep(_PAUSE_SECONDS)


if __name__ == "__main__":
    _probe(sys.argv[1], int(sys.argv[2]))
