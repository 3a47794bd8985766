"""The file: a plain tar, followed by its own SHA-256."""

import hashlib
import os
import tarfile
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any, cast

from ci_service.errors import Conflict, Invalid
from ci_service.workspaces.disk import flush

_DIGEST_BYTES, _CHUNK = 32, 1024 * 1024


class _Hashing:
    def __init__(self, file: IO[bytes]) -> None:
        self._file, self.hash = file, hashlib.sha256()

    def write(self, data: bytes) -> int:
        self.hash.update(data)
        return self._file.write(data)


class Writer:
    def __init__(self, tar: tarfile.TarFile, folder: Path) -> None:
        self._tar, self._folder = tar, folder

    @contextmanager
    def member(self, name: str) -> Iterator[IO[bytes]]:
        """A tar needs each size ahead, so it is spooled beside the backup."""
        with tempfile.SpooledTemporaryFile(16 * _CHUNK, dir=str(self._folder)) as spool:
            yield spool
            self.add(name, spool)

    def add(self, name: str, file: IO[bytes]) -> None:
        info = tarfile.TarInfo(name)
        info.size, info.mode = file.seek(0, os.SEEK_END), 0o600
        file.seek(0)
        self._tar.addfile(info, file)


@contextmanager
def create(path: Path) -> Iterator[Writer]:
    """The file gets its name only once it is whole and on disk, and replaces none."""
    exists = Conflict(f"{path} exists, and a backup never overwrites; choose another name")
    if os.path.lexists(path):
        raise exists
    with tempfile.NamedTemporaryFile(dir=path.parent, prefix=".dynwf-backup-") as draft:
        hashing = _Hashing(draft)
        with tarfile.open(fileobj=cast(Any, hashing), mode="w|", bufsize=_CHUNK // 16) as tar:
            yield Writer(tar, path.parent)
        draft.write(hashing.hash.digest())
        draft.flush()
        os.fsync(draft.fileno())
        try:
            os.link(draft.name, path)
        except FileExistsError:
            raise exists from None
        except OSError:  # The file system has no hard links, so the name is claimed first.
            path.touch(0o600, exist_ok=False)
            os.replace(draft.name, path)
            Path(draft.name).touch()  # For the block's end to remove.
    flush([path.parent.resolve()])


class Reader:
    def __init__(self, tar: tarfile.TarFile) -> None:
        self._tar, self._members = tar, {member.name: member for member in tar if member.isfile()}

    def names(self, prefix: str) -> list[str]:
        """Without the prefix, in the order of writing."""
        return [name.removeprefix(prefix) for name in self._members if name.startswith(prefix)]

    def open(self, name: str) -> IO[bytes]:
        if name not in self._members or (file := self._tar.extractfile(self._members[name])) is None:
            raise Invalid(f"the backup has no {name}")
        return file


@contextmanager
def open_checked(path: Path) -> Iterator[Reader]:
    """Reads it all once, so that nothing is taken from a damaged file."""
    with path.open("rb") as file:
        left, found = os.fstat(file.fileno()).st_size - _DIGEST_BYTES, hashlib.sha256()
        while left > 0 and (chunk := file.read(min(left, _CHUNK))):
            found.update(chunk)
            left -= len(chunk)
        if file.read(_DIGEST_BYTES) != found.digest():
            raise Invalid(f"{path} is cut short, damaged or no backup: its checksum is wrong. Nothing was restored")
        file.seek(0)
        try:
            with tarfile.open(fileobj=file, mode="r:") as tar:
                yield Reader(tar)
        except tarfile.TarError as error:
            raise Invalid(f"{path} is no backup: {error}") from None
