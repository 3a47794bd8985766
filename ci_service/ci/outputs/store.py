"""Keeps artifacts for as long as their run. Only a file's bytes are on disk, under a name that the service chose."""

import asyncio
import errno
import logging
import os
import secrets
import shutil
import stat
from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import sqlalchemy as sa

from ci_service.ci.outputs.attempts import columns_of, of_attempt
from ci_service.ci.outputs.tables import SOME_OF_A_RUN, Kind, artifacts
from ci_service.database import Transaction
from ci_service.engine.attempt import Attempt
from ci_service.engine.core import Engine
from ci_service.engine.tables import runs, steps
from ci_service.errors import NotFound, TooLarge
from ci_service.threads import in_thread
from ci_service.workspaces.disk import flush, remove_tree
from ci_service.workspaces.layers.files import Entry, as_written
from ci_service.workspaces.sharing.copies import Copies

logger = logging.getLogger(__name__)

MOST_ARTIFACTS = 100_000
_ASKED_AT_ONCE = 500

_INSERT = artifacts.insert()
_DELETE = artifacts.delete().where(artifacts.c.id == sa.bindparam("artifact"))
_TOTALS = sa.select(sa.func.count().label("entries"), sa.func.sum(artifacts.c.size).label("size"))
_REPEATED = (
    sa.select(steps.c.number)
    .join(runs)
    .where(runs.c.id == sa.bindparam("run"), (steps.c.attempts > 1) | (runs.c.generation > 0))
)
# Not simply all but the last attempt's: a step's own row may be written a moment after its artifacts.
_OVERTAKEN = sa.exists().where(
    steps.c.run_id == artifacts.c.run_id,
    steps.c.number == artifacts.c.step,
    steps.c.discarded
    | (sa.tuple_(steps.c.started_at, steps.c.attempts) > sa.tuple_(artifacts.c.step_started_at, artifacts.c.attempt)),
)


