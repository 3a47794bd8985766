"""A log by its lines: any window of them, and those that hold a text."""

import re
from bisect import bisect_left
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass, field
from functools import partial
from typing import Literal

import sqlalchemy as sa
from cachetools import TTLCache

from ci_service.database import Database, Transaction
from ci_service.engine.tables import Entry, logs

Part = int | Literal["workflow", "all"]
"""A step's number, the workflow's own output, or everything in the order in which it was printed."""

LINE_BYTES = 4096
_CUT = " … (cut here; the raw log has the rest)"
_REMEMBERED_CHUNKS, _REMEMBERED_SECONDS, _SCAN_BYTES = 200_000, 300, 512 * 1024
_ESCAPES = re.compile(rb"\x1b\[[0-9;:?]*[A-Za-z]")
_CHUNKS = (
    sa.select(logs.c.id, logs.c.data)
    .where(logs.c.run_id == sa.bindparam("run"), logs.c.kind == Entry.LOG, logs.c.id > sa.bindparam("after"))
    .order_by(logs.c.id)
)
_CHUNK = sa.select(logs.c.data).where(logs.c.id == sa.bindparam("id"), logs.c.run_id == sa.bindparam("run"))


@dataclass(frozen=True)
class Window:
    start: int
    """The first line is 1."""
    total: int
    lines: list[str]


@dataclass(frozen=True)
class _Index:
    """A log only grows, so what has been counted stays true. Each list has one entry for the empty start."""

    ids: list[int] = field(default_factory=lambda: [0])
    ended: list[int] = field(default_factory=lambda: [0])
    """How many lines have ended by the end of each chunk."""
    is_open: bool = False
    """Whether a last line has begun and not ended."""


class LogLines:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._indexes: TTLCache[tuple[str, Part], _Index] = TTLCache(
            _REMEMBERED_CHUNKS, _REMEMBERED_SECONDS, getsizeof=_weight
        )

    async def window(self, run_id: str, part: Part, start: int | None, limit: int) -> Window:
        """Without a `start`, or with one past the end, the last lines."""
        known = self._indexes.get((run_id, part), _Index())

        def read(tx: Transaction) -> tuple[_Index, Window]:
            index = _extended(known, _chunks(tx, run_id, part, known.ids[-1]))
            total = index.ended[-1] + index.is_open
            first = start if start and start <= total + 1 else max(total - limit + 1, 1)
            return index, Window(first, total, _lines(tx, run_id, index, first, min(limit, total - first + 1)))

        self._indexes[run_id, part], window = await self._database.read(read)
        return window

    async def search(self, run_id: str, part: Part, text: str, start: int, limit: int) -> list[int]:
        """The lines from `start` on that hold the text, whatever its case and colour."""

        def scan(tx: Transaction, after: int, rest: bytes, number: int) -> tuple[int, bytes, int, list[int]]:
            data, last = bytearray(rest), 0
            for id, chunk in _chunks(tx, run_id, part, after):
                data += chunk
                if len(data) >= _SCAN_BYTES:
                    last = id
                    break
            end = data.rfind(b"\n") + 1 if last else len(data)
            plain = _ESCAPES.sub(b"", data[:end]).decode(errors="replace").lower()
            matches = _matches(plain, text.lower(), number)
            return last, bytes(data[end:][:LINE_BYTES]), number + plain.count("\n"), matches

        after, rest, number, found = 0, b"", 1, list[int]()
        while True:  # In turns, so that a long search keeps no reader from the others.
            after, rest, number, matches = await self._database.read(
                partial(scan, after=after, rest=rest, number=number)
            )
            found += matches[bisect_left(matches, start) :]
            if not after or len(found) >= limit:
                return found[:limit]


def _weight(index: _Index) -> int:
    return min(len(index.ids) + 10, _REMEMBERED_CHUNKS)


def _chunks(tx: Transaction, run_id: str, part: Part, after: int) -> Iterator[tuple[int, bytes]]:
    query = _CHUNKS if part == "all" else _CHUNKS.where(logs.c.step == (None if part == "workflow" else part))
    with closing(tx.execute(query, {"run": run_id, "after": after})) as rows:
        yield from ((row.id, row.data) for row in rows if row.data)


def _extended(index: _Index, chunks: Iterator[tuple[int, bytes]]) -> _Index:
    ids, ended, is_open = [*index.ids], [*index.ended], index.is_open
    for id, data in chunks:
        ids.append(id)
        ended.append(ended[-1] + data.count(b"\n"))
        is_open = not data.endswith(b"\n")
    return _Index(ids, ended, is_open)


def _lines(tx: Transaction, run_id: str, index: _Index, first: int, count: int) -> list[str]:
    lines, line = list[bytes](), b""
    for at in range(max(bisect_left(index.ended, first - 1), 1), len(index.ids)):
        if len(lines) >= count:
            break
        if len(line) > LINE_BYTES and index.ended[at] == index.ended[at - 1]:
            continue
        data = tx.execute(_CHUNK, {"id": index.ids[at], "run": run_id}).scalar() or b""
        *whole, rest = data.split(b"\n")[max(first - 1 - index.ended[at - 1], 0) :] or [b""]
        for piece in whole[: count - len(lines)]:
            lines.append(_shown(line + piece))
            line = b""
        line = _shown(line + rest)
    return [
        line[:LINE_BYTES].rstrip(b"\r").decode(errors="replace") + (_CUT if len(line) > LINE_BYTES else "")
        for line in [*lines, line][:count]
    ]


def _shown(line: bytes) -> bytes:
    """A progress bar draws over itself, so only what follows its last carriage return counts."""
    return line[line.rstrip(b"\r").rfind(b"\r") + 1 :][: LINE_BYTES + 1]


def _matches(text: str, wanted: str, number: int) -> list[int]:
    found, at = [], 0
    while (match := text.find(wanted, at)) >= 0:
        number += text.count("\n", at, match)
        found.append(number)
        if (at := text.find("\n", match)) < 0:
            break
    return found
