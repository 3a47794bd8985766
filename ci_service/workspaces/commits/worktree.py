"""Writes a commit's files into a folder, by the difference from the commit before."""

import math
import os
import stat
import time
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath

import pygit2
from pygit2.enums import CheckoutStrategy
from pygit2.ffi import C

from ci_service.errors import Invalid, TooLarge
from ci_service.workspaces.disk import Owner, remove_tree
from ci_service.workspaces.git.mirror import open_repository
from ci_service.workspaces.git.pointers import OBJECT_TIME, Pointer, is_tracked, read_pointer
from ci_service.workspaces.layers.overlay import status_of

_FILE_LIMIT = 1_000_000
_KEPT_OPEN, _MOVES_WHILE_OPEN = 8, 50
_PATHS_AT_ONCE = 500  # libgit2 compares each file with each path that it is given.
_OLDEST_ZIP_TIME = 315_619_200
_POINTER_SIZES = range(110, 150)
_ATTRIBUTES = ".gitattributes"
_STRATEGY = (
    CheckoutStrategy.FORCE
    | CheckoutStrategy.DISABLE_PATHSPEC_MATCH
    | CheckoutStrategy.DONT_WRITE_INDEX
    | CheckoutStrategy.NO_REFRESH
)


@dataclass
class _RawPath:
    """pygit2 takes a name that is not UTF-8 only in this form."""

    path: str

    def __fspath__(self) -> bytes:
        return os.fsencode(self.path)


@dataclass
class Difference:
    written: list[str] = field(default_factory=list)
    replaced: list[str] = field(default_factory=list)
    """Files and whole folders that something else takes the place of."""
    deleted: list[str] = field(default_factory=list)
    new_folders: list[str] = field(default_factory=list)


def _compare(old_top: pygit2.Tree | None, new_top: pygit2.Tree, *, everything: bool) -> Difference:
    found, pending = Difference(), [("", old_top, new_top)]
    while pending:
        prefix, old_tree, new_tree = pending.pop()
        olds, news = _entries(old_tree), _entries(new_tree)
        found.deleted += [prefix + name for name in olds.keys() - news.keys()]
        for name, new in news.items():
            old, path = olds.get(name), prefix + name
            if old is not None and not everything and (old.id, old.filemode) == (new.id, new.filemode):
                continue
            if isinstance(old, pygit2.Tree) and isinstance(new, pygit2.Tree):
                pending.append((f"{path}/", old, new))
                continue
            if old is not None:
                found.replaced.append(path)
            if isinstance(new, pygit2.Tree):
                found.new_folders.append(path)
                pending.append((f"{path}/", None, new))
            else:
                found.written.append(path)
        if len(found.written) + len(found.new_folders) > _FILE_LIMIT:
            raise TooLarge(f"the commit has over {_FILE_LIMIT} files")
    return found


def file_paths(tree: pygit2.Tree) -> list[str]:
    """With links and submodules."""
    return _compare(None, tree, everything=True).written


def _entries(tree: pygit2.Tree | None) -> dict[str, pygit2.Object]:
    """Refuses the names with which a crafted commit could write outside its folder."""
    entries: dict[str, pygit2.Object] = {}
    for entry in tree or ():
        name = os.fsdecode(entry.raw_name or b"")
        if name in entries or "/" in name or name.lower() in ("", ".", "..", ".git"):
            raise Invalid(f"the commit holds a path that git does not allow: {name!r}")
        entries[name] = entry
    return entries


def _time_of(commit: pygit2.Commit) -> int:
    """No file is newer than its commit, or `make` would rebuild after a base has moved away and back."""
    return max(min(commit.commit_time, int(time.time())), _OLDEST_ZIP_TIME)


def _pointer_at(repo: pygit2.Repository, tree: pygit2.Tree, path: str) -> Pointer | None:
    entry = tree[path]
    pointer = read_pointer(entry.read_raw()) if stat.S_ISREG(entry.filemode) else None
    return pointer if pointer and is_tracked(repo, path) else None


class RecentRepos:
    """The last few worktrees stay open, since reading a large index takes longer than the rest of a move."""

    def __init__(self) -> None:
        self._repos: dict[Path, pygit2.Repository] = {}
        self._moves: dict[Path, int] = {}

    def take(self, root: Path) -> pygit2.Repository | None:
        if (repo := self._repos.pop(root, None)) is not None:
            repo.set_odb(pygit2.Odb(f"{repo.path}objects"))
        return repo

    def clear(self) -> None:
        self._repos.clear()
        self._moves.clear()

    def keep(self, root: Path, repo: pygit2.Repository) -> None:
        repo.set_odb(pygit2.Odb())  # libgit2 never closes a pack that it has read, even once it has been deleted.
        self._repos[root] = repo
        self._moves[root] = moves = self._moves.get(root, 0) + 1
        if moves >= _MOVES_WHILE_OPEN:  # libgit2 remembers every commit and tree that it has read.
            self.forget(root)
        for oldest in list(self._repos)[:-_KEPT_OPEN]:
            self.forget(oldest)

    def forget(self, root: Path) -> None:
        self._repos.pop(root, None)
        self._moves.pop(root, None)


@dataclass
class _Times:
    """Which files may be newer than a commit, so that going back to it need not look at all of them."""

    of_the_rest: float = math.inf
    written: dict[str, int] = field(default_factory=dict)

    def record(self, paths: list[str], modified: int) -> None:
        if modified <= self.of_the_rest:
            self.of_the_rest, self.written = modified, {}
        else:
            self.written |= dict.fromkeys(paths, modified)


