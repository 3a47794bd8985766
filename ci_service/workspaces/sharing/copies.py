"""The copies of the work folder's layers, cache entries and artifacts that other machines can reach."""

import re
from collections.abc import Iterable
from pathlib import Path

from ci_service.engine.attempt import Attempt

_LINK = re.compile(r"runs/.*/(?:cached|carried)(\w+)\^?")


def source_of(path: str) -> str:
    """The folder that holds a layer's files. A link's name says which cache entry it leads to."""
    return f"cache/{link[1]}" if (link := _LINK.fullmatch(path)) else path


class Copies:
    """With no store, there are none. Paths are relative to the work folder.

    Given an attempt, a method waits for as long as the store is down. Given none, it raises `StoreDown`.
    """

    shared = False

    async def save(self, attempt: Attempt | None, paths: Iterable[str]) -> None:
        """Call it before committing a row that names them."""

    async def fetch(self, attempt: Attempt | None, paths: Iterable[str]) -> None:
        """Brings those that this machine lacks. One that the store lacks too stays missing."""

    async def put(self, attempt: Attempt | None, key: str, folder: Path) -> None:
        """For a folder that has no lasting place on this machine."""

    async def get(self, attempt: Attempt | None, key: str, folder: Path) -> bool:
        """Makes the folder, if the store has the key."""
        return False

    async def check(self) -> None:
        """Raises `StoreDown` unless the store answers."""

    def doubt(self, prefix: str) -> None:
        """Soon deletes the blobs there that the database no longer names."""
