"""How overlayfs records a deletion, and reading a stack of layers as it would."""

import os
import stat
from collections.abc import Sequence
from pathlib import Path

from ci_service.workspaces.disk import Owner

OPAQUE = "user.overlay.opaque"

_BLOCK = 1024 * 1024


def is_whiteout(status: os.stat_result) -> bool:
    return stat.S_ISCHR(status.st_mode)


def is_opaque(folder: str) -> bool:
    """Whether it hides the folders of the same name in the layers below."""
    try:
        return os.getxattr(folder, OPAQUE, follow_symlinks=False) == b"y"
    except OSError:
        return False


def make_opaque(folder: Path | str) -> None:
    os.setxattr(folder, OPAQUE, b"y")


def make_whiteout(path: Path, owner: Owner) -> None:
    os.mknod(path, stat.S_IFCHR, 0)
    owner.give(path)


def status_of(path: str) -> os.stat_result | None:
    try:
        return os.lstat(path)
    except FileNotFoundError:
        return None


def look_up(folders: Sequence[str], name: str) -> list[tuple[str, os.stat_result]]:
    """What the name shows in a merged folder, topmost first: nothing, one file, or folders that merge in turn."""
    found: list[tuple[str, os.stat_result]] = []
    for folder in folders:
        path = f"{folder}/{name}"
        if (status := status_of(path)) is None:
            continue
        if not stat.S_ISDIR(status.st_mode):
            return found if found or is_whiteout(status) else [(path, status)]
        found.append((path, status))
        if is_opaque(path):
            break
    return found


def same_content(one: str, other: str) -> bool:
    """Of two things that are not both folders. It counts the mode, and follows no link."""
    first, second = os.lstat(one), os.lstat(other)
    if is_whiteout(first) and is_whiteout(second):
        return True
    if (first.st_mode, first.st_size) != (second.st_mode, second.st_size):
        return False
    if stat.S_ISLNK(first.st_mode):
        return os.readlink(one) == os.readlink(other)
    if not stat.S_ISREG(first.st_mode):
        return False
    try:
        with open(one, "rb") as left, open(other, "rb") as right:
            return all(block == right.read(_BLOCK) for block in iter(lambda: left.read(_BLOCK), b""))
    except PermissionError:
        return False
