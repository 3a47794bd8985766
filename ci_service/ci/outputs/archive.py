"""Artifacts as a streamed tar that writes nothing, and links to nothing, outside the folder where it is unpacked."""

import os
import posixpath
import re
import tarfile
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import sqlalchemy as sa

from ci_service.ci.outputs.links import destination
from ci_service.ci.outputs.tables import Kind

_CHUNK = 512 * 1024
_HOME = "_home"  # Not `~`, which is a dangerous folder to have to remove.
_TYPES = {Kind.FOLDER: tarfile.DIRTYPE, Kind.FILE: tarfile.REGTYPE, Kind.SYMLINK: tarfile.SYMTYPE}


def stream_tar(folder: Path, rows: Sequence[sa.Row[Any]], *, by_step: bool) -> Iterator[bytes]:
    """Blocks. With `by_step`, each step's artifacts are in a folder named after it."""
    buffer = bytearray()
    for piece in _pieces(folder, rows, _step_folders(rows) if by_step else {}):
        buffer += piece
        if len(buffer) >= _CHUNK:
            yield bytes(buffer)
            buffer.clear()
    yield bytes(buffer) + bytes(2 * tarfile.BLOCKSIZE)


def _pieces(folder: Path, rows: Sequence[sa.Row[Any]], tops: dict[int, str]) -> Iterator[bytes]:
    named = {_name(tops.get(row.step, ""), os.fsdecode(row.source)): row for row in rows}
    parents = _parents(named)
    folded = {parent.casefold() for parent in parents}
    for name in sorted(named, key=lambda name: name.split("/")):
        row, member = named[name], tarfile.TarInfo(name.removeprefix("/"))
        member.type, member.mode, member.size, member.mtime = _TYPES[row.kind], row.mode, row.size, int(row.modified_at)
        if row.kind == Kind.FOLDER:
            member.mode |= 0o700
        elif row.kind == Kind.SYMLINK:
            # Nothing may be unpacked through a link, even where names ignore case.
            source = destination(os.fsdecode(row.source), os.fsdecode(row.target))
            if source is None or name.casefold() in folded:
                continue
            # Written anew, so that it climbs only through real folders and never back out of another link.
            member.linkname = posixpath.relpath(_name(tops.get(row.step, ""), source), posixpath.dirname(name))
        elif name in parents:
            continue  # One command of the step kept a file here, and another a folder.
        yield member.tobuf(tarfile.PAX_FORMAT, "utf-8", "surrogateescape")
        if row.blob:
            with open(folder / row.blob, "rb") as file:
                while chunk := file.read(_CHUNK):
                    yield chunk
            yield bytes(-row.size % tarfile.BLOCKSIZE)


def _name(top: str, source: str) -> str:
    """From the archive's root, with a leading slash."""
    area, _, rest = source.partition("/")
    return "/" + "/".join(filter(None, [top, _HOME if area == "home" else "", rest]))


def _parents(names: dict[str, Any]) -> set[str]:
    parents = {"/"}
    for name in names:
        while (name := posixpath.dirname(name)) not in parents:
            parents.add(name)
    return parents


def _step_folders(rows: Sequence[sa.Row[Any]]) -> dict[int, str]:
    names = {row.step: row.step_name for row in rows}
    plain = {number: re.sub(r"[^\w.-]+", "_", name)[:60].lstrip(".-") or "_" for number, name in names.items()}
    uses = Counter(name.casefold() for name in plain.values())
    return {number: name if uses[name.casefold()] == 1 else f"{name}@{number}" for number, name in plain.items()}
