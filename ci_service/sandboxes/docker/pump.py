"""The process that copies a container's output to the spool, whatever becomes of the service.

It imports only the standard library. Its input is the engine's stream. Its output is a named pipe, which it
never writes to: whoever reads that sees when it has gone.
"""

import json
import os
import re
import struct
import sys
from contextlib import suppress

from ci_service.sandboxes.spool import STDERR, STDOUT, SpoolWriter

ALIVE, REPORT = "pumping", "pumped"

_HEADER = struct.Struct(">BxxxI")
_TAIL_BYTES = 4096
# The engine keeps no record of a refused fork, and the cgroup that counted it ends with the container.
_FORK_REFUSED = rb"(?i)(can't|cannot|failed to|unable to) (v?fork|\w+ (new |native )*thread)|(fork|spawn|thread|BlockingIO).*(temporarily unavailable|EAGAIN)"  # noqa: E501


def main() -> None:
    if os.fork():
        os._exit(0)
    folder, tail = sys.argv[1], b""
    spool = SpoolWriter(folder, int(sys.argv[2]))
    with suppress(ConnectionError), open(0, "rb", buffering=256 * 1024) as stream:
        while len(header := stream.read(_HEADER.size)) == _HEADER.size:
            kind, size = _HEADER.unpack(header)
            spool.write(STDOUT if kind == 1 else STDERR, data := stream.read(size))
            tail = (tail + data[-_TAIL_BYTES:])[-_TAIL_BYTES:]
    spool.close()
    report = {"error": spool.error and spool.error.strerror, "fork_refused": bool(re.search(_FORK_REFUSED, tail))}
    with open(f"{folder}/{REPORT}", "r+") as file:
        json.dump(report, file)
    os._exit(0)
