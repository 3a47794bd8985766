"""The archive that an image is built from: a folder that the step sees, less what `.dockerignore` names."""

import io
import posixpath
import stat
import tarfile
from typing import IO

from wcmatch import glob

from ci_service.errors import Invalid, TooLarge
from ci_service.sandboxes.docker.image_store import DOCKERFILE
from ci_service.workspaces.layers.files import Entry, Files, inside_ci

_IGNORE = ".dockerignore"
_TEXT_LIMIT = 1024 * 1024


class BuildContext:
    """Every method blocks."""

    def __init__(self, files: Files, folder: str, dockerfile: str) -> None:
        root = files.find(inside_ci(folder))
        if root is None or not root.is_folder:
            raise Invalid(f"the build's context, {folder!r:.200}, is not a folder that this step sees")
        path = posixpath.join(folder, dockerfile)
        if (text := _read(files, path)) is None:
            raise Invalid(f"there is no Dockerfile at {posixpath.normpath(path)!r:.200}")
        self.dockerfile, self._root = text, root
        ignored = _read(files, f"{path}{_IGNORE}") or _read(files, posixpath.join(folder, _IGNORE)) or ""
        lines = [line.strip() for line in ignored.splitlines() if line.strip() and not line.startswith("#")]
        self._rules = [(line.startswith("!"), _pattern(line.removeprefix("!").strip())) for line in lines]

    def write(self, archive: IO[bytes], dockerfile: str) -> None:
        has_exceptions = any(keeps for keeps, _ in self._rules)
        with tarfile.open(fileobj=archive, mode="w") as tar:
            pending = self._root.children()
            while pending:
                name = (entry := pending.pop()).path.removeprefix(f"{self._root.path}/")
                kept = next((keeps for keeps, pattern in reversed(self._rules) if pattern.match(name)), True)
                if kept and name not in (_IGNORE, DOCKERFILE):
                    _add(tar, name, entry)
                if kept or has_exceptions:
                    pending += entry.children()
            # The engine drops these two once it has read them, because the second names them.
            for name, text in {DOCKERFILE: dockerfile, _IGNORE: f"{DOCKERFILE}\n{_IGNORE}\n"}.items():
                header = tarfile.TarInfo(name)
                header.size = len(data := text.encode())
                tar.addfile(header, io.BytesIO(data))
        archive.seek(0)


def _pattern(line: str) -> "glob.WcMatcher[str]":
    path = posixpath.normpath(line).lstrip("/") or "."
    if path.startswith("**") and path[2:3] not in ("", "/"):  # `**.log` reaches into folders too.
        path = f"**/{path[1:]}"
    return glob.compile([path, f"{path}/**"], flags=glob.GLOBSTAR | glob.DOTGLOB | glob.CASE)


def _read(files: Files, path: str) -> str | None:
    if (entry := files.find(inside_ci(path))) is None or not entry.is_file:
        return None
    if entry.status.st_size > _TEXT_LIMIT:
        raise TooLarge(f"{path!r:.200} is over {_TEXT_LIMIT} bytes")
    with open(entry.sources[0], encoding="utf-8-sig", errors="replace") as file:
        return file.read()


def _add(tar: tarfile.TarFile, name: str, entry: Entry) -> None:
    header = tarfile.TarInfo(name)
    header.mode, header.mtime = stat.S_IMODE(entry.status.st_mode), int(entry.status.st_mtime)
    if entry.is_file:
        header.size = entry.status.st_size
        with open(entry.sources[0], "rb") as file:
            tar.addfile(header, file)
    elif entry.is_folder or entry.link:
        header.type, header.linkname = (tarfile.SYMTYPE, entry.link) if entry.link else (tarfile.DIRTYPE, "")
        tar.addfile(header)
