"""Turns what a command wrote into immutable layers that can be merged with those of parallel branches."""

import os
import stat
from collections.abc import Sequence
from pathlib import Path

from ci_service.workspaces.disk import FEW_FILES, Owner, flush
from ci_service.workspaces.layers.overlay import OPAQUE, is_opaque, look_up, same_content
from ci_service.workspaces.layers.stacks import touched_name

_OWNER_READS = stat.S_IRUSR | stat.S_IXUSR


def seal(upper: Path, mounted: Sequence[Path], below: Sequence[Path], layer: Path, owner: Owner) -> list[Path]:
    """Moves `upper` to `layer`, durably. Returns the layers made. After a crash, it carries on where it was.

    `mounted` shows the same files as `below`, and is quicker to search, since its layers are folded together.
    """
    if upper.exists():
        _seal(upper, mounted, below, layer, owner)
    made = sorted(layer.parent.glob(f"{layer.name}*"), reverse=True)
    if made:
        flush([*layer.parents[:3], *made])
    return made


def _seal(upper: Path, mounted: Sequence[Path], below: Sequence[Path], layer: Path, owner: Owner) -> None:
    os.chmod(upper, 0o755)
    kept, folders, made = [str(upper)], [], dict[Path, None]()
    # By hand and not by recursion, since a command chooses how deep its folders go.
    pending = [("", [str(path) for path in reversed(mounted)])]
    while pending:
        relative, lower = pending.pop()
        for entry in list(os.scandir(f"{upper}{relative}")):
            path, shown = f"{relative}/{entry.name}", look_up(lower, entry.name)
            if entry.is_dir(follow_symlinks=False):
                merged = [folder for folder, status in shown if stat.S_ISDIR(status.st_mode)]
                mode = open_up(entry)
                if is_opaque(entry.path):
                    if merged:
                        merged = []
                    else:  # Renamed into place. It hid nothing, and must not hide a sibling's folder.
                        os.removexattr(entry.path, OPAQUE, follow_symlinks=False)
                folders.append((path, mode, bool(merged) and stat.S_IMODE(shown[0][1].st_mode) == mode))
                pending.append((path, merged))
            elif shown and same_content(entry.path, shown[0][0]):
                # Copied up by a chmod, a touch or an open for writing. As it is, it would undo a sibling's edit.
                if entry.stat(follow_symlinks=False).st_mtime_ns == shown[0][1].st_mtime_ns:
                    os.unlink(entry.path)
                else:
                    touched = layer.with_name(touched_name(layer, _source(shown[0][0], path, below)))
                    made[touched] = None
                    _move_aside(upper, touched, path, owner, kept)
            elif len(kept) <= FEW_FILES:
                kept.append(entry.path)
    for path, mode, unchanged in reversed(folders):
        if unchanged and not os.listdir(f"{upper}{path}"):
            os.rmdir(f"{upper}{path}")
        else:
            kept.append(f"{upper}{path}")
        if not mode & stat.S_IWUSR:
            for root in (upper, *made):
                if os.path.isdir(f"{root}{path}"):
                    os.chmod(f"{root}{path}", mode)
    if made or os.listdir(upper):
        flush(kept)
        if os.listdir(upper):
            upper.rename(layer)


def _source(found: str, path: str, below: Sequence[Path]) -> Path:
    """The layer that a file came from, also if it was found in a folded one."""
    if (layer := Path(found.removesuffix(path))) in below:
        return layer
    return next(layer for layer in reversed(below) if os.path.lexists(f"{layer}{path}"))


def open_up(folder: os.DirEntry[str]) -> int:
    """Returns the mode that it will keep. A service that is not root could not merge an unreadable folder."""
    mode = stat.S_IMODE(folder.stat(follow_symlinks=False).st_mode)
    if mode & stat.S_IRWXU != stat.S_IRWXU:
        os.chmod(folder.path, mode | stat.S_IRWXU)
    return mode | _OWNER_READS


def _move_aside(upper: Path, touched: Path, path: str, owner: Owner, kept: list[str]) -> None:
    relative = Path(path.lstrip("/"))
    for parent in reversed(relative.parents):
        if not (touched / parent).exists():
            owner.make_folder(touched / parent)
            os.chmod(touched / parent, stat.S_IMODE((upper / parent).stat().st_mode))
            kept.append(str(touched / parent))
    kept.append(str((upper / relative).rename(touched / relative)))
