"""Cache entries: immutable layers in the work folder, who may use each, and eviction under the cap."""

import os
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

import sqlalchemy as sa
from sqlmodel import Field

from ci_service.ci.builds import BuildRecord
from ci_service.database import Model, Transaction, tables_of
from ci_service.engine.attempt import Attempt
from ci_service.engine.core import Engine
from ci_service.engine.tables import runs
from ci_service.threads import in_thread
from ci_service.workspaces.disk import all_paths, flush
from ci_service.workspaces.store import Workspaces


class EntryRow(Model, table=True):
    __tablename__ = "cache_entries"
    __table_args__ = (
        sa.Index("cache_entries_by_key", "repo_id", "key", "ref", "created_at"),
        sa.Index("cache_entries_by_use", "used_at", "size"),
    )

    name: str = Field(primary_key=True, description="Its folder.")
    repo_id: int = Field(foreign_key="repos.id", ondelete="CASCADE")
    key: str
    ref: str
    sha: str
    secrets: list[str] = Field(sa_type=sa.JSON, description="The versions of secrets that its files may hold.")
    size: int = Field(sa_type=sa.BigInteger)
    created_at: float
    used_at: float
    details: str


class UseRow(Model, table=True):
    """A run whose layers lead to an entry."""

    __tablename__ = "cache_uses"

    entry: str = Field(primary_key=True, foreign_key="cache_entries.name", ondelete="CASCADE")
    run_id: str = Field(primary_key=True, index=True, foreign_key="runs.id", ondelete="CASCADE")


entries, uses = tables_of(EntryRow, UseRow)

_CANDIDATES = (
    sa.select(entries)
    .where(entries.c.repo_id == sa.bindparam("repo"), entries.c.key == sa.bindparam("key"))
    .where(entries.c.ref == sa.bindparam("ref"))
    .order_by(entries.c.created_at.desc())
)
_BY_USE = sa.select(entries.c.name, entries.c.size).order_by(entries.c.used_at)
_THIS = entries.c.name == sa.bindparam("entry")
_USERS = sa.select(runs.c.id, runs.c.finished_at).join(uses).where(uses.c.entry == sa.bindparam("entry"))
_MARKS = sa.select(entries.c.secrets).join(uses).where(uses.c.run_id == sa.bindparam("run"))
_BLOCK, _PAGE = 512, 20


@dataclass(frozen=True)
class Access:
    """What decides which entries a run may use, and how those that it makes are marked."""

    build: BuildRecord
    allowed_secrets: Collection[str]
    given_secrets: Collection[str]


