"""Each command's folder: what it mounts, and what it leaves. It lasts across restarts of the service."""

import os
import secrets
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path

import msgspec

from ci_service.threads import in_thread
from ci_service.workspaces.commits.checkout import Checkout
from ci_service.workspaces.disk import boot_id
from ci_service.workspaces.layers import squashing
from ci_service.workspaces.layers.copying import copy_up, mark_deletions
from ci_service.workspaces.layers.sealing import seal
from ci_service.workspaces.store import Workspaces

_VIEW, _COPIED, _SEALING = "view", "copied", "sealing"


class Ending(msgspec.Struct):
    code: int
    limit: str | None
    duration: float
    layers: list[str]


class View(msgspec.Struct, kw_only=True):
    """Paths are relative to the work folder."""

    name: str
    repo_id: int
    mounted: list[str]
    below: list[str]
    """The same files as `mounted`, with no layers folded together."""
    git_objects: str | None
    layer: str
    """Where what it writes will be sealed."""
    boot: str
    started: float
    container: bool = False
    images: dict[str, str] = {}
    """The ids of its services' images by name, and of its own under no name."""
    restored: list[str] = []
    """Layers from `caches=`, which go before its own."""
    cache_key: str | None = None
    saves_folders: bool = False
    masks: list[str] = []
    """The versions of the secrets that were masked in what has been logged."""
    ending: Ending | None = None

    @property
    def folder(self) -> str:
        return f"commands/{self.name}"


class Views:
    def __init__(self, workspaces: Workspaces) -> None:
        self._workspaces, self._work, self._boot = workspaces, workspaces.work, boot_id()
        for name in self.names():
            if (view := self.find(name)) and not view.ending:
                workspaces.bases(view.repo_id).pin_again([self._work / layer for layer in view.below[:2]], name)

    def names(self) -> list[str]:
        return os.listdir(self._work / "commands")

    def path(self, name: str) -> Path:
        return self._work / "commands" / name

    def find(self, name: str) -> View | None:
        """Nothing here is flushed, so none from before a reboot."""
        with suppress(FileNotFoundError):
            for line in reversed((self.path(name) / _VIEW).read_bytes().split(b"\n")):
                with suppress(msgspec.DecodeError):  # A full disk has cut it short.
                    view = msgspec.json.decode(line, type=View)
                    return view if view.boot == self._boot else None
        return None

    def last_active(self, name: str) -> float:
        return max(entry.stat().st_mtime for entry in os.scandir(self.path(name)))

    def is_unsealed(self, name: str) -> bool:
        view = self.find(name)
        return bool(view and not view.ending and not (self.path(name) / _SEALING).exists())

    def save(self, view: View) -> None:
        """Appends a line, which a crash cannot leave half replaced."""
        with open(self.path(view.name) / _VIEW, "ab") as file:
            file.write(b"\n" + msgspec.json.encode(view))

    async def open(self, name: str, checkout: Checkout, stack: Sequence[str], *, copy: bool) -> View:
        """On the commit's files and the stack. Its base stays pinned until `release`."""
        bases, workspaces = self._workspaces.bases(checkout.repo_id), self._workspaces

        def prepare() -> list[Path]:
            return self._make_folder(name, workspaces.own_layers(checkout, stack))

        # After a workspace's first command this is a few system calls, which take less than a hop to a thread.
        is_quick = len(stack) <= squashing.MOST_LAYERS and workspaces.refs_layer(checkout).exists()
        first, *layers = prepare() if is_quick else await in_thread(prepare)
        base = [*await bases.pin(checkout.sha, name), first]
        objects = workspaces.relative(workspaces.mirror(checkout.repo_id).path / "objects")
        return await self._view(name, checkout, base, layers, objects, copy=copy)

    async def open_bare(
        self, name: str, checkout: Checkout, fill: Callable[[Path], None], stack: Sequence[str], *, copy: bool
    ) -> View:
        """On only what `fill` puts in the folder that it is given, and the stack."""
        base = self.path(name) / "inputs"

        def prepare() -> list[Path]:
            layers = self._make_folder(name, self._workspaces.own_layers(checkout, stack)[1:])
            self._workspaces.owner.make_folder(base)
            fill(base)
            return layers

        return await self._view(name, checkout, [base], await in_thread(prepare), None, copy=copy)

    async def seal(self, view: View) -> list[str]:
        """Call it when the command has ended. Returns its layers, which are on disk."""
        folder, owner = self.path(view.name), self._workspaces.owner
        upper, below = folder / "upper", [self._work / path for path in view.below]

        def work() -> list[Path]:
            if (folder / _COPIED).exists():
                mark_deletions(below, upper, owner)
                (folder / _COPIED).unlink()
            return seal(upper, [self._work / path for path in view.mounted], below, self._work / view.layer, owner)

        # The file is there to tell an empty `upper` from one that a seal before a crash has emptied.
        if not (folder / _SEALING).exists() and not os.listdir(upper) and not (folder / _COPIED).exists():
            return []
        (folder / _SEALING).touch()
        return [self._workspaces.relative(path) for path in await in_thread(work)]

    def release(self, repo_id: int, name: str) -> None:
        self._workspaces.bases(repo_id).unpin(name)

    def remove(self, name: str) -> None:
        if view := self.find(name):
            self.release(view.repo_id, name)
        self._workspaces.discard(self.path(name))

    def _make_folder(self, name: str, layers: list[Path]) -> list[Path]:
        for part in ("", "upper", "work", "tmp"):
            self._workspaces.owner.make_folder(f"{self._work}/commands/{name}/{part}")
        return layers

    async def _view(
        self, name: str, checkout: Checkout, base: list[Path], layers: list[Path], objects: str | None, *, copy: bool
    ) -> View:
        owner, relative, fitted = self._workspaces.owner, self._workspaces.relative, layers
        if len(layers) > squashing.MOST_LAYERS:
            fitted = await in_thread(lambda: list(squashing.fit(base, layers, owner)))
        if copy:
            await in_thread(lambda: copy_up([*base, *fitted], self.path(name) / "upper", owner))
            (self.path(name) / _COPIED).touch()
        return View(
            name=name,
            repo_id=checkout.repo_id,
            mounted=[relative(path) for path in (*base, *fitted)],
            below=[relative(path) for path in (*base, *layers)],
            git_objects=objects,
            layer=f"{checkout.folder}/{secrets.token_hex(6)}",
            boot=self._boot,
            started=time.time(),
        )
