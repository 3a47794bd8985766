"""How a mirror's commits are related. Every method blocks, and a commit that is missing is related to none."""

from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import pygit2

from ci_service.workspaces.git.mirror import open_repository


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
        return sha != ancestor and self.merge_base(sha, ancestor) == ancestor

    def merge_base(self, one: str, other: str) -> str | None:
        if self._repo is None or one not in self._repo or other not in self._repo:
            return None
        base = self._repo.merge_base(one, other)
        return str(base) if base else None

    def between(self, old: str, new: str, limit: int) -> list[Logged] | None:
        """What `new` has and `old` has not, newest first. None if either is missing."""
        if self._repo is None or old not in self._repo or new not in self._repo:
            return None
        walker = self._repo.walk(new)
        walker.hide(old)
        return [
            Logged(
                str(commit.id),
                subject_of(commit.raw_message.decode(errors="replace")),
                commit.author.raw_name.decode(errors="replace"),
            )
            for commit in islice(walker, limit)
        ]

    @cached_property
    def _repo(self) -> pygit2.Repository | None:
        return open_repository(self._mirror) if self._mirror.exists() else None