class ArtifactStore:
    def __init__(self, engine: Engine, work: Path, copies: Copies) -> None:
        self._engine, self._database, self._copies = engine, engine.database, copies
        self._root, self._layers = work / "artifacts", f"{work}/runs/"
        self._root.mkdir(parents=True, exist_ok=True)
        self._doubtful: asyncio.Queue[str | None] = asyncio.Queue()
        """None stands for every run."""
        self.forget_strays()
        for some in SOME_OF_A_RUN:
            engine.runs.delete_in_slices(some)

    def folder(self, run_id: str) -> Path:
        return self._root / run_id

    async def bring(self, run_id: str, rows: Sequence[sa.Row[Any]]) -> Path:
        """The run's folder, with the bytes of these artifacts in it."""
        folder = self.folder(run_id)
        await self._copies.fetch(None, await in_thread(lambda: batches_of(rows)))
        if gone := await in_thread(lambda: [row for row in rows if row.blob and not (folder / row.blob).exists()]):
            raise NotFound(f"the bytes of {gone[0].path!r} are gone from the data folder")
        return folder

    def forget_strays(self) -> None:
        """A run may have been deleted just before a crash, or by another node."""
        self._doubtful.put_nowait(None)

    def forget_run(self, run_id: str) -> None:
        """Removes its artifacts if the run is gone, and not if only its workspaces have expired."""
        self._doubtful.put_nowait(run_id)

    async def clear_away(self) -> None:
        while True:
            run_id = await self._doubtful.get()
            try:
                names = await in_thread(partial(os.listdir, self._root)) if run_id is None else [run_id]
                for start in range(0, len(names), _ASKED_AT_ONCE):
                    await self._remove_unless_kept(names[start : start + _ASKED_AT_ONCE])
            except Exception:
                logger.exception("could not remove the artifacts of %s", f"run {run_id}" if run_id else "deleted runs")

    async def _remove_unless_kept(self, run_ids: list[str]) -> None:
        kept = await self._database.rows(sa.select(runs.c.id).where(runs.c.id.in_(run_ids)))
        for run_id in set(run_ids) - {run.id for run in kept}:
            await in_thread(partial(remove_tree, self.folder(run_id)))

    async def keep(self, attempt: Attempt, entries: Sequence[Entry]) -> None:
        """All of them or none. Each replaces what the step has kept under its path."""
        folder = self.folder(attempt.run_id) / secrets.token_hex(6)
        rows = await in_thread(lambda: [_row(attempt, entry, f"{folder.name}/{n}") for n, entry in enumerate(entries)])

        def commit(tx: Transaction) -> list[str]:
            # Again, since a parallel step may have taken the room meanwhile.
            if replaced := self._make_room(tx, attempt, rows):
                tx.execute_hot(_DELETE, *({"artifact": row.id} for row in replaced))
            tx.execute_hot(_INSERT, *rows)
            return [row.blob for row in replaced if row.blob]

        await self._database.read(lambda tx: self._make_room(tx, attempt, rows))
        try:
            await in_thread(lambda: self._copy(entries, folder))
            await self._copies.save(attempt, [f"artifacts/{attempt.run_id}/{folder.name}"] if folder.exists() else [])
        except BaseException:
            await in_thread(lambda: remove_tree(folder))
            raise
        try:
            unneeded = await self._database.write(commit)
        except Exception:  # Not when cancelled, since the write then goes ahead.
            await in_thread(lambda: remove_tree(folder))
            self.forget_run(attempt.run_id)
            raise
        if unneeded:
            await in_thread(lambda: _remove(folder.parent, unneeded))

    def _make_room(self, tx: Transaction, attempt: Attempt, new: list[dict[str, Any]]) -> list[sa.Row[Any]]:
        """Returns the rows that the new ones make needless, having checked that the rest fit beside them."""
        self._engine.runs.state(tx, attempt.run_id)
        own, of_run = artifacts.c.step == attempt.step.number, artifacts.c.run_id == attempt.run_id
        columns = *artifacts.c["id", "source", "size", "blob"], of_attempt(artifacts, attempt).label("current")
        sources = {row["source"] for row in new}
        # Only steps that ran again are looked at, or each cell of a matrix would read all before it.
        of_repeated = sa.select(*columns).where(of_run, ~own, artifacts.c.step.in_(_REPEATED), _OVERTAKEN)
        candidates = tx.execute(sa.select(*columns).where(of_run, own).union_all(of_repeated), {"run": attempt.run_id})
        replaced = [row for row in candidates if not row.current or row.source in sources]
        kept = tx.execute(_TOTALS.where(of_run)).one()
        size = (kept.size or 0) + sum(row["size"] for row in new) - sum(row.size for row in replaced)
        if size > (limit := self._engine.settings.max_artifact_bytes):
            raise TooLarge(
                f"the run's would come to {size} bytes, over the limit of {limit} (DYNWF_MAX_ARTIFACT_BYTES)"
            )
        if kept.entries + len(new) - len(replaced) > MOST_ARTIFACTS:
            raise TooLarge(f"a run may keep {MOST_ARTIFACTS:,} files, links and folders; pack them into an archive")
        return replaced

    def _copy(self, entries: Sequence[Entry], folder: Path) -> None:
        if not (files := {folder / str(n): entry for n, entry in enumerate(entries) if entry.is_file}):
            return
        folder.mkdir(parents=True)
        for blob, entry in files.items():
            if not os.access(entry.sources[0], os.R_OK):
                raise PermissionError(errno.EACCES, f"the mode of {as_written(entry.path)!r} lets nobody read it")
            if not self._link(entry.sources[0], blob):
                shutil.copyfile(entry.sources[0], blob)
        flush([folder, *files, *folder.parents[:3]])

    def _link(self, source: str, blob: Path) -> bool:
        """A run's layer never changes. A base's files are rewritten in place when it moves to another commit."""
        if source.startswith(self._layers):
            with suppress(OSError):
                os.link(source, blob)
                return True
        return False


def batches_of(rows: Iterable[sa.Row[Any]]) -> set[str]:
    """The folders that hold these artifacts' bytes, from the work folder."""
    return {f"artifacts/{row.run_id}/{row.blob.partition('/')[0]}" for row in rows if row.blob}


def _row(attempt: Attempt, entry: Entry, blob: str) -> dict[str, Any]:
    link = entry.link
    return {
        **columns_of(attempt),
        "path": as_written(entry.path),
        "source": os.fsencode(entry.path),
        "kind": Kind.FILE if entry.is_file else Kind.FOLDER if entry.is_folder else Kind.SYMLINK,
        "mode": stat.S_IMODE(entry.status.st_mode) & 0o777,
        "size": entry.status.st_size if entry.is_file else 0,
        "modified_at": entry.status.st_mtime,
        "target": link and os.fsencode(link),
        "blob": blob if entry.is_file else None,
    }


def _remove(folder: Path, blobs: Sequence[str]) -> None:
    for blob in blobs:
        (folder / blob).unlink(missing_ok=True)
    for name in {blob.partition("/")[0] for blob in blobs}:
        with suppress(OSError):
            (folder / name).rmdir()
