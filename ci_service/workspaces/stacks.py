"""Which layers a step sees: those of the steps that it awaited, and no others."""

import os
from collections.abc import Sequence
from pathlib import Path

from ci_service.engine.steps import Step
from ci_service.workspaces.overlay import is_opaque, same_content
from ci_service.workspaces.sealing import TOUCHED

Stack = tuple[str, ...]

_MOST_CONFLICTS = 100
# Git rewrites it whenever it looks at the files.
_NOT_A_CHANGE = "workspace/.git/index"


class Stacks:
    def __init__(self) -> None:
        self._before: dict[Step, Stack] = {}

    def before(self, step: Step) -> Stack:
        pending = [step]
        while pending:
            if unknown := [parent for parent in pending[-1].parents if parent not in self._before]:
                pending += unknown
            elif (known := pending.pop()) not in self._before:
                self._before[known] = _join([self._after(parent) for parent in known.parents])
        return self._before[step]

    def branches(self, step: Step) -> list[Stack]:
        self.before(step)
        return [self._after(parent) for parent in step.parents]

    def _after(self, step: Step) -> Stack:
        return self._before[step] + tuple(step.layers)


def _shared(branches: Sequence[Stack]) -> set[str]:
    return set(branches[0]).intersection(*branches[1:])


def _join(branches: Sequence[Stack]) -> Stack:
    if len(branches) <= 1:
        return branches[0] if branches else ()
    shared = _shared(branches)
    layers = dict.fromkeys(layer for branch in branches for layer in branch)
    # The sort is stable, so otherwise the order is the one that the branches were started in.
    return tuple(sorted(layers, key=lambda layer: 0 if layer in shared else 1 if layer.endswith(TOUCHED) else 2))


def own_changes(branches: Sequence[Stack]) -> list[Stack]:
    """Each branch's layers since the branches parted, for those that have any."""
    shared = _shared(branches)
    own = (
        tuple(layer for layer in branch if layer not in shared and not layer.endswith(TOUCHED)) for branch in branches
    )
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
        for path, entries in writers.items():
            if len(entries) < 2 or path == _NOT_A_CHANGE:
                continue
            first, *others = (entries[layer] for layer in _last_writers(branches, set(entries)))
            if not all(_agree(first, other) for other in others):
                conflicts.append(path)
            else:
                folders = [layer for layer, entry in entries.items() if entry.is_dir(follow_symlinks=False)]
                pending.append((f"{path}/", folders))
    return sorted(map(_as_the_command_sees_it, conflicts))[:_MOST_CONFLICTS]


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


def _as_the_command_sees_it(path: str) -> str:
    top, _, rest = os.fsencode(path).decode(errors="replace").partition("/")
    return {"workspace": rest or ".", "home": f"~/{rest}"}.get(top, f"/ci/{top}/{rest}".rstrip("/"))
