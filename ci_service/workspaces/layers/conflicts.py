"""Finds the paths that parallel branches changed differently."""

import os
from collections.abc import Sequence
from pathlib import Path

from ci_service.workspaces.layers.files import as_written
from ci_service.workspaces.layers.overlay import is_opaque, same_content
from ci_service.workspaces.layers.stacks import Stack, is_touched

_MOST_CONFLICTS = 100
# Their tools file each entry under what it holds, so those of two branches or runs can lie side by side.
DOWNLOADS = frozenset(
    [f"home/.cache/{tool}" for tool in ("ccache", "go-build", "pip", "uv", "yarn")]
    + [f"home/{path}" for path in (".cargo/git", ".cargo/registry", ".local/share/pnpm/store", ".npm", "go/pkg/mod")]
)


def own_changes(branches: Sequence[Stack]) -> list[Stack]:
    """Each branch's layers since the branches parted, for those that have any."""
    shared = set(branches[0]).intersection(*branches[1:])
    own = (tuple(layer for layer in branch if layer not in shared and not is_touched(layer)) for branch in branches)
    return [layers for layers in dict.fromkeys(own) if layers]


def find_conflicts(work: Path, branches: Sequence[Stack]) -> list[str]:
    """The paths that two branches left different. It enters only folders that two layers have."""
    workspaces: dict[str, list[str]] = {}
    for layer in dict.fromkeys(layer for branch in branches for layer in branch):
        workspaces.setdefault(os.path.dirname(layer), []).append(layer)
    conflicts: list[str] = []
    pending = [("", layers) for layers in workspaces.values()]
    while pending and len(conflicts) < _MOST_CONFLICTS:
        prefix, layers = pending.pop()
        writers: dict[str, dict[str, os.DirEntry[str]]] = {}
        for layer in layers:
            for entry in os.scandir(work / layer / prefix):
                writers.setdefault(prefix + entry.name, {})[layer] = entry
        # The workspace comes off `pending` first, or tools' caches in the home folder would fill the list.
        for path, entries in sorted(writers.items()):
            if len(entries) < 2 or path in DOWNLOADS:
                continue
            first, *others = (entries[layer] for layer in _last_writers(branches, set(entries)))
            if not all(_agree(first, other) for other in others):
                conflicts.append(path)
            else:
                folders = [layer for layer, entry in entries.items() if entry.is_dir(follow_symlinks=False)]
                pending.append((f"{path}/", folders))
    return sorted(map(as_written, conflicts))[:_MOST_CONFLICTS]


def _last_writers(branches: Sequence[Stack], writers: set[str]) -> list[str]:
    """Each branch's last writer, unless another branch saw that version and then replaced it."""
    seen = [written for branch in branches if (written := [layer for layer in branch if layer in writers])]
    last = list(dict.fromkeys(written[-1] for written in seen))
    replaced = {layer for written in seen for layer in written[:-1]}
    return [layer for layer in last if layer not in replaced] or last


def _agree(one: os.DirEntry[str], other: os.DirEntry[str]) -> bool:
    if one.is_dir(follow_symlinks=False) and other.is_dir(follow_symlinks=False):
        return not (is_opaque(one.path) or is_opaque(other.path))
    return same_content(one.path, other.path)
