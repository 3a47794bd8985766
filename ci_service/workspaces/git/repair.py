"""Finds and undoes damage to a mirror's files. All of it blocks, and nothing may fetch or pin meanwhile.

Fetching takes a commit that is there to have all its files and history. So once any object is lost, all the rest are
set aside, and the mirror fills again from the origin. A commit that the origin has dropped is rescued from them.
"""

import os
import re
import secrets
import subprocess
from contextlib import suppress
from pathlib import Path

import pygit2

from ci_service.errors import is_disk_full
from ci_service.workspaces.disk import all_paths, flush, remove_tree
from ci_service.workspaces.git.mirror import open_repository
from ci_service.workspaces.git.programs import git
from ci_service.workspaces.git.pruning import PINS

SALVAGE = "salvage"

_UNREADABLE = (pygit2.GitError, OSError, LookupError, ValueError)
_SETTINGS = {"HEAD": "ref: refs/heads/main\n", "config": "[core]\n\trepositoryformatversion = 0\n\tbare = true\n"}
_SHA = re.compile(r"[0-9a-f]{40}")
_PACKED_REF = re.compile(rb"# pack-refs with:.*|\^[0-9a-f]{40}|[0-9a-f]{40} refs/\S+")
_DIGEST_BYTES = 20


def repair(mirror: Path, *, thorough: bool) -> list[str]:
    """Returns what was wrong. Only if `thorough` does it read every object."""
    if not mirror.exists():
        return []
    found = [*_mend_frame(mirror), *_mend_refs(mirror)]
    for pack in mirror.glob("objects/pack/*.pack"):
        if not _is_indexed(pack):
            if not _index(mirror, pack):
                return [*found, _set_aside(mirror, "a pack was damaged")]
            found.append("a pack's index was missing or damaged")
    if not _has_every_ref(mirror) or (thorough and not has_every_object(mirror)):
        found.append(_set_aside(mirror, "objects were missing or damaged"))
    return found


def rescue(mirror: Path, sha: str) -> bool:
    """Puts the commit back, if the mirror and what was set aside have all of it between them."""
    if not (mirror / SALVAGE).exists():
        return False
    known = {
        f"^{ref.target}\n" for ref in open_repository(mirror).references.iterator() if ref.name.startswith("refs/")
    }
    pack = ("pack-objects", "--revs", "--quiet", str(mirror / "objects/pack/pack"))
    return _succeeds(_salvage_of(mirror), "-c", "core.fsync=all", *pack, input="".join([f"{sha}\n", *known]))


def rename_pack(pack: Path) -> None:
    """It can be read throughout."""
    renamed = pack.with_name(_new_name())
    for suffix in (".pack", ".idx"):
        os.link(pack.with_suffix(suffix), renamed.with_suffix(suffix))
    for suffix in (".idx", ".pack"):
        pack.with_suffix(suffix).unlink()
    flush([pack.parent])


def _new_name() -> str:
    return f"pack-{secrets.token_hex(_DIGEST_BYTES)}.pack"


def _mend_frame(mirror: Path) -> list[str]:
    missing = [name for name in ("objects/pack", "refs") if not (mirror / name).is_dir()]
    for name in missing:
        (mirror / name).mkdir(parents=True)
    with suppress(*_UNREADABLE):
        if (mirror / "HEAD").read_bytes().startswith(b"ref: refs/") and open_repository(mirror).is_bare:
            return [f"{name} was missing" for name in missing]
    _write_settings(mirror)
    return ["HEAD or config was missing or damaged"]


def _write_settings(repo: Path) -> None:
    for name, text in _SETTINGS.items():
        (repo / name).write_text(text)
    flush([repo, *(repo / name for name in _SETTINGS)])


