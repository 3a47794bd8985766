"""Finds what a commit names but does not hold: its submodules and its LFS objects."""

import subprocess
from dataclasses import dataclass, field
from pathlib import Path

import pygit2
from pygit2.enums import FileMode

from ci_service.errors import Invalid
from ci_service.workspaces.git.pointers import LARGEST_POINTER, Pointer, is_tracked, looks_like_pointer, read_pointer
from ci_service.workspaces.git.programs import git

_TREES_REMEMBERED = 50_000


@dataclass(frozen=True)
class Submodule:
    name: str
    path: str
    url: str
    sha: str


@dataclass(frozen=True)
class LargeFile:
    path: str
    pointer: Pointer
    executable: bool


@dataclass
class Links:
    submodules: list[Submodule] = field(default_factory=list)
    large_files: list[LargeFile] = field(default_factory=list)
    lfs_url: str | None = None


class PlainTrees:
    """Trees with no submodule and no LFS attribute below them. A new commit costs only the folders that it changed."""

    def __init__(self) -> None:
        self._known: set[pygit2.Oid] = set()

    def includes(self, top: pygit2.Tree) -> bool:
        """It blocks."""
        seen, pending = set(), [top]
        while pending:
            tree = pending.pop()
            if tree.id in self._known or tree.id in seen:
                continue
            seen.add(tree.id)
            for entry in tree:
                if isinstance(entry, pygit2.Tree):
                    pending.append(entry)
                elif isinstance(entry, pygit2.Commit) or _mentions_lfs(entry):
                    return False
        if len(self._known) > _TREES_REMEMBERED:
            self._known = set()
        self._known |= seen
        return True


def _mentions_lfs(entry: pygit2.Object) -> bool:
    return entry.raw_name == b".gitattributes" and isinstance(entry, pygit2.Blob) and b"filter=lfs" in entry.data


def find_links(repo: pygit2.Repository, sha: str, paths: list[str], *, submodules: bool) -> Links:
    """Among these paths of the commit. It blocks, and fills the index that `repo` has in memory."""
    tree, links = repo[sha].peel(pygit2.Tree), Links()
    if uses_lfs := any(_mentions_lfs(tree[path]) for path in paths if path.endswith(".gitattributes")):
        repo.index.read_tree(tree)
    gitlinks = {}
    for path in paths:
        entry = tree[path]
        if entry.filemode == FileMode.COMMIT:
            gitlinks[path] = str(entry.id)
        elif uses_lfs and entry.filemode != FileMode.LINK and repo.odb.read_header(entry.id)[1] < LARGEST_POINTER:
            data = entry.read_raw()
            if looks_like_pointer(data) and is_tracked(repo, path):
                if (pointer := read_pointer(data)) is None:
                    raise Invalid(f"the LFS pointer {path!r} is malformed, or needs an LFS extension")
                links.large_files.append(LargeFile(path, pointer, entry.filemode == FileMode.BLOB_EXECUTABLE))
    if links.large_files:
        config = _config(repo, tree, ".lfsconfig")
        links.lfs_url = config.get("lfs.url") or config.get("remote.origin.lfsurl")
    if gitlinks and submodules:
        links.submodules = _submodules(gitlinks, _config(repo, tree, ".gitmodules"))
    return links


def _submodules(gitlinks: dict[str, str], config: dict[str, str]) -> list[Submodule]:
    sections = {
        path.rstrip("/"): key.removesuffix(".path")
        for key, path in config.items()
        if key.startswith("submodule.") and key.endswith(".path")
    }
    found = []
    for path, sha in sorted(gitlinks.items()):
        section = sections.get(path)
        if section is None or not config.get(f"{section}.url"):
            raise Invalid(f"submodule {path!r} has no URL in .gitmodules; add one, or fork with submodules=False")
        if config.get(f"{section}.update") != "none":
            found.append(Submodule(section.removeprefix("submodule."), path, config[f"{section}.url"], sha))
    return found


def _config(repo: pygit2.Repository, tree: pygit2.Tree, name: str) -> dict[str, str]:
    """Read by git, since libgit2 would follow an `include` to a file on this machine."""
    if name not in tree:
        return {}
    try:
        listing = git(Path(repo.path), "config", "--no-includes", "--null", "--list", f"--blob={tree[name].id}")
    except subprocess.CalledProcessError:
        raise Invalid(f"{name} is not a valid git configuration file") from None
    return {key: value for key, _, value in (item.partition("\n") for item in listing.split("\0"))}
