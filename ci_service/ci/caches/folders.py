"""`caches=`: folders carried over from a step's last success, under sources that are newer if they have changed."""

import hashlib
import json
import os
import re
import secrets
from collections.abc import Sequence
from pathlib import Path

import msgspec

from ci_service.ci.caches.store import Access, CacheStore
from ci_service.engine.attempt import Attempt
from ci_service.errors import Invalid
from ci_service.threads import in_thread
from ci_service.workspaces.commits.checkout import Checkout
from ci_service.workspaces.disk import all_paths, flush, remove_tree
from ci_service.workspaces.layers.conflicts import DOWNLOADS
from ci_service.workspaces.layers.copying import copy_entries
from ci_service.workspaces.layers.files import Files, inside_ci
from ci_service.workspaces.layers.stacks import arrange, at_the_bottom, is_touched, is_tracked
from ci_service.workspaces.store import Workspaces
from ci_service.workspaces.views import View

_STAMPS = "stamps"
# uv builds a local project again only if pyproject.toml's inode has changed, which here outlasts many commits.
_BUILT_FROM_THE_CHECKOUT = re.compile(r"(?:^|/)sdists-v\d+/(?:path|editable)/")


class _BuiltFrom(msgspec.Struct):
    """What an entry's folders were built from, beside its commit."""

    layers: list[str]
    rewritten: list[bytes]
    """Tracked files that steps had changed."""


class CarriedFolders:
    def __init__(
        self,
        store: CacheStore,
        workspaces: Workspaces,
        checkout: Checkout,
        step: str,
        folders: Sequence[str],
        tools: str,
        stack: Sequence[str],
    ) -> None:
        self._store, self._workspaces, self._checkout, self._work = store, workspaces, checkout, workspaces.work
        self._named = {inside_ci(folder): folder for folder in folders}
        for path in self._named:
            if path in ("workspace", "home") or f"{path}/".startswith("workspace/.git/") or "*" in path:
                raise Invalid("`caches` takes folders by name: no globs, no .git, and not all of the workspace or ~")
        earlier = [layer for layer in stack if layer.startswith(f"{checkout.folder}/") and not is_tracked(layer)]
        self._paths = [path for path in sorted(self._named) if path in DOWNLOADS or not self._has(earlier, path)]
        self.carried = [folder for path, folder in self._named.items() if path in self._paths]
        """Not those that an earlier step has made. Another run's files must not be mixed into them."""
        self._key = hashlib.sha256(json.dumps(["folders", step, self._paths, tools]).encode()).hexdigest()

    async def restore(self, attempt: Attempt, access: Access, stack: Sequence[str], *, stamp: bool) -> list[str]:
        """Layers that lie below all that steps have written."""
        entry, checkout = await self._store.take(attempt, access, self._key), self._checkout
        if entry is None:
            return []
        stamps: list[str] | None = []
        if stamp and not DOWNLOADS.issuperset(self._paths):
            built_from = msgspec.json.decode(entry.details, type=_BuiltFrom)
            async with self._workspaces.reading(checkout, list(filter(is_tracked, stack))) as tracked:
                stamps = await in_thread(lambda: self._stamp(entry.name, entry.sha, built_from, tracked, stack))
        layer = f"{checkout.folder}/{at_the_bottom(f'carried{entry.name}')}"
        return [] if stamps is None else [await in_thread(lambda: self._store.link(entry.name, layer)), *stamps]

    async def save(self, attempt: Attempt, access: Access, view: View, layers: Sequence[str]) -> None:
        name = f"f{os.path.basename(view.layer)}"
        # Not the commit's own files, which must never come back from a cache.
        ours = [
            layer for layer in view.below if layer.startswith(f"{self._checkout.folder}/") and not is_tracked(layer)
        ]
        written = arrange([*(layer for layer in ours if not os.path.basename(layer).startswith(_STAMPS)), *layers])

        def snapshot() -> _BuiltFrom | None:
            if not any(self._has(layers, path) for path in self._paths):
                return None
            files, target = Files([self._work / layer for layer in written]), self._store.path(name)
            tops = [top for path in self._paths if (top := files.find(path, follow=False)) and top.path == path]
            if not target.exists():
                draft = target.with_name(f"draft{secrets.token_hex(6)}")
                self._workspaces.owner.make_folder(draft)
                kept = (each for top in tops for each in top.walk() if not _BUILT_FROM_THE_CHECKOUT.search(each.path))
                copy_entries(kept, draft, self._workspaces.owner, "link")
                flush(all_paths(draft))
                flush([draft.rename(target).parent])
            tracked = Files([self._work / layer for layer in view.below if layer not in ours])
            return _BuiltFrom([os.path.basename(layer) for layer in written], _rewritten(tracked, files))

        if built_from := await in_thread(snapshot):
            details, sha = msgspec.json.encode(built_from).decode(), self._checkout.sha
            await self._store.add(
                attempt, access.build, name, self._key, sha, sorted(access.given_secrets), details, used=False
            )

    def take_out_of(self, layer: Path) -> None:
        """A cached result must not hold the part of a folder that happened to be new. It blocks."""
        for path in self._named:
            if layer.exists() and (found := Files([layer]).find(path, follow=False)) and found.path == path:
                (remove_tree if found.is_folder else os.unlink)(found.sources[0])

    def _stamp(
        self, name: str, sha: str, built_from: _BuiltFrom, tracked: Files, stack: Sequence[str]
    ) -> list[str] | None:
        """New copies of the sources that differ from what the entry was built from. None if that cannot be enough."""
        workspaces, checkout, saved_at = self._workspaces, self._checkout, self._store.path(name).stat().st_mtime
        for layer in stack:
            if layer.startswith(f"{checkout.folder}/") and not (is_touched(layer) or is_tracked(layer)):
                # A file that an earlier step made before the entry was saved would pass for already built.
                is_new = os.path.basename(layer) not in built_from.layers
                if is_new and (self._work / layer).stat().st_mtime < saved_at:
                    return None
        if (changed := workspaces.mirror(checkout.repo_id).changed_paths(sha, checkout.sha)) is None:
            return None
        paths = {*(f"workspace/{path}" for path in changed), *map(os.fsdecode, built_from.rewritten)}
        found = [top for path in sorted(paths) if (top := tracked.find(path, follow=False))]
        if not found:
            return []
        stamps = self._work / checkout.folder / at_the_bottom(_STAMPS + secrets.token_hex(6))
        workspaces.owner.make_folder(stamps)
        copy_entries((entry for top in found for entry in top.walk()), stamps, workspaces.owner, "new time")
        flush([*stamps.parents[:3], *all_paths(stamps)])
        return [workspaces.relative(stamps)]

    def _has(self, layers: Sequence[str], path: str) -> bool:
        return any(os.path.lexists(self._work / layer / path) for layer in layers)


def _rewritten(tracked: Files, written: Files) -> list[bytes]:
    paths, pending = [], [(tracked.root, written.root)]
    while pending:
        below, above = pending.pop()
        for entry in above.children():
            if entry.path != "workspace/.git" and (twin := below.child(os.path.basename(entry.path))):
                if entry.is_folder and twin.is_folder:
                    pending.append((twin, entry))
                else:
                    paths.append(os.fsencode(entry.path))
    return paths
