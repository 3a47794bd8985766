"""How a mirror's commits are related. Every method blocks, and a commit that is missing is related to none."""

from functools import cached_property
from pathlib import Path
from subprocess import CalledProcessError
from typing import NamedTuple

import pygit2

from ci_service.workspaces.git.mirror import open_repository
from ci_service.workspaces.git.programs import git

_UNRELATED = 1


class Logged(NamedTuple):
    sha: str
    subject: str
    author: str


def subject_of(message: str) -> str:
    """Its first line, as text that any database takes."""
    return message.strip().partition("\n")[0][:200].strip().replace("\0", "").encode(errors="replace").decode()


class History:
    def __init__(self, mirror: Path) -> None:
        self._mirror = mirror

    def descends(self, sha: str, ancestor: str) -> bool:
        """Strictly."""
        # Unlike pygit2's other walks, this one lets go of the GIL.
        repo = self._with(sha, ancestor)
        return repo is not None and sha != ancestor and repo.ahead_behind(sha, ancestor)[1] == 0

    def merge_base(self, one: str, other: str) -> str | None:
        """By git, since pygit2 would hold the GIL for the whole walk."""
        if self._with(one, other) is None:
            return None
        try:
            return git(self._mirror, "merge-base", one, other).strip()
        except CalledProcessError as error:
            if error.returncode == _UNRELATED:
                return None
            raise

    def between(self, old: str, new: str, limit: int) -> list[Logged] | None:
        """What `new` has and `old` has not, newest first. None if either is missing."""
        if (repo := self._with(old, new)) is None:
            return None
        listed = git(self._mirror, "rev-list", f"--max-count={limit}", f"{old}..{new}", "--").split()
        return [
            Logged(
                str(commit.id),
                subject_of(commit.raw_message.decode(errors="replace")),
                commit.author.raw_name.decode(errors="replace"),
            )
            for commit in (repo[sha].peel(pygit2.Commit) for sha in listed)
        ]

    def _with(self, *shas: str) -> pygit2.Repository | None:
        repo = self._repo
        return repo if repo is not None and all(sha in repo for sha in shas) else None

    @cached_property
    def _repo(self) -> pygit2.Repository | None:
        return open_repository(self._mirror) if self._mirror.exists() else None
