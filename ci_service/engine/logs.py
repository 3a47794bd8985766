"""Reads a run's log back, in flat memory."""

from collections.abc import AsyncIterator, Iterator
from itertools import groupby
from typing import Any

import sqlalchemy as sa

from ci_service.database import Database, Transaction
from ci_service.engine.log_lines import LogLines
from ci_service.engine.tables import Entry, logs, runs, steps
from ci_service.errors import NotFound

_PAGE_BYTES, _PAGE_ROWS = 2 * 1024 * 1024, 500

_NAMES = sa.select(steps.c.number, steps.c.name).where(steps.c.run_id == sa.bindparam("run"))
_INDEX = (
    sa.select(logs.c.id, logs.c.step, sa.func.length(logs.c.data).label("size"))
    .where(logs.c.run_id == sa.bindparam("run"), logs.c.kind == Entry.LOG)
    .order_by(logs.c.id)
)
_DATA = sa.select(logs.c.id, logs.c.data).where(logs.c.id.in_(sa.bindparam("ids", expanding=True)))


class Logs:
    def __init__(self, database: Database) -> None:
        self._database = database
        self.lines = LogLines(database)

    async def last_id(self, run_id: str) -> int:
        """The point from which to follow the feed for only what is new."""
        [(id,)] = await self._database.rows(sa.select(sa.func.max(logs.c.id)).where(logs.c.run_id == run_id))
        return id or 0

    async def read(self, run_id: str, step: str | None = None) -> AsyncIterator[bytes]:
        """The steps with this name. Without one, the workflow's own output with each step's under a heading."""

        def find(tx: Transaction) -> tuple[dict[int, str], list[sa.Row[Any]]]:
            if not tx.execute(sa.select(runs.c.id).where(runs.c.id == run_id)).first():
                raise NotFound(f"there is no run {run_id!r}")
            wanted = sa.true() if step is None else steps.c.name == step
            names = {row.number: row.name for row in tx.execute(_NAMES.where(wanted), {"run": run_id})}
            if step is not None and not names:
                raise NotFound(f"the run has no step {step!r}")
            numbers = sa.select(steps.c.number).where(steps.c.run_id == run_id, wanted)
            index = _INDEX if step is None else _INDEX.where(logs.c.step.in_(numbers))
            return names, list(tx.execute(index, {"run": run_id}))

        names, chunks = await self._database.read(find)
        # A step's output stays together, where it began.
        began = {chunk.step: chunk.id for chunk in reversed(chunks)}
        chunks.sort(key=lambda chunk: chunk.id if chunk.step is None else began[chunk.step])
        return self._stream(chunks, names if step is None else None)

    async def _stream(self, chunks: list[sa.Row[Any]], headings: dict[int, str] | None) -> AsyncIterator[bytes]:
        current, line_ended = None, True
        for page in _pages(chunks):
            rows = await self._database.rows(_DATA, {"ids": [chunk.id for chunk in page]})
            data, parts = {row.id: row.data for row in rows}, []
            for step, group in groupby(page, lambda chunk: chunk.step):
                if headings is not None and step != current:
                    parts.append((b"" if line_ended else b"\n") + f"==> {headings.get(step, 'workflow')}\n".encode())
                parts.extend(data.get(chunk.id, b"") for chunk in group)
                current, line_ended = step, parts[-1].endswith(b"\n")
            yield b"".join(parts)


def _pages(chunks: list[sa.Row[Any]]) -> Iterator[list[sa.Row[Any]]]:
    page, size = [], 0
    for chunk in chunks:
        page.append(chunk)
        size += chunk.size
        if size >= _PAGE_BYTES or len(page) >= _PAGE_ROWS:
            yield page
            page, size = [], 0
    if page:
        yield page