class CacheStore:
    def __init__(self, engine: Engine, workspaces: Workspaces) -> None:
        self._engine, self._workspaces, self._folder = engine, workspaces, workspaces.work / "cache"

    def path(self, name: str) -> Path:
        return self._folder / name

    async def take(self, attempt: Attempt, access: Access, key: str) -> sa.Row[Any] | None:
        """The run's own ref's newest entry, else the default branch's. It stays until the run has ended."""
        build = access.build

        def allowed(tx: Transaction) -> Iterator[sa.Row[Any]]:
            for ref in dict.fromkeys((build.ref, build.default_ref)):
                rows = _as_needed(tx, _CANDIDATES, {"repo": build.repo.id, "key": key, "ref": ref})
                yield from (row for row in rows if set(row.secrets) <= set(access.allowed_secrets))

        def take(tx: Transaction) -> sa.Row[Any] | None:
            for entry in allowed(tx):
                if self.path(entry.name).is_dir():
                    used = {"entry": entry.name, "used_at": self._engine.clock.now()}
                    tx.execute(entries.update().where(_THIS), used)
                    _use(tx, entry.name, build.run_id)
                    return entry
            return None

        if self._workspaces.copies.shared:
            for entry in await self._engine.database.read(lambda tx: list(islice(allowed(tx), _PAGE))):
                await self._workspaces.copies.fetch(attempt, [f"cache/{entry.name}"])
                if self.path(entry.name).is_dir():
                    break
        found = await self._engine.database.write(take)
        self._engine.observer.cache_asked(hit=found is not None)
        return found

    async def with_inherited(self, access: Access) -> Access:
        """A secret that an entry may hold has reached the run that used it, as if it had been given."""
        rows = await self._engine.database.rows(_MARKS, {"run": access.build.run_id})
        return replace(access, given_secrets=set(access.given_secrets).union(*(row.secrets for row in rows)))

    def link(self, name: str, layer: str) -> str:
        """Makes the entry a layer of a run, whatever its size. It blocks."""
        path = self._workspaces.work / layer
        path.parent.mkdir(parents=True, exist_ok=True)
        with suppress(FileExistsError):
            path.symlink_to(os.path.relpath(self.path(name), path.parent))
        flush(path.parents[:3])
        return layer

    async def add(
        self,
        attempt: Attempt,
        build: BuildRecord,
        name: str,
        key: str,
        sha: str,
        secrets: Sequence[str],
        details: str,
        *,
        used: bool,
    ) -> None:
        """Records a folder that is in place and on disk. `used` says that the run's own layers lead to it."""
        size = await in_thread(lambda: sum(os.lstat(path).st_blocks * _BLOCK for path in all_paths(self.path(name))))
        await self._workspaces.copies.save(attempt, [f"cache/{name}"])

        def add(tx: Transaction) -> None:
            if not tx.execute(sa.select(entries.c.name).where(_THIS), {"entry": name}).first():
                row = {"name": name, "repo_id": build.repo.id, "key": key, "ref": build.ref, "sha": sha, "size": size}
                times = dict.fromkeys(("created_at", "used_at"), self._engine.clock.now())
                tx.execute(entries.insert(), {**row, **times, "secrets": list(secrets), "details": details})
            if used:
                _use(tx, name, build.run_id)
            self.evict(tx)

        await self._engine.database.write(add)

    def evict(self, tx: Transaction) -> None:
        """Least recently used first, but none that an unfinished run has. A finished run's files expire with it."""
        excess = (
            tx.execute(sa.select(sa.func.sum(entries.c.size))).scalar() or 0
        ) - self._engine.settings.max_cache_bytes
        oldest, evicted = _as_needed(tx, _BY_USE, {}), dict[str, None]()
        while excess > 0 and (entry := next(oldest, None)):
            users = tx.execute(_USERS, {"entry": entry.name}).all()
            if entry.name not in evicted and all(user.finished_at for user in users):
                excess -= entry.size
                self._engine.runs.expire_files(tx, [user.id for user in users])
                evicted[entry.name] = None
        for name in evicted:
            tx.execute(entries.delete().where(_THIS), {"entry": name})
            tx.on_commit(partial(self._workspaces.discard, self.path(name)))
            tx.on_commit(partial(self._workspaces.copies.doubt, f"cache/{name}"))

    async def remove_strays(self, older_than: float) -> None:
        """Folders that a crash or a deleted repo has left without an entry."""
        known = await self._engine.database.read(lambda tx: set(tx.execute(sa.select(entries.c.name)).scalars()))
        for name in await in_thread(lambda: set(os.listdir(self._folder)) - known):
            with suppress(FileNotFoundError):
                if self.path(name).stat().st_ctime < older_than:
                    self._workspaces.discard(self.path(name))


def _as_needed(tx: Transaction, query: sa.Select[Any], parameters: dict[str, object]) -> Iterator[sa.Row[Any]]:
    """Each success of a step with `caches=` adds an entry, so there may be very many, and the first few mostly do."""
    seen = 0
    while rows := tx.execute(query.limit(seen + _PAGE).offset(seen), parameters).all():
        yield from rows
        seen += len(rows)


def _use(tx: Transaction, entry: str, run_id: str) -> None:
    if not tx.execute(sa.select(uses).where(uses.c.entry == entry, uses.c.run_id == run_id)).first():
        tx.execute(uses.insert(), {"entry": entry, "run_id": run_id})
