"""Turns what `packing` wrote into a folder again, trusting none of it. All of it blocks."""

import errno
import io
import os
import secrets
import stat
from pathlib import Path
from typing import IO

import zstandard

from ci_service.errors import TooLarge
from ci_service.workspaces.disk import FEW_FILES, Owner, flush, publish, remove_tree
from ci_service.workspaces.layers.overlay import OPAQUE
from ci_service.workspaces.sharing.packing import CHUNK, DIGEST_BYTES, EXTENT, HEAD, MAGIC, NODES, Kind, digest_of

_ENTRY_BYTES = 4096
_ITS_OWN_FAULT = (errno.EEXIST, errno.ENOENT, errno.EINVAL, errno.ENAMETOOLONG, errno.EFBIG, errno.EMLINK)
_FOLDERS = (Kind.FOLDER, Kind.OPAQUE_FOLDER)


class Damaged(Exception):
    pass


def unpack(archive: Path, target: Path, owner: Owner, limit: int, *, least_mode: int = 0) -> None:
    """All of it, durably, or none. It is put together beside the archive. `least_mode` is added to each file's."""
    draft = archive.with_name(f"draft{secrets.token_hex(6)}")
    with open(archive, "rb") as file:
        if file.read(len(MAGIC)) != MAGIC or file.read(DIGEST_BYTES) != digest_of(file):
            raise Damaged("its checksum is wrong")
        file.seek(len(MAGIC) + DIGEST_BYTES)
        owner.make_folder(draft)
        root = os.open(draft, os.O_RDONLY | os.O_DIRECTORY)
        try:
            with io.BufferedReader(zstandard.ZstdDecompressor().stream_reader(file), CHUNK) as stream:
                made = _Unpacker(stream, root, owner, limit, least_mode).run()
            flush([draft / os.fsdecode(path) for path in made])
            target.parent.mkdir(parents=True, exist_ok=True)
            publish(draft, target)
            flush(target.parents[:3])
        except (zstandard.ZstdError, ValueError, OverflowError) as error:
            raise Damaged(str(error)) from None
        except OSError as error:
            raise Damaged(error.strerror) if error.errno in _ITS_OWN_FAULT else error from None
        finally:
            os.close(root)
            remove_tree(draft)


class _Unpacker:
    def __init__(self, stream: IO[bytes], root: int, owner: Owner, limit: int, least_mode: int) -> None:
        self._stream, self._root, self._uid, self._least_mode = stream, root, owner.uid, least_mode
        self._limit = self._room = limit
        self._folders: dict[bytes, tuple[int, int]] = {}
        self._files: set[bytes] = set()

    def run(self) -> list[bytes]:
        """Returns the paths made, up to the number at which the whole file system is flushed."""
        made = [b"."]
        while True:
            kind, mode, seconds, nanoseconds, size, path_length, target_length = HEAD.unpack(self._read(HEAD.size))
            if kind == Kind.END:
                break
            path, target, time = self._read(path_length), self._read(target_length), seconds * 10**9 + nanoseconds
            parent, _, name = path.rpartition(b"/")
            is_root = path == b"." and kind in _FOLDERS and not self._folders
            # Each parent is a folder made here, and nothing is ever replaced, so no path leads through a link.
            if not is_root and (parent not in self._folders or name in (b"", b".", b"..")):
                raise Damaged("a path leads outside its folder")
            self._spend(_ENTRY_BYTES)
            self._make(Kind(kind), path, target, mode, time, size)
            if len(made) <= FEW_FILES and not is_root:
                made.append(path)
        for path, (mode, time) in reversed(self._folders.items()):
            os.chmod(path, mode, dir_fd=self._root)
            os.utime(path, ns=(time, time), dir_fd=self._root)
        return made

    def _make(self, kind: Kind, path: bytes, target: bytes, mode: int, time: int, size: int) -> None:
        root, plain_mode = self._root, mode & 0o1777
        if kind == Kind.FILE:
            return self._write(path, plain_mode | self._least_mode, time, size)
        if kind == Kind.HARD_LINK:
            if target not in self._files:
                raise Damaged("a hard link leads outside its folder")
            return os.link(target, path, src_dir_fd=root, dst_dir_fd=root, follow_symlinks=False)
        if kind in _FOLDERS:
            if path != b".":
                os.mkdir(path, 0o700, dir_fd=root)
            if kind == Kind.OPAQUE_FOLDER:
                os.setxattr(b"/proc/self/fd/%d/%s" % (root, path), OPAQUE, b"y")
            # Moving a folder takes the right to write in it.
            self._folders[path] = mode & 0o3777 | (0o700 if path == b"." else 0o500), time
        elif kind == Kind.SYMLINK:
            os.symlink(target, path, dir_fd=root)
        else:
            os.mknod(path, NODES[kind], 0, dir_fd=root)
            os.chmod(path, plain_mode, dir_fd=root)
        if self._uid is not None:
            os.chown(path, self._uid, self._uid, dir_fd=root, follow_symlinks=False)
        os.utime(path, ns=(time, time), dir_fd=root, follow_symlinks=False)

    def _write(self, path: bytes, mode: int, time: int, size: int) -> None:
        descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, stat.S_IWUSR, dir_fd=self._root)
        try:
            end = 0
            while (extent := EXTENT.unpack(self._read(EXTENT.size)))[1]:
                offset, length = extent
                if length > CHUNK or offset < end or offset + length > size:
                    raise Damaged("a file's bytes lie outside it")
                self._spend(length + (_ENTRY_BYTES if offset > end else 0))
                data, end = self._read(length), offset + length
                while data:
                    data = data[os.pwrite(descriptor, data, end - len(data)) :]
            if end < size:
                os.ftruncate(descriptor, size)
            if self._uid is not None:
                os.fchown(descriptor, self._uid, self._uid)
            os.fchmod(descriptor, mode)
            os.utime(descriptor, ns=(time, time))
        finally:
            os.close(descriptor)
        self._files.add(path)

    def _read(self, size: int) -> bytes:
        if len(data := self._stream.read(size)) < size:
            raise Damaged("it is cut short")
        return data

    def _spend(self, size: int) -> None:
        self._room -= size
        if self._room < 0:
            raise TooLarge(f"files from the store need more than the {self._limit} bytes that this disk has room for")
