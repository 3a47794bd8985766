"""Folds many layers into one, since a mount takes only so many. Files are linked, not copied."""

import hashlib
import os
import secrets
import stat
from collections.abc import Sequence
from pathlib import Path

from ci_service.workspaces.disk import Owner, all_paths, flush, publish
from ci_service.workspaces.layers.overlay import is_opaque, is_whiteout, look_up, make_opaque

MOST_LAYERS = 32


def fit(base: Sequence[Path], layers: Sequence[Path], owner: Owner) -> Sequence[Path]:
    """At most `MOST_LAYERS` that show the same files. Groups count from the bottom, so later steps share them."""
    while len(layers) > MOST_LAYERS:
        whole, folded = len(layers) - len(layers) % MOST_LAYERS, list[Path]()
        for start in range(0, whole, MOST_LAYERS):
            group = layers[start : start + MOST_LAYERS]
            name = hashlib.sha256(" ".join(layer.name for layer in (*folded, *group)).encode()).hexdigest()[:16]
            folded.append(group[0].with_name(f"s{name}"))
            if not folded[-1].exists():
                draft = group[0].with_name(f"draft{secrets.token_hex(8)}")
                _merge(group, [*base, *folded[:-1]], draft, owner)
                flush(all_paths(draft))
                publish(draft, folded[-1])
        layers = [*folded, *layers[whole:]]
    return layers


def _merge(group: Sequence[Path], below: Sequence[Path], target: Path, owner: Owner) -> None:
    owner.make_folder(target)
    pending = [(str(target), [str(layer) for layer in reversed(group)], [str(layer) for layer in reversed(below)])]
    modes = []
    while pending:
        into, folders, lower = pending.pop()
        versions: dict[str, list[os.DirEntry[str]]] = {}
        for folder in folders:
            for entry in os.scandir(folder):
                versions.setdefault(entry.name, []).append(entry)
        for name, entries in versions.items():
            path, top = f"{into}/{name}", entries[0]
            if not top.is_dir(follow_symlinks=False):
                # In a folder that only one layer has, a whiteout would be listed as a file that cannot be read.
                hides_nothing = not top.is_file(follow_symlinks=False) and not look_up(lower, name)
                if not (hides_nothing and is_whiteout(top.stat(follow_symlinks=False))):
                    os.link(top.path, path, follow_symlinks=False)
                continue
            owner.make_folder(path)
            merged, beneath = [], [found for found, status in look_up(lower, name) if stat.S_ISDIR(status.st_mode)]
            for entry in entries:
                if entry.is_dir(follow_symlinks=False):
                    merged.append(entry.path)
                if not entry.is_dir(follow_symlinks=False) or is_opaque(entry.path):
                    make_opaque(path)
                    beneath = []
                    break
            pending.append((path, merged, beneath))
            modes.append((path, stat.S_IMODE(top.stat(follow_symlinks=False).st_mode)))
    for path, mode in modes:
        os.chmod(path, mode)
