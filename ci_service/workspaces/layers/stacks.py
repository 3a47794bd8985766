"""Which layers a step sees, and in what order: those of the steps that it awaited, and no others."""

from collections.abc import Sequence
from pathlib import Path

from ci_service.engine.steps import Step

Stack = tuple[str, ...]

_ABOVE = "^"


def touched_name(layer: Path, source: Path) -> str:
    """Names a layer that holds only new times for files of `source`. It lies right above that, below any change."""
    of_this_workspace = source.parent == layer.parent
    return f"{layer.name}{_ABOVE}{source.name.rpartition(_ABOVE)[2] if of_this_workspace else ''}"


def at_the_bottom(name: str) -> str:
    """Names a layer that lies below all that commands have written."""
    return name + _ABOVE


def is_tracked(layer: str) -> bool:
    """Whether it holds submodules and large files, which belong to the commit."""
    return layer.rpartition("/")[2].startswith("fork")


def is_touched(layer: str) -> bool:
    return _ABOVE in layer


def arrange(stack: Sequence[str]) -> list[str]:
    """One workspace's layers in the order to mount them, lowest first."""
    stack = list(dict.fromkeys(reversed(stack)))[::-1]  # A cached command may have been restored twice.
    real = [layer for layer in stack if not is_touched(layer)]
    heights = {layer.rpartition("/")[2]: -2 if is_tracked(layer) else height for height, layer in enumerate(real)}
    return sorted(stack, key=lambda layer: heights.get(layer.rpartition("/")[2].rpartition(_ABOVE)[2], -1))


class Stacks:
    def __init__(self) -> None:
        self._joins: dict[tuple[Step, ...], Stack] = {}

    def before(self, step: Step) -> Stack:
        pending = [step.parents]
        while pending:
            if (parents := pending[-1]) in self._joins:
                pending.pop()
            elif unknown := [parent.parents for parent in parents if parent.parents not in self._joins]:
                pending += unknown
            else:
                self._joins[parents] = _join([self._after(parent) for parent in parents])
        return self._joins[step.parents]

    def branches(self, step: Step) -> list[Stack]:
        self.before(step)
        return [self._after(parent) for parent in step.parents]

    def _after(self, step: Step) -> Stack:
        return self._joins[step.parents] + tuple(step.layers)


def own_layers(stack: Sequence[str], folder: str) -> list[str]:
    """Those of one workspace, in the order to mount them."""
    return arrange([layer for layer in stack if layer.startswith(f"{folder}/")])


def _join(branches: Sequence[Stack]) -> Stack:
    """In the order that the branches were started, but no layer rises above one that its own branch put over it."""
    if len(branches) <= 1:
        return branches[0] if branches else ()
    joined: list[str] = []
    placed: set[str] = set()
    for branch in dict.fromkeys(branches):
        new: list[str] = []
        for layer in branch:
            if layer not in placed:
                new.append(layer)
            elif new:
                at = joined.index(layer)
                joined[at:at], new = new, []
        joined += new
        placed.update(branch)
    return tuple(joined)
