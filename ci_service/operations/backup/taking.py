"""`dynwf backup`. It only reads, so the service goes on meanwhile."""

import tempfile
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import partial
from pathlib import Path

import msgspec
import sqlalchemy as sa

from ci_service import migrations
from ci_service.blobs import keys
from ci_service.blobs.bucket import Bucket
from ci_service.ci.secrets.tables import keyring
from ci_service.ci.stored.named import named_folders, named_layers
from ci_service.ci.stored.tables import store_owner
from ci_service.database import Database, Transaction
from ci_service.errors import SetupError
from ci_service.operations.backup import commits, container, rows
from ci_service.operations.backup.manifest import BLOBS, FOLDERS, FORMAT, MANIFEST, MIRRORS, TABLES, Manifest
from ci_service.settings import Settings
from ci_service.workspaces.sharing.copies import source_of
from ci_service.workspaces.sharing.packing import pack


@dataclass(frozen=True)
class Taken:
    folders: int
    lost: list[str]
    """Folders that the database names, and that were nowhere to be found."""
    absent_commits: int


@dataclass(frozen=True)
class _Named:
    folders: set[str]
    commits: list[commits.Needed]
    store_token: str | None


async def take_backup(settings: Settings, database: Database, path: Path) -> Taken:
    bucket = Bucket(settings.blob_url) if settings.blob_url else None
    with container.create(path) as writer, tempfile.TemporaryDirectory(dir=path.parent, prefix=".dynwf-") as scratch:
        named = await database.read(partial(_snapshot, settings, writer))
        if bucket and await bucket.read(keys.OWNER) != (named.store_token or "").encode():
            raise SetupError("the store at DYNWF_BLOB_URL is not this database's; use the settings of the service")
        files = _Files(writer, settings.data / "work", bucket, Path(scratch, "part").resolve())
        missed = {folder for folder in sorted(named.folders) if not await files.add_folder(folder)}
        # Retention goes on meanwhile, and what it has removed is no loss.
        lost = missed and missed & await database.read(named_folders)
        if lost and named.store_token and not bucket:
            raise SetupError("the service keeps its files in a store; set DYNWF_BLOB_URL as it has it")
        absent = await files.add_commits(named.commits)
    return Taken(len(named.folders - missed), sorted(lost), absent)


def _snapshot(settings: Settings, writer: container.Writer, tx: Transaction) -> _Named:
    rows.lift_time_limits(tx)
    if (revision := migrations.revision_of(tx)) is None:
        raise SetupError("the database is empty; check --data and DYNWF_DATABASE_URL")
    if revision != migrations.newest():
        raise SetupError("the database is of another version of dynwf; back it up with the version that serves it")
    token = settings.data / "admin-token.sha256"
    manifest = Manifest(
        format=FORMAT,
        revision=revision,
        taken_at=f"{datetime.now(UTC):%Y-%m-%d %H:%M:%S} UTC",
        links=sorted(layer for layer in named_layers(tx) if source_of(layer) != layer),
        key_check=tx.execute(sa.select(keyring.c.signing_key)).scalar(),
        admin_token_digest=token.read_text().strip() if token.exists() else None,
        commits=commits.needed(tx),
        last_ids=rows.last_ids(tx),
    )
    with writer.member(MANIFEST) as file:
        file.write(msgspec.json.encode(manifest))
    for table in rows.copied_tables():
        with writer.member(TABLES + table.name) as file:
            rows.dump(tx, table, file)
    return _Named(named_folders(tx), manifest.commits, tx.execute(sa.select(store_owner.c.token)).scalar())


class _Files:
    def __init__(self, writer: container.Writer, work: Path, bucket: Bucket | None, part: Path) -> None:
        self._writer, self._work, self._bucket, self._part = writer, work, bucket, part

    async def add_folder(self, folder: str) -> bool:
        if self._pack(self._work / folder):
            self._add_part(FOLDERS + folder)
            return True
        return await self._add_blob(keys.of_folder(folder), FOLDERS + folder)

    async def add_commits(self, needed: list[commits.Needed]) -> int:
        """Returns how many of the unfinished runs' commits only their origin has."""
        absent = {each for each in needed if not commits.is_in(self._work, each)}
        for repo_id in sorted({each.repo_id for each in needed if each not in absent}):
            commits.pack(commits.mirror_of(self._work, repo_id), self._part)
            self._add_part(f"{MIRRORS}{repo_id}")
        for run_id in sorted({each.run_id for each in needed if each.run_id}):
            for prefix in (keys.of_commit(run_id, ""), keys.of_image(run_id, "")):
                await self._add_blobs(prefix.rstrip("/"))
        return len({each.sha for each in absent if each.run_id})

    def _pack(self, folder: Path) -> bool:
        """A folder is moved away before it is removed, so one that is still there afterwards was whole."""
        for _ in range(3):  # A retried step takes single artifacts out of theirs.
            with suppress(FileNotFoundError):
                pack(folder, self._part)
                return folder.is_dir()
        return False

    async def _add_blobs(self, prefix: str) -> None:
        if self._bucket:
            for key in [blob.key async for some in self._bucket.list(prefix) for blob in some]:
                await self._add_blob(key, BLOBS + key)

    async def _add_blob(self, key: str, name: str) -> bool:
        if found := bool(self._bucket and await self._bucket.get(key, self._part)):
            self._add_part(name)
        return found

    def _add_part(self, name: str) -> None:
        with self._part.open("rb") as part:
            self._writer.add(name, part)
