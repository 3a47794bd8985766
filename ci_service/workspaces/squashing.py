"""Folds many layers into one, since a mount takes only so many. Files are linked, not copied."""

import hashlib
import os
import secrets
import stat
from collections.abc import Sequence
from pathlib import Path

from ci_service.workspaces.disk import Owner, all_paths, flush, publish
from ci_service.workspaces.overlay import OPAQUE, is_opaque

MOST_LAYERS = 32


def fit(layers: Sequence[Path], owner: Owner) -> Sequence[Path]:
    """At most `MOST_LAYERS` that show the same files. Groups count from the bottom, so later steps share them."""
    while len(layers) > MOST_LAYERS:
        whole = len(layers) - len(layers) % MOST_LAYERS
        groups = [layers[start : start + MOST_LAYERS] for start in range(0, whole, MOST_LAYERS)]
        layers = [*(_squashed(group, owner) for group in groups), *layers[whole:]]
    return layers


def _squashed(layers: Sequence[Path], owner: Owner) -> Path:
    name = hashlib.sha256(" ".join(layer.name for layer in layers).encode()).hexdigest()[:16]
    target = layers[0].with_name(f"s{name}")
    if not target.exists():
        draft = target.with_name(f"draft{secrets.token_hex(8)}")
        _merge([str(layer) for layer in reversed(layers)], draft, owner)
        flush(all_paths(draft))
        publish(draft, target)
    return target


def _merge(layers: list[str], target: Path, owner: Owner) -> None:
    owner.make_folder(target)
    pending, modes = [(str(target), layers)], []
    while pending:
        into, folders = pending.pop()
        versions: dict[str, list[os.DirEntry[str]]] = {}
        for folder in folders:
            for entry in os.scandir(folder):
                versions.setdefault(entry.name, []).append(entry)
        for name, entries in versions.items():
            path = f"{into}/{name}"
            if not entries[0].is_dir(follow_symlinks=False):
                os.link(entries[0].path, path, follow_symlinks=False)
                continue
            owner.make_folder(path)
            merged = []
            for entry in entries:
                if entry.is_dir(follow_symlinks=False):
                    merged.append(entry.path)
                if not entry.is_dir(follow_symlinks=False) or is_opaque(entry.path):
                    os.setxattr(path, OPAQUE, b"y")
                    break
            pending.append((path, merged))
            modes.append((path, stat.S_IMODE(entries[0].stat(follow_symlinks=False).st_mode)))
    for path, mode in modes:
        os.chmod(path, mode)
