"""Reads a stack of sealed layers as the overlay would show it. A link can never lead out of them."""

import os
import posixpath
import stat
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from wcmatch import glob
from wcmatch._wcparse import PatternLimitException

from ci_service.errors import Invalid
from ci_service.workspaces.layers.overlay import look_up

_FLAGS = glob.GLOBSTAR | glob.DOTGLOB | glob.BRACE | glob.CASE
_MOST_LINKS = 40


def inside_ci(path: str) -> str:
    """A path as a pipeline writes it (`dist`, `~/.cache`, `/ci/home`), from the root of the layers."""
    whole = posixpath.normpath(
        posixpath.join("/ci/workspace", f"/ci/home{path[1:]}" if path[:2] in ("~", "~/") else path)
    )
    if "\0" in path or not f"{whole}/".startswith(("/ci/workspace/", "/ci/home/")):
        raise Invalid(f"{path!r:.200} is outside the workspace and the home folder")
    return whole.removeprefix("/ci/")


def as_written(path: str) -> str:
    """The reverse of `inside_ci`."""
    top, _, rest = os.fsencode(path).decode(errors="replace").partition("/")
    return {"workspace": rest or ".", "home": f"~/{rest}"}.get(top, f"/ci/{top}/{rest}".rstrip("/"))


@dataclass(frozen=True)
class Entry:
    path: str
    """From the root of the layers: `workspace/dist/app`."""
    status: os.stat_result
    sources: list[str]
    """Where it is on disk: one file or link, or the folders that merge into it, topmost first."""

    @property
    def is_folder(self) -> bool:
        return stat.S_ISDIR(self.status.st_mode)

    @property
    def is_file(self) -> bool:
        return stat.S_ISREG(self.status.st_mode)

    @property
    def link(self) -> str | None:
        return os.readlink(self.sources[0]) if stat.S_ISLNK(self.status.st_mode) else None

    def child(self, name: str) -> "Entry | None":
        return self._child_in(self.sources if self.is_folder else [], name)

    def children(self, wanted: Callable[[str], bool] | None = None) -> list["Entry"]:
        """Files whose paths are not `wanted` may be left out, which saves looking them up."""
        holders, names = dict[str, list[str]](), set[str]()
        for folder in self.sources if self.is_folder else ():
            for found in os.scandir(folder):
                holders.setdefault(found.name, []).append(folder)
                if wanted is None or found.is_dir(follow_symlinks=False) or wanted(f"{self.path}/{found.name}"):
                    names.add(found.name)
        return [child for name in sorted(names) if (child := self._child_in(holders[name], name))]

    def _child_in(self, folders: Sequence[str], name: str) -> "Entry | None":
        found = look_up(folders, name)
        return Entry(posixpath.join(self.path, name), found[0][1], [path for path, _ in found]) if found else None

    def walk(self) -> Iterator["Entry"]:
        """Itself and all below it, a folder before what it holds."""
        pending = [self]
        while pending:
            yield (entry := pending.pop())
            pending += reversed(entry.children())


class Files:
    """Every method blocks."""

    def __init__(self, layers: Sequence[Path]) -> None:
        self.root = Entry("", os.stat(layers[-1]), [str(layer) for layer in reversed(layers)])

    def find(self, path: str, *, follow: bool = True) -> Entry | None:
        """Takes a path from `inside_ci`. Links are followed as far as they stay in /ci; the last only if `follow`."""
        trail, names, links = [self.root], path.split("/")[::-1], 0
        while names:
            if (name := names.pop()) in ("", "."):
                continue
            if name == "..":
                if len(trail) == 1:
                    return None
                trail.pop()
            elif (entry := trail[-1].child(name)) is None:
                return None
            elif (target := entry.link) is None or not (names or follow):
                trail.append(entry)
            elif (links := links + 1) > _MOST_LINKS or (target.startswith("/") and not target.startswith("/ci/")):
                return None
            else:
                trail = [self.root] if target.startswith("/") else trail
                names += target.removeprefix("/ci/").split("/")[::-1]
        return trail[-1]

    def glob(self, pattern: str) -> Iterator[Entry]:
        """What matches, with all that a matching folder holds. It follows no link, and skips `.git`."""
        whole = inside_ci(pattern)
        try:
            matches, parts = glob.compile(whole, flags=_FLAGS).match, whole.split("/")
        except PatternLimitException:
            raise Invalid(f"the braces in {pattern!r:.80} make too many globs") from None
        fixed = next((at for at, part in enumerate(parts) if glob.is_magic(part, flags=_FLAGS)), len(parts))
        # A name such as `[id].js` is itself before it is a pattern.
        if exact := self.find(whole, follow=False):
            pending = [(exact, True)]
        else:
            pending = [(top, False)] if (top := self.find("/".join(parts[:fixed]), follow=False)) else []
        while pending:
            entry, chosen = pending.pop()
            if chosen := chosen or matches(entry.path):
                yield entry
            if chosen or "**" in whole or "{" in whole or entry.path.count("/") < len(parts) - 1:
                children = entry.children(None if chosen else matches)
                pending += [(child, chosen) for child in reversed(children) if not child.path.endswith("/.git")]
