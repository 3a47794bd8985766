"""`caches=`: folders carried over from a step's last success, under sources that are newer if they have changed."""

import hashlib
import json
import os
import secrets
from collections.abc import Sequence
from typing import Any

import sqlalchemy as sa

from ci_service.ci.caches.inputs import tracked_layers
from ci_service.ci.caches.store import Access, CacheStore
from ci_service.errors import Invalid
from ci_service.workspaces.checkout import Checkout
from ci_service.workspaces.copying import copy_entries
from ci_service.workspaces.disk import all_paths, flush, in_thread
from ci_service.workspaces.files import Files, inside_ci
from ci_service.workspaces.stacks import arrange, at_the_bottom, is_touched
from ci_service.workspaces.store import Workspaces
from ci_service.workspaces.views import View

_STAMPS = "stamps"


class CarriedFolders:
    def __init__(
        self,
        store: CacheStore,
        workspaces: Workspaces,
        checkout: Checkout,
        step: str,
        folders: Sequence[str],
        tools: str,
    ) -> None:
        self._store, self._workspaces, self._checkout = store, workspaces, checkout
        self._paths = sorted(map(inside_ci, folders))
        if any(path in ("workspace", "home") or f"{path}/".startswith("workspace/.git/") for path in self._paths):
            raise Invalid("`caches` takes folders inside the workspace or the home folder, but neither whole, nor .git")
        self._key = hashlib.sha256(json.dumps(["folders", step, self._paths, tools]).encode()).hexdigest()

    @property
    def in_workspace(self) -> bool:
        return any(path.startswith("workspace/") for path in self._paths)

    async def restore(self, access: Access, stack: Sequence[str]) -> list[str]:
        """Layers that lie below all the stack's, so that what an earlier step wrote wins."""
        entry, checkout = await self._store.take(access, self._key), self._checkout
        if entry is None:
            return []
        layer = f"{checkout.folder}/{at_the_bottom(f'carried{entry.name}')}"
        async with self._workspaces.reading(checkout, tracked_layers(stack)) as tracked:
            stamps = await in_thread(lambda: self._stamp(entry, tracked, stack)) if self.in_workspace else []
        return [] if stamps is None else [await in_thread(lambda: self._store.link(entry.name, layer)), *stamps]

    def _stamp(self, entry: sa.Row[Any], tracked: Files, stack: Sequence[str]) -> list[str] | None:
        """New copies of the sources that differ from the entry's commit. None if the entry cannot be made safe."""
        workspaces, checkout = self._workspaces, self._checkout
        seen = set(json.loads(entry.details))
        for layer in self._sources(stack):
            # A file that an earlier step made before the entry was saved would pass for already built.
            if os.path.basename(layer) not in seen and (workspaces.work / layer).stat().st_mtime < self._saved_at(
                entry
            ):
                return None
        changed = workspaces.mirror(checkout.repo_id).changed_paths(entry.sha, checkout.sha)
        if not changed:
            return changed
        found = (tracked.find(f"workspace/{path}", follow=False) for path in changed)
        stamps = workspaces.work / checkout.folder / at_the_bottom(_STAMPS + secrets.token_hex(6))
        workspaces.owner.make_folder(stamps)
        copy_entries((entry for top in found if top for entry in top.walk()), stamps, workspaces.owner, "new time")
        flush([*stamps.parents[:3], *all_paths(stamps)])
        return [workspaces.relative(stamps)]

    async def save(self, access: Access, view: View, layers: Sequence[str], stack: Sequence[str]) -> None:
        work, name = self._workspaces.work, f"f{os.path.basename(view.layer)}"
        # Not the commit's own files, which are not immutable and must never come back from a cache.
        written = [
            layer for layer in view.below if layer.startswith(f"{self._checkout.folder}/") and _STAMPS not in layer
        ]

        def snapshot() -> bool:
            if view.restored and not any(
                os.path.lexists(work / layer / path) for layer in layers for path in self._paths
            ):
                return False
            files, target = Files([work / layer for layer in arrange([*written, *layers])]), self._store.path(name)
            tops = [top for path in self._paths if (top := files.find(path, follow=False)) and top.path == path]
            if tops and not target.exists():
                draft = target.with_name(f"draft{secrets.token_hex(6)}")
                self._workspaces.owner.make_folder(draft)
                copy_entries((entry for top in tops for entry in top.walk()), draft, self._workspaces.owner, "link")
                flush(all_paths(draft))
                flush([draft.rename(target).parent])
            return bool(tops)

        if not (written or layers):
            return
        if await in_thread(snapshot):
            details = json.dumps([os.path.basename(layer) for layer in self._sources(stack)])
            await self._store.add(
                access.build, name, self._key, self._checkout.sha, sorted(access.given_secrets), details
            )

    def _saved_at(self, entry: sa.Row[Any]) -> float:
        return self._store.path(entry.name).stat().st_mtime

    def _sources(self, stack: Sequence[str]) -> list[str]:
        return [layer for layer in stack if layer.startswith(f"{self._checkout.folder}/") and not is_touched(layer)]
