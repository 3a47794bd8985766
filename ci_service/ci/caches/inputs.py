"""`inputs=`: a command that sees only what its key covers, so a forgotten input fails instead of going stale."""

import dataclasses
import hashlib
import os
import stat
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

from ci_service.ci.caches.store import Access, CacheStore
from ci_service.engine.attempt import Attempt
from ci_service.engine.json_values import dump, load
from ci_service.errors import Invalid
from ci_service.threads import in_thread
from ci_service.workspaces.commits.checkout import Checkout
from ci_service.workspaces.disk import Owner, all_paths, flush
from ci_service.workspaces.layers.copying import copy_entries
from ci_service.workspaces.layers.files import Entry, Files
from ci_service.workspaces.layers.overlay import is_opaque
from ci_service.workspaces.store import Workspaces
from ci_service.workspaces.views import View
from dynwf import CommandResult

CACHED = "cached"


def earlier_layers(inputs: Sequence[str | CommandResult], stack: Sequence[str]) -> list[str]:
    wanted = {layer for result in inputs if isinstance(result, CommandResult) for layer in result._layers}
    if not wanted <= set(stack):
        raise Invalid("a result in `inputs` must come from a command that this step has awaited")
    return [layer for layer in stack if layer in wanted]


@dataclass(frozen=True)
class Inputs:
    entries: list[Entry]
    key: str

    @classmethod
    def find(cls, tracked: Files, patterns: Iterable[str], earlier: Sequence[Path], recipe: str) -> "Inputs":
        """It blocks. `recipe` is everything else that the key covers."""
        found: dict[str, Entry] = {}
        for pattern in patterns:
            matches = {entry.path: entry for entry in tracked.glob(pattern) if "/.git/" not in f"{entry.path}/"}
            if all(entry.is_folder for entry in matches.values()):
                raise Invalid(f"the input {pattern!r} matches no tracked file")
            found |= matches
        entries = [found[path] for path in sorted(found)]
        files = [(entry.path, _digest(entry.sources[0])) for entry in entries if not entry.is_folder]
        return cls(
            entries, hashlib.sha256(ascii([recipe, files, list(map(_layer_digest, earlier))]).encode()).hexdigest()
        )

    def copy_to(self, folder: Path, owner: Owner) -> None:
        copy_entries(self.entries, folder, owner, "new time")
        for top in ("workspace", "home"):
            if not (folder / top).exists():
                owner.make_folder(folder / top)


def _digest(path: str) -> tuple[int, str]:
    status = os.lstat(path)
    if stat.S_ISREG(mode := status.st_mode):
        return mode, _file_digest(path, (status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns))
    return mode, os.readlink(path) if stat.S_ISLNK(mode) else str(is_opaque(path))


@lru_cache(20_000)
def _file_digest(path: str, version: tuple[int, ...]) -> str:
    with open(path, "rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _layer_digest(layer: Path) -> object:
    if layer.is_symlink():  # A cache entry, which never changes.
        return os.path.basename(os.readlink(layer))
    return [(path.removeprefix(str(layer)), _digest(path)) for path in sorted(all_paths(layer))]


class CachedCommands:
    def __init__(self, store: CacheStore, workspaces: Workspaces) -> None:
        self._store, self._workspaces = store, workspaces

    async def restore(self, attempt: Attempt, access: Access, checkout: Checkout, key: str) -> CommandResult | None:
        if (entry := await self._store.take(attempt, access, key)) is None:
            return None
        layer = await in_thread(lambda: self._store.link(entry.name, f"{checkout.folder}/{CACHED}{entry.name}"))
        result: CommandResult = load(entry.details)
        return dataclasses.replace(result, cached=True, _layers=[layer])

    async def keep(
        self,
        attempt: Attempt,
        access: Access,
        checkout: Checkout,
        view: View,
        result: CommandResult,
        secrets: Sequence[str],
    ) -> CommandResult:
        """Moves the command's layer into the cache. After a crash, it carries on where it was."""
        assert view.cache_key
        name, sealed = os.path.basename(view.layer), self._workspaces.work / view.layer

        def move() -> str:
            if sealed.exists():
                sealed.rename(self._store.path(name))
            elif not self._store.path(name).exists():
                self._workspaces.owner.make_folder(self._store.path(name))
            flush([self._store.path(name), self._store.path(name).parent])
            return self._store.link(name, f"{checkout.folder}/{CACHED}{name}")

        layer = await in_thread(move)
        details = dump(dataclasses.replace(result, _layers=[]), "the result")
        await self._store.add(attempt, access.build, name, view.cache_key, checkout.sha, secrets, details, used=True)
        return dataclasses.replace(result, _layers=[layer])
