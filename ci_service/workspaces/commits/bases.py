"""A repo's few pristine worktrees, which commands mount read-only."""

import asyncio
from collections import defaultdict
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

from ci_service.threads import in_thread
from ci_service.workspaces.commits.worktree import Difference, RecentRepos, Worktree
from ci_service.workspaces.disk import Owner, boot_id, remove_tree

_MOST_BASES = 3
_LARGE_DIFFERENCE = 1000


@dataclass
class _Base:
    tree: Worktree
    sha: str | None = None
    pins: set[object] = field(default_factory=set)
    layers: dict[str, Path] = field(default_factory=dict)
    """By commit: what turns this base into that commit."""
    making: defaultdict[str, asyncio.Lock] = field(default_factory=lambda: defaultdict(asyncio.Lock))


class Bases:
    def __init__(
        self, folder: Path, mirror: Path, owner: Owner, recent: RecentRepos, discard: Callable[[Path], None]
    ) -> None:
        self._folder, self._discard = folder, discard
        self._lock = asyncio.Lock()
        self._boot = boot_id()
        self._bases = [
            _Base(Worktree(folder / f"base{number}", mirror, owner, recent)) for number in range(_MOST_BASES)
        ]
        for base in self._bases:
            with suppress(FileNotFoundError):
                boot, _, sha = _marker(base).read_text().partition(" ")
                base.sha = sha if boot == self._boot and len(sha) == 40 and base.tree.root.exists() else None

    async def pin(self, sha: str, holder: object) -> list[Path]:
        """The commit's files as overlay layers, lowest first. They stay as they are until `unpin`."""
        base, change = self._showing(sha), None
        if base is None:
            async with self._lock:
                base, change = (base, None) if (base := self._showing(sha)) else await self._choose(sha)
        base.pins.add(holder)
        if change:
            await self._add_layer(base, sha, change)
        return [base.tree.root] if base.sha == sha else [base.tree.root, base.layers[sha]]

    def pin_again(self, lowest: list[Path], holder: object) -> None:
        """For a command that has outlived the service."""
        for base in self._bases:
            if base.tree.root == lowest[0]:
                base.pins.add(holder)
                # Or the next command on that commit would make its layer again, under this one's feet.
                base.layers |= {
                    layer.name.partition("-")[2]: layer for layer in lowest[1:] if layer.parent == self._folder
                }

    def unpin(self, holder: object) -> None:
        for base in self._bases:
            base.pins.discard(holder)

    @asynccontextmanager
    async def pinned(self, sha: str) -> AsyncIterator[list[Path]]:
        holder = object()
        try:
            yield await self.pin(sha, holder)
        finally:
            self.unpin(holder)

    async def remove_unmoved(self, since: float) -> None:
        async with self._lock:
            for base in self._bases:
                if (
                    base.tree.root.exists()
                    and not base.pins
                    and (not base.sha or _marker(base).stat().st_mtime < since)
                ):
                    self._clear(base)
                    await in_thread(partial(remove_tree, base.tree.root))

    async def get_ready(self, sha: str) -> None:
        """Moves a base ahead of need, if one is there and nobody wants it."""
        if (
            not self._lock.locked()
            and any(base.sha for base in self._bases)
            and not any(base.pins for base in self._bases)
        ):
            with suppress(Exception):  # The command that needs it meets the same error, and reports it.
                async with self.pinned(sha):
                    pass

    def _showing(self, sha: str) -> _Base | None:
        return next((base for base in self._bases if base.sha and (base.sha == sha or sha in base.layers)), None)

    async def _choose(self, sha: str) -> tuple[_Base, Difference | None]:
        """A base that it has brought to the commit, or else one that is in use and its difference from the commit."""
        made = [base for base in self._bases if base.sha]
        unmade = [base for base in self._bases if not (base.sha or base.pins)]
        base = next((base for base in made if not base.pins), None)
        if base is None and made:
            change = await in_thread(partial(made[-1].tree.difference, str(made[-1].sha), sha))
            if len(change.written) < _LARGE_DIFFERENCE or not unmade:
                return made[-1], change
        chosen = base or unmade[0]
        old = chosen.sha
        self._clear(chosen)
        await in_thread(lambda: self._move(chosen, old, sha))
        chosen.sha = sha
        return chosen, None

    async def _add_layer(self, base: _Base, sha: str, change: Difference) -> None:
        """Those of different commits are made side by side."""
        async with base.making[sha]:
            if sha not in base.layers:
                layer = replace(base.tree, root=self._folder / f"{base.tree.root.name}-{sha}", recent=RecentRepos())
                await in_thread(partial(layer.create_above, base.tree, sha, change))
                base.layers[sha] = layer.root

    def _clear(self, base: _Base) -> None:
        base.sha, base.layers = None, {}
        base.making.clear()
        _marker(base).unlink(missing_ok=True)
        for layer in self._folder.glob(f"{base.tree.root.name}-*"):
            self._discard(layer)

    def _move(self, base: _Base, old: str | None, sha: str) -> None:
        if old:
            base.tree.move(sha, base.tree.difference(old, sha))
        else:
            base.tree.create(sha)
        _marker(base).write_text(f"{self._boot} {sha}")


def _marker(base: _Base) -> Path:
    return base.tree.root.with_suffix(".commit")
