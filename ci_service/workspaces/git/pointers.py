"""The small files that stand in a commit for those kept in Git LFS."""

import os
import re
from dataclasses import dataclass

import pygit2
from pygit2.enums import AttrCheck

LARGEST_POINTER = 1024
# Runs share one inode for each object, and a base's index names its time before it is fetched. So the time is fixed.
OBJECT_TIME = 946_684_800

_START = re.compile(
    rb"\s*version https?://(git-lfs\.github\.com/spec/v1|hawser\.github\.com/spec/v1|git-media\.io/v/2)\s"
)
_REST = re.compile(rb"\s*oid sha256:([0-9a-f]{64})\r?\nsize (\d{1,18})\s*")


@dataclass(frozen=True)
class Pointer:
    oid: str
    size: int


def looks_like_pointer(data: bytes) -> bool:
    return _START.match(data) is not None


def read_pointer(data: bytes) -> Pointer | None:
    start = _START.match(data)
    rest = start and _REST.fullmatch(data, start.end())
    return Pointer(rest[1].decode(), int(rest[2])) if rest else None


def is_tracked(repo: pygit2.Repository, path: str) -> bool:
    """Whether the `.gitattributes` files in the repo's index give this path to LFS."""
    return repo.get_attr(os.fsencode(path), "filter", AttrCheck.INDEX_ONLY | AttrCheck.NO_SYSTEM) == "lfs"
