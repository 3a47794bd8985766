"""Whether a base's files are still as they were written."""

import subprocess
from collections.abc import Sequence
from pathlib import Path

import pygit2

from ci_service.workspaces.git.mirror import open_repository
from ci_service.workspaces.git.pointers import is_tracked
from ci_service.workspaces.git.programs import git

_AS_A_COMMAND_DOES = ("-c", "core.checkStat=minimal", "-c", "core.trustctime=false")


def is_intact(root: Path, beside: Sequence[Path]) -> bool:
    """By each file's size and time, as its index has them. It blocks."""
    workspace = root / "workspace"
    if not all(path.exists() for path in (root / "home", workspace / ".git/index", *beside)):
        return False
    listing = ("ls-files", "-z", "--full-name", "--modified", "--others", ":/")
    try:
        differing = git(workspace / ".git", f"--work-tree={workspace}", *_AS_A_COMMAND_DOES, *listing).split("\0")[:-1]
        repo = open_repository(workspace)
        # A base leaves LFS files out.
        return all(not (workspace / path).exists() and is_tracked(repo, path) for path in differing)
    except (subprocess.CalledProcessError, pygit2.GitError, OSError):
        return False
