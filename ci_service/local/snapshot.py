"""Turns a working tree into a commit, in a repo of our own that borrows the checkout's objects."""

import getpass
import os
import re
import shutil
import tempfile
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from ci_service.errors import Invalid
from ci_service.local.checkout import LocalCheckout, git

_HEADS, _REMOTES, _TAGS = "refs/heads/", "refs/remotes/origin/", "refs/tags/"
_AUTHOR = {f"GIT_{who}_{what}": "dynwf" for who in ("AUTHOR", "COMMITTER") for what in ("NAME", "EMAIL")}
_REPO_NAME = re.compile(r"([\w.-]{1,100})/([\w.-]{1,100}?)(?:\.git)?/?$", re.ASCII)


@dataclass(frozen=True)
class Snapshot:
    origin: Path
    sha: str
    ref: str
    branch: str
    default_branch: str
    base_sha: str
    """The default branch's commit."""
    repo_name: str
    actor: str


def take_snapshot(checkout: LocalCheckout, event: str, branch: str | None, tag: str | None, env_file: Path) -> Snapshot:
    """Of all that `git add --all` would take, but for what is uncommitted in `env_file` and `.env`."""
    root, origin = checkout.root, checkout.home / "origin.git"
    if not origin.exists():
        git(origin.parent, "init", "--quiet", "--bare", "--template=", origin.name)
    listing = git(root, "for-each-ref", "--format=%(refname) %(objectname) %(symref)", _HEADS, _REMOTES, _TAGS)
    refs = {name: (sha, target) for name, sha, target in (line.split(" ") for line in listing.split("\n") if line)}
    branch = branch or git(root, "symbolic-ref", "--quiet", "--short", "HEAD", may_fail=True) or "detached"
    default = refs.get(f"{_REMOTES}HEAD", ("", ""))[1].removeprefix(_REMOTES) or next(
        (name for name in ("main", "master") if _HEADS + name in refs), branch
    )
    if event == "tag":
        tag = tag or git(root, "describe", "--tags", "--exact-match", may_fail=True) or "v0.0.0"
    ref = "refs/pull/1/head" if event == "pull_request" else _TAGS + tag if tag else _HEADS + branch
    if not git(root, "check-ref-format", "--normalize", ref, may_fail=True) == ref:
        raise Invalid(f"git does not allow the name {ref!r}")

    writer = _TreeWriter(origin, {env_file, root / ".env"})
    tree = writer.write(root)
    head, _, head_tree = git(root, "rev-parse", "HEAD", "HEAD^{tree}", may_fail=True).partition("\n")
    config = git(root, "config", "--get-regexp", r"^remote\.origin\.(url|promisor)$", may_fail=True).split("\n")
    # Without its whole history, a commit cannot be fetched.
    is_whole = head and not writer.is_shallow and "remote.origin.promisor true" not in config
    sha = head if is_whole and tree == head_tree else _commit(origin, tree, head if is_whole else None)

    base = (refs.get(_REMOTES + default) or refs.get(_HEADS + default) or (sha,))[0] if is_whole else sha
    shown = {name: at for name, (at, _) in refs.items() if is_whole and name.startswith(_TAGS)}
    shown |= {_HEADS + default: base, ref: sha}
    (origin / "packed-refs").write_bytes(os.fsencode("".join(f"{at} {name}\n" for name, at in sorted(shown.items()))))
    (origin / "HEAD").write_bytes(os.fsencode(f"ref: {_HEADS}{default}\n"))
    url = next((line.partition(" ")[2] for line in config if line.startswith("remote.origin.url ")), "")
    name = "/".join(found.groups()) if (found := _REPO_NAME.search(url)) else "local/project"
    return Snapshot(origin, sha, ref, branch, default, base, name, _user())