def _mend_refs(mirror: Path) -> list[str]:
    """A pin is named after its commit. The next fetch brings the other refs back."""
    found = []
    with suppress(FileNotFoundError):
        text = (mirror / "packed-refs").read_bytes()
        lines = [line + b"\n" for line in text.split(b"\n")[:-1] if _PACKED_REF.fullmatch(line)]
        if b"".join(lines) != text:
            (mirror / "packed-refs.new").write_bytes(b"".join(line for line in lines if line[:1] not in b"#^"))
            flush([mirror, mirror / "packed-refs.new"])
            (mirror / "packed-refs.new").rename(mirror / "packed-refs")
            found.append("packed-refs was damaged")
    for path in mirror.glob("refs/**/*"):
        with suppress(FileNotFoundError, IsADirectoryError):
            if path.suffix != ".lock" and not _SHA.fullmatch(path.read_text("latin-1").strip()):
                path.write_text(f"{path.name}\n") if path.parent == mirror / PINS else path.unlink()
                found.append("a ref was damaged")
    return found[:1]


def _is_indexed(pack: Path) -> bool:
    """An index ends with its pack's last bytes and a checksum of its own, so a cut in either shows."""
    try:
        return (
            _end_of(pack, _DIGEST_BYTES) == _end_of(pack.with_suffix(".idx"), 2 * _DIGEST_BYTES)[:_DIGEST_BYTES] != b""
        )
    except FileNotFoundError:
        return False


def _end_of(path: Path, size: int) -> bytes:
    with open(path, "rb") as file:
        file.seek(max(file.seek(0, os.SEEK_END) - size, 0))
        return file.read()


def _index(repo: Path, pack: Path) -> bool:
    pack.with_suffix(".idx").unlink(missing_ok=True)
    return _succeeds(repo, "index-pack", str(pack))


def _has_every_ref(mirror: Path) -> bool:
    try:
        repo = open_repository(mirror)
        return all(ref.target in repo for ref in repo.references.iterator())
    except _UNREADABLE:
        return False


def has_every_object(mirror: Path) -> bool:
    """Not by `git fsck`, which also fails on oddities that old histories have."""
    packs = mirror.glob("objects/pack/*.pack")
    is_whole = all(_succeeds(mirror, "index-pack", "--verify", str(pack)) for pack in packs)
    return is_whole and _succeeds(mirror, "rev-list", "--objects", "--all", "--quiet")


def _set_aside(mirror: Path, why: str) -> str:
    """The refs go last, so that a repair which is cut off is begun again. Commands have `objects` itself mounted."""
    salvage = _salvage_of(mirror)
    for pack in mirror.glob("objects/pack/*.pack"):
        moved = pack.rename(salvage / "objects/pack" / _new_name())
        if not _index(salvage, moved):
            with open(moved, "rb") as file, suppress(subprocess.CalledProcessError):
                git(salvage, "unpack-objects", "-r", "-q", input=file)  # What comes before the damage can be read.
    for path in mirror.glob("objects/[0-9a-f][0-9a-f]/*"):
        (salvage / "objects" / path.parent.name).mkdir(exist_ok=True)
        path.rename(salvage / path.relative_to(mirror))
    flush(all_paths(salvage))
    for path in (*mirror.glob("objects/pack/*"), mirror / "packed-refs", mirror / "waste"):
        path.unlink(missing_ok=True)
    for folder in mirror.glob("refs/*"):
        remove_tree(folder)
    return why


def _salvage_of(mirror: Path) -> Path:
    """A repo that also sees the mirror's objects."""
    salvage = mirror / SALVAGE
    for name in ("objects/pack", "objects/info", "refs"):
        (salvage / name).mkdir(parents=True, exist_ok=True)
    (salvage / "objects/info/alternates").write_text("../../objects\n")
    _write_settings(salvage)
    return salvage


def _succeeds(repo: Path, *arguments: str, input: str = "") -> bool:
    try:
        git(repo, *arguments, input=input)
    except subprocess.CalledProcessError as error:
        if error.returncode < 0 or is_disk_full(error):  # That says nothing of the mirror.
            raise
        return False
    return True
