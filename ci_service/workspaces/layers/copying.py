"""Plain copies of a stack's files, for `copy=True`, cached commands' inputs and carried-over folders."""

import os
import shutil
import stat
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Literal

from ci_service.workspaces.disk import Owner
from ci_service.workspaces.layers.files import Entry, Files
from ci_service.workspaces.layers.overlay import OPAQUE, make_opaque, make_whiteout
from ci_service.workspaces.layers.sealing import open_up

How = Literal["same time", "new time", "link"]


def copy_entries(entries: Iterable[Entry], target: Path, owner: Owner, how: How) -> None:
    """Into a folder that exists. Each must come from one `Files`, so that no path leads through a link."""
    modes, made = [], {""}
    for entry in entries:
        for parent in reversed(Path(entry.path).parents[:-1]):
            if str(parent) not in made:
                made.add(str(parent))
                owner.make_folder(target / parent)
        path = f"{target}/{entry.path}"
        if entry.path in made:
            continue
        made.add(entry.path)
        if entry.is_folder:
            owner.make_folder(path)
            modes.append((path, stat.S_IMODE(entry.status.st_mode)))
        elif how == "link":
            os.link(entry.sources[0], path, follow_symlinks=False)
        elif entry.is_file or entry.link is not None:
            (shutil.copy2 if how == "same time" else shutil.copy)(entry.sources[0], path, follow_symlinks=False)
            owner.give(path)
    for path, mode in modes:
        os.chmod(path, mode)


def copy_up(layers: Sequence[Path], upper: Path, owner: Owner) -> None:
    """Fills `upper` with everything, and hides the layers, so that any folder can be renamed."""
    copy_entries(Files(layers).root.walk(), upper, owner, "same time")
    for top in upper.iterdir():
        if top.is_dir() and not top.is_symlink():
            make_opaque(top)


def mark_deletions(layers: Sequence[Path], upper: Path, owner: Owner) -> None:
    """Turns what `copy_up` made into a difference again, so that it hides no sibling's files."""
    pending, modes = [Files(layers).root], []
    while pending:
        below = pending.pop()
        folder = upper / below.path
        present = {entry.name: entry for entry in os.scandir(folder)}
        for child in below.children():
            entry = present.get(name := os.path.basename(child.path))
            if entry is None:
                make_whiteout(folder / name, owner)
            elif child.is_folder and entry.is_dir(follow_symlinks=False):
                mode = open_up(entry)
                with suppress(OSError):
                    os.removexattr(entry.path, OPAQUE)
                pending.append(child)
                modes.append((entry.path, mode))
    for path, mode in modes:
        os.chmod(path, mode)
