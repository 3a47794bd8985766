"""Writes a folder as one compressed, checksummed file. All of it blocks.

The file is `MAGIC`, the SHA-256 of the rest, and a zstd frame of records. A record is a `HEAD`, a path and a link's
target; a file's is followed by each `EXTENT` and its bytes, up to an empty one. Tar has no place for nanoseconds,
holes or opaque folders without extensions that make Python's reader several times slower.
"""

import errno
import hashlib
import os
import stat
import struct
from collections.abc import Iterator
from enum import IntEnum
from pathlib import Path
from typing import IO

import zstandard

from ci_service.workspaces.layers.overlay import is_opaque

MAGIC = b"dynwf-1\n"
HEAD = struct.Struct("<BHqIQHH")
"""Kind, mode, seconds, nanoseconds, size, and the lengths of the path and the target."""
EXTENT = struct.Struct("<QI")
"""Offset and length."""
CHUNK = 1024 * 1024
DIGEST_BYTES = 32


class Kind(IntEnum):
    END = 0
    FOLDER = 1
    OPAQUE_FOLDER = 2
    FILE = 3
    SYMLINK = 4
    HARD_LINK = 5
    WHITEOUT = 6
    PIPE = 7
    SOCKET = 8


NODES = {Kind.WHITEOUT: stat.S_IFCHR, Kind.PIPE: stat.S_IFIFO, Kind.SOCKET: stat.S_IFSOCK}
_KINDS = {type: kind for kind, type in NODES.items()}


def pack(folder: Path, archive: Path) -> None:
    with open(archive, "w+b") as file:
        file.write(MAGIC + bytes(DIGEST_BYTES))
        with zstandard.ZstdCompressor(level=1).stream_writer(file, closefd=False) as stream:
            for piece in _records(os.fsencode(folder)):
                stream.write(piece)
        digest = digest_of(file)
        file.seek(len(MAGIC))
        file.write(digest)


def digest_of(archive: IO[bytes]) -> bytes:
    archive.seek(len(MAGIC) + DIGEST_BYTES)
    digest = hashlib.sha256()
    while chunk := archive.read(CHUNK):
        digest.update(chunk)
    return digest.digest()


def _records(root: bytes) -> Iterator[bytes]:
    linked: dict[int, bytes] = {}
    pending = [b"."]
    while pending:
        path = pending.pop()
        source = root + path[1:]
        status = os.lstat(source)
        if stat.S_ISDIR(status.st_mode):
            yield _head(Kind.OPAQUE_FOLDER if is_opaque(os.fsdecode(source)) else Kind.FOLDER, path, status)
            pending += [path + b"/" + name for name in sorted(os.listdir(source), reverse=True)]
        elif stat.S_ISLNK(status.st_mode):
            yield _head(Kind.SYMLINK, path, status, os.readlink(source))
        elif not stat.S_ISREG(status.st_mode):
            yield _head(_KINDS.get(stat.S_IFMT(status.st_mode), Kind.WHITEOUT), path, status)
        elif status.st_nlink > 1 and linked.setdefault(status.st_ino, path) != path:
            yield _head(Kind.HARD_LINK, path, status, linked[status.st_ino])
        else:
            yield _head(Kind.FILE, path, status)
            yield from _extents(source, status)
    yield bytes(HEAD.size)


def _head(kind: Kind, path: bytes, status: os.stat_result, target: bytes = b"") -> bytes:
    mode, time = stat.S_IMODE(status.st_mode), divmod(status.st_mtime_ns, 10**9)
    return HEAD.pack(kind, mode, *time, status.st_size, len(path), len(target)) + path + target


def _extents(source: bytes, status: os.stat_result) -> Iterator[bytes]:
    descriptor, offset = _open(source, status), 0
    try:
        while offset < status.st_size:
            end = status.st_size
            if status.st_blocks * 512 < status.st_size:
                try:
                    offset = os.lseek(descriptor, offset, os.SEEK_DATA)
                except OSError as error:
                    if error.errno != errno.ENXIO:
                        raise
                    break
                end = os.lseek(descriptor, offset, os.SEEK_HOLE)
            for start in range(offset, end, CHUNK):
                data = os.pread(descriptor, min(CHUNK, end - start), start)
                yield EXTENT.pack(start, len(data)) + data
            offset = end
    finally:
        os.close(descriptor)
    yield bytes(EXTENT.size)


def _open(source: bytes, status: os.stat_result) -> int:
    try:
        return os.open(source, os.O_RDONLY | os.O_NOFOLLOW)
    except PermissionError:  # A service that is not root owns the file, so it may lend itself the right.
        os.chmod(source, stat.S_IMODE(status.st_mode) | stat.S_IRUSR)
        try:
            return os.open(source, os.O_RDONLY | os.O_NOFOLLOW)
        finally:
            os.chmod(source, stat.S_IMODE(status.st_mode))
