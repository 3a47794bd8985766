"""How a mirror's commits are related. Every method blocks, and a commit that is missing is related to none."""

from functools import cached_property
from pathlib import Path

import pygit2

from ci_service.workspaces.mirror import open_repository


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

    @cached_property
    def _repo(self) -> pygit2.Repository | None:
        return open_repository(self._mirror) if self._mirror.exists() else None
