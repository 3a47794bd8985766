"""The process that copies a container's output to the spool, whatever becomes of the service.

It imports only the standard library. Its input is the engine's stream. Its output is a named pipe, which it
never writes to: whoever reads that sees when it has gone.
"""

import os
import struct
import sys
from contextlib import suppress

from ci_service.sandboxes.spool import STDERR, STDOUT, SpoolWriter

ALIVE, REPORT = "pumping", "pumped"
WHOLE = "whole"

_HEADER = struct.Struct(">BxxxI")


def main() -> None:
    if os.fork():
        os._exit(0)
    spool = SpoolWriter(folder := sys.argv[1], int(sys.argv[2]))
    with suppress(ConnectionError), open(0, "rb", buffering=256 * 1024) as stream:
        while len(header := stream.read(_HEADER.size)) == _HEADER.size:
            kind, size = _HEADER.unpack(header)
            spool.write(STDOUT if kind == 1 else STDERR, stream.read(size))
    spool.close()
    with open(f"{folder}/{REPORT}", "r+") as report:
        report.write(str(spool.error.strerror) if spool.error else WHOLE)
    os._exit(0)