class _TreeWriter:
    def __init__(self, origin: Path, env_files: set[Path]) -> None:
        self._origin, self._env_files = origin, env_files
        self._borrowed: list[str] = []
        self.is_shallow = False

    def write(self, root: Path) -> str:
        """Submodules that are checked out become plain folders, with their own uncommitted changes."""
        places = [word for name in ("index", "objects", "lfs") for word in ("--git-path", name)]
        found = git(root, "rev-parse", "--is-shallow-repository", "--path-format=absolute", *places)
        shallow, index, objects, lfs = found.split("\n")
        if not self._borrowed:
            self.is_shallow = shallow == "true"
            (self._origin / "lfs").unlink(missing_ok=True)
            (self._origin / "lfs").symlink_to(lfs)
        self._borrowed.append(objects)
        (self._origin / "objects/info/alternates").write_bytes(os.fsencode("\n".join(self._borrowed) + "\n"))
        with tempfile.TemporaryDirectory(dir=self._origin) as scratch:
            env = {"GIT_INDEX_FILE": f"{scratch}/index", "GIT_OBJECT_DIRECTORY": f"{self._origin}/objects"}
            with suppress(FileNotFoundError):  # With its time, by which git tells which entries it can trust.
                shutil.copy2(index, env["GIT_INDEX_FILE"])
            self._take_changes(root, env)
            for path in self._submodules(root, env):
                tree = self.write(root / path)
                git(root, "update-index", "--force-remove", "--", path, env=env)
                git(root, "read-tree", "-i", f"--prefix={path}/", tree, env=env)
            return git(root, "write-tree", env=env)

    def _take_changes(self, root: Path, env: dict[str, str]) -> None:
        def update(*options: str, paths: Iterable[str]) -> None:
            if listing := "".join(f"{path}\0" for path in paths):
                git(root, "update-index", *options, "-z", "--stdin", env=env, input=listing)

        secret = [str(path.relative_to(root)) for path in self._env_files if path.is_relative_to(root)]
        listed = git(root, "ls-files", "-z", "--modified", "--others", "--exclude-standard", env=env).split("\0")
        changed = [path for path in listed if path and path not in secret]
        gone = {path for path in changed if _is_gone(root / path)}
        update("--force-remove", paths=gone)
        update("--add", "--remove", "--replace", paths=(path for path in changed if path not in gone))
        for path in secret:  # What is staged there is as secret as what is not.
            if (root / path).is_file():
                update("--force-remove", paths=[path])
                if entry := git(root, "--literal-pathspecs", "ls-tree", "-z", "HEAD", "--", path, may_fail=True):
                    git(root, "update-index", "-z", "--index-info", env=env, input=entry)

    def _submodules(self, root: Path, env: dict[str, str]) -> list[str]:
        entries = git(root, "ls-files", "-z", "--stage", env=env).split("\0") if (root / ".gitmodules").exists() else []
        paths = (entry.partition("\t")[2] for entry in entries if entry.startswith("160000 "))
        return [path for path in paths if (root / path / ".git").exists()]


def _is_gone(path: Path) -> bool:
    """Also if a folder has taken its place, or a link that of a folder above it. `update-index` refuses both."""
    if not os.path.lexists(path) or os.path.realpath(path.parent) != str(path.parent):
        return True
    return path.is_dir() and not path.is_symlink() and not (path / ".git").exists()


def _commit(origin: Path, tree: str, parent: str | None) -> str:
    """The same one again while nothing changes."""
    record, recipe = origin / "last-snapshot", f"{tree} {parent} "
    with suppress(FileNotFoundError):
        if (last := record.read_text()).startswith(recipe):
            return last.removeprefix(recipe)
    arguments = ["--no-gpg-sign", "-m", "Uncommitted changes", *(["-p", parent] if parent else []), tree]
    sha = git(origin, "commit-tree", *arguments, env={**_AUTHOR, "GIT_DIR": "."})
    record.write_text(recipe + sha)
    return sha


def _user() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError):  # A container's user may have no name.
        return "local"
