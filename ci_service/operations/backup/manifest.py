"""What a backup holds, and under which names."""

import msgspec

from ci_service.operations.backup.commits import Needed

FORMAT = 1

MANIFEST = "manifest.json"
TABLES = "tables/"
FOLDERS = "folders/"
"""Layers, cache entries and artifacts, packed, by their path in the work folder."""
BLOBS = "blobs/"
"""What only a store holds of unfinished runs, by its key: their commits and the images that they built."""
MIRRORS = "mirrors/"
"""A git bundle for each repo's id."""


class Manifest(msgspec.Struct):
    format: int
    revision: str
    taken_at: str
    key_check: bytes | None
    """A sealed value, which only the right key opens."""
    admin_token_digest: str | None
    last_ids: dict[str, int]
    commits: list[Needed]
    links: list[str]
    """The layers that lead to a cache entry."""
