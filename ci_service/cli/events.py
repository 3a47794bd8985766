"""Reads a run's stream."""

import json
from collections.abc import Iterable, Iterator
from typing import Any


def read_events(pieces: Iterable[bytes]) -> Iterator[tuple[int, str, Any]]:
    """Each event's id, kind and data. One that the connection cut short is left out."""
    rest = b""
    for piece in pieces:
        *events, rest = (rest + piece).split(b"\n\n")
        for event in events:
            fields = dict(line.partition(b": ")[::2] for line in event.split(b"\n"))
            if b"data" in fields:
                yield int(fields[b"id"]), fields[b"event"].decode(), json.loads(fields[b"data"])