@dataclass(frozen=True)
class Worktree:
    """`root` becomes /ci. Its `workspace` is a repo of its own that borrows the mirror's objects."""

    root: Path
    mirror: Path
    owner: Owner
    recent: RecentRepos
    _times: _Times = field(default_factory=_Times, init=False)

    def difference(self, old: str, new: str) -> Difference:
        """What must be written to turn this worktree, which is at `old`, into `new`."""
        repo = open_repository(self.mirror)
        before, after = repo[old].peel(pygit2.Commit), repo[new].peel(pygit2.Commit)
        found = _compare(before.tree, after.tree, everything=False)
        # Attributes decide how any file is written, its line endings for one.
        if any(path.endswith(_ATTRIBUTES) for path in found.written + found.deleted):
            return _compare(before.tree, after.tree, everything=True)
        if after.commit_time < before.commit_time:
            written, latest = set(found.written), _time_of(after)
            if latest < self._times.of_the_rest:
                files = file_paths(after.tree)
            else:
                later = (path for path, modified in self._times.written.items() if modified > latest)
                files = [path for path in later if path in after.tree and not isinstance(after.tree[path], pygit2.Tree)]
            newer = [
                path
                for path in files
                if path not in written
                and (status := status_of(f"{self.root}/workspace/{path}"))
                and status.st_mtime > latest
            ]
            found.written += newer
            found.replaced += newer
        return found

    def create(self, sha: str) -> None:
        self._initialise()
        self.owner.make_folder(self.root / "home")
        tree = open_repository(self.mirror)[sha].peel(pygit2.Tree)
        self._write(sha, _compare(None, tree, everything=True), whole=True)

    def move(self, sha: str, change: Difference) -> None:
        for path in change.replaced + change.deleted:
            target = self.root / "workspace" / path
            if target.is_dir() and not target.is_symlink():
                remove_tree(target)
            else:
                target.unlink(missing_ok=True)
        self._write(sha, change)

    def create_above(self, base: "Worktree", sha: str, change: Difference) -> None:
        """As an overlay layer that turns `base` into this commit."""
        self._initialise()
        workspace = self.root / "workspace"
        (workspace / ".git/index").write_bytes((base.root / "workspace/.git/index").read_bytes())
        paths = change.written + change.replaced + change.deleted + change.new_folders
        for folder in sorted({parent for path in paths for parent in PurePosixPath(path).parents[:-1]}):
            self.owner.make_folder(workspace / folder)
        left_out = set(self._write(sha, change))
        for path in (*change.deleted, *left_out.intersection(change.replaced)):
            os.mknod(workspace / path, stat.S_IFCHR, 0)
            self.owner.give(workspace / path)
        for path in set(change.replaced).intersection(change.written) - left_out:
            if stat.S_ISDIR(os.lstat(workspace / path).st_mode):  # A folder that became a submodule.
                os.setxattr(workspace / path, "user.overlay.opaque", b"y")

    def _initialise(self) -> None:
        self.recent.forget(self.root)
        self._times.of_the_rest = math.inf
        remove_tree(self.root)
        git = self.root / "workspace/.git"
        for folder in ("objects/info", "objects/pack", "refs/heads", "refs/tags", "info", "hooks"):
            (git / folder).mkdir(parents=True)
        (git / "objects/info/alternates").write_bytes(bytes(self.mirror / "objects") + b"\n")
        (git / "config").write_text("[core]\n\trepositoryformatversion = 0\n")
        (git / "HEAD").write_text("ref: refs/heads/main\n")
        self.owner.give_tree(self.root)

    def _write(self, sha: str, change: Difference, *, whole: bool = False) -> list[str]:
        """Returns the LFS files, which it leaves out."""
        workspace = self.root / "workspace"
        (workspace / ".git/HEAD").write_text(f"{sha}\n")
        repo = self.recent.take(self.root) or open_repository(workspace)
        commit, index = repo[sha].peel(pygit2.Commit), repo.index
        for path in change.replaced + change.deleted:
            if path in index:
                index.remove(path)
            else:
                index.remove_directory(path)
        attributes = [path for path in change.written if path.endswith(_ATTRIBUTES)]
        for paths in (attributes, [] if whole else change.written):
            for start in range(0, len(paths), _PATHS_AT_ONCE):
                names = list(map(_RawPath, paths[start : start + _PATHS_AT_ONCE]))
                repo.checkout_tree(commit, strategy=_STRATEGY, paths=names)
        if whole:
            repo.checkout_tree(commit, strategy=_STRATEGY)
        modified, left_out = _time_of(commit), []
        for path in change.new_folders:
            (workspace / path).mkdir(exist_ok=True)
            self.owner.give(workspace / path)
        for path in change.written:
            os.utime(f"{workspace}/{path}", (modified, modified), follow_symlinks=False)
            self.owner.give(f"{workspace}/{path}")
            # pygit2 has no setter for this, and adding the file again would hash it again.
            if entry := C.git_index_get_bypath(index._index, os.fsencode(path), 0):
                entry.mtime.seconds, entry.mtime.nanoseconds = modified, 0
                # The checkout step's layer brings the object, which git must take for unchanged. Without that layer,
                # the file is missing rather than a pointer.
                if entry.file_size in _POINTER_SIZES and (pointer := _pointer_at(repo, commit.tree, path)):
                    entry.mtime.seconds, entry.file_size = OBJECT_TIME, pointer.size % 2**32
                    os.unlink(f"{workspace}/{path}")
                    left_out.append(path)
        self._times.record(change.written, modified)
        index.write()
        self.owner.give(workspace / ".git/index")
        self.recent.keep(self.root, repo)
        return left_out
