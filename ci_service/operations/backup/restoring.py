"""`dynwf restore`: the files first, then the database in one transaction. A failure takes back what was written."""

import os
import re
import shutil
import stat
from contextlib import AsyncExitStack, closing
from functools import partial
from pathlib import Path

import msgspec

from ci_service import migrations
from ci_service.blobs import keys
from ci_service.blobs.bucket import Bucket
from ci_service.ci.run_commits import write_bundle
from ci_service.ci.secrets.keyring import opens
from ci_service.ci.secrets.vault import Cipher
from ci_service.clock import Clock
from ci_service.data_folder import own_data_folder
from ci_service.database import Database, Transaction
from ci_service.engine.core import Engine
from ci_service.engine.node import Alone
from ci_service.engine.tables import runs
from ci_service.errors import Conflict, Invalid
from ci_service.operations.backup import commits, rows
from ci_service.operations.backup.container import Reader
from ci_service.operations.backup.holding import hold_back, note_restore
from ci_service.operations.backup.manifest import BLOBS, FOLDERS, FORMAT, MANIFEST, MIRRORS, TABLES, Manifest
from ci_service.settings import Settings
from ci_service.workspaces.disk import Owner, flush, remove_tree
from ci_service.workspaces.sharing.copies import source_of
from ci_service.workspaces.sharing.packing import pack
from ci_service.workspaces.sharing.unpacking import Damaged, unpack

_PATH = re.compile(r"(runs|cache|artifacts)(/\w[\w^.-]*)+", re.ASCII)
_NOT_EMPTY = "a restore never overwrites"


class Restore:
    def __init__(self, settings: Settings, reader: Reader) -> None:
        self._settings, self._reader, self._work = settings, reader, settings.data / "work"
        self._bucket = Bucket(settings.blob_url) if settings.blob_url else None
        self._part, self._put = self._work / "scratch/part", list[str]()
        found = msgspec.json.decode(reader.open(MANIFEST).read())
        if (found["format"], found["revision"]) != (FORMAT, migrations.newest()):
            raise Invalid("the backup was made by another version of dynwf; restore it with that one, then upgrade")
        self.manifest = msgspec.convert(found, Manifest)

    def check_key(self, key: str) -> None:
        if self.manifest.key_check and not opens(Cipher(key), self.manifest.key_check):
            raise Invalid("this is not the secret key that the service had when the backup was taken")

    async def run(self, files: dict[str, str], *, hold: bool) -> list[str]:
        """`files` go at the top of the data folder. Returns the runs that it has paused."""
        data = self._settings.data
        if data.is_dir() and set(os.listdir(data)) - {"lock", "lost+found"}:
            raise Conflict(f"{data} is not empty, and {_NOT_EMPTY}; give --data an empty or new folder")
        with own_data_folder(data):
            async with AsyncExitStack() as undo:
                undo.push_async_callback(self._take_back)
                with closing(Database(self._settings.database)) as database:
                    await database.read(_check_empty)
                    await self._restore_files(files)
                    engine = Engine(database, Alone(), Clock(), self._settings)
                    paused = await database.write(partial(self._load, engine, hold))
                undo.pop_all()
        return paused

    async def _restore_files(self, files: dict[str, str]) -> None:
        if self._bucket and any([some async for some in self._bucket.list()]):
            raise Conflict(f"the store is not empty, and {_NOT_EMPTY}; give DYNWF_BLOB_URL a new bucket or prefix")
        os.umask(0o022)  # The sandbox's user must read the work folder.
        self._part.parent.mkdir(parents=True)
        for name, text in files.items():
            (path := self._settings.data / name).touch(0o600)
            path.write_text(f"{text}\n")
            flush([path.parent, path])
        for repo_id in self._reader.names(MIRRORS):
            commits.unpack(self._extract(MIRRORS + repo_id), commits.mirror_of(self._work, int(repo_id)))
        for folder in map(_checked, self._reader.names(FOLDERS)):
            archive = self._extract(FOLDERS + folder)
            if self._bucket:
                await self._upload(keys.of_folder(folder), archive)
            else:
                self._unpack(archive, folder)
        if self._bucket:
            for key in map(_checked, self._reader.names(BLOBS)):
                await self._upload(key, self._extract(BLOBS + key))
            await self._share_commits()
        else:
            for link in (self._work / _checked(layer) for layer in self.manifest.links):
                link.parent.mkdir(parents=True, exist_ok=True)
                link.symlink_to(os.path.relpath(self._work / source_of(str(link.relative_to(self._work))), link.parent))
                flush(link.parents[:3])
        self._part.unlink(missing_ok=True)

    async def _share_commits(self) -> None:
        """A worker on another machine does not have this one's mirrors."""
        for commit in self.manifest.commits:
            key, folder = keys.of_commit(commit.run_id or "", commit.sha), self._part.with_name("commit")
            if commit.run_id and key not in self._put and commits.is_in(self._work, commit):
                mirror = commits.mirror_of(self._work, commit.repo_id)
                write_bundle(mirror, f"refs/heads/{commit.default_branch}", commit.sha, folder)
                pack(folder, self._part)
                remove_tree(folder)
                await self._upload(key, self._part)

    def _extract(self, name: str) -> Path:
        with self._part.open("wb") as part:
            shutil.copyfileobj(self._reader.open(name), part)
        return self._part

    def _unpack(self, archive: Path, folder: str) -> None:
        owner, room = Owner.of_commands(self._settings.sandbox_uid), shutil.disk_usage(self._work).free
        least_mode = stat.S_IRUSR if folder.startswith(keys.ARTIFACTS) else 0
        try:
            unpack(archive, self._work / folder, owner, room, least_mode=least_mode)
        except Damaged as error:
            raise Invalid(f"{folder} is damaged in the backup: {error}") from None

    async def _upload(self, key: str, archive: Path) -> None:
        assert self._bucket
        self._put.append(key)
        await self._bucket.put(key, archive)

    def _load(self, engine: Engine, hold: bool, tx: Transaction) -> list[str]:
        rows.lift_time_limits(tx)
        _check_empty(tx)
        migrations.upgrade(tx)
        for table in rows.copied_tables():
            rows.load(tx, table, self._reader.open(TABLES + table.name))
        rows.count_on_from(tx, self.manifest.last_ids)
        tx.execute(runs.update().where(runs.c.worker.is_not(None)), {"worker": None})
        paused = hold_back(tx, engine, self.manifest.taken_at) if hold else []
        note_restore(tx, engine, self.manifest.taken_at, paused)
        return paused

    async def _take_back(self) -> None:
        for entry in self._settings.data.iterdir():
            if entry.name not in ("lock", "lost+found"):
                remove_tree(entry) if entry.is_dir() else entry.unlink()
        if self._bucket:
            await self._bucket.delete(self._put)


def _check_empty(tx: Transaction) -> None:
    if migrations.revision_of(tx) is not None:
        raise Conflict(f"the database has been used, and {_NOT_EMPTY}; give DYNWF_DATABASE_URL a new, empty one")


def _checked(path: str) -> str:
    if not _PATH.fullmatch(path):
        raise Invalid(f"the backup names {path!r:.200}, which is no place in the work folder")
    return path
