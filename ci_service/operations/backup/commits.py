"""The commits that may be gone from their origin by the time of a restore. All of it blocks."""

import subprocess
from pathlib import Path
from typing import NamedTuple

import pygit2
import sqlalchemy as sa

from ci_service.ci.environments.deployments import deployed
from ci_service.ci.environments.tables import environments
from ci_service.ci.tables import builds
from ci_service.database import Transaction
from ci_service.engine.tables import runs
from ci_service.errors import SetupError
from ci_service.workspaces.disk import all_paths, flush
from ci_service.workspaces.git.mirror import open_repository
from ci_service.workspaces.git.programs import git


class Needed(NamedTuple):
    repo_id: int
    sha: str
    run_id: str | None = None
    default_branch: str = ""


def needed(tx: Transaction) -> list[Needed]:
    """Those of unfinished runs, and those that the older-commit rule compares with."""
    of_runs = sa.select(*builds.c[Needed._fields]).join(runs).where(runs.c.finished_at.is_(None))
    current = [deployed(tx, each.repo_id, each.name) for each in tx.execute(sa.select(environments)).all()]
    return [*map(Needed._make, tx.execute(of_runs)), *(Needed(each.repo_id, each.sha) for each in current if each)]


def mirror_of(work: Path, repo_id: int) -> Path:
    return work / f"repos/{repo_id}/mirror"


def is_in(work: Path, commit: Needed) -> bool:
    mirror = mirror_of(work, commit.repo_id)
    return mirror.exists() and commit.sha in open_repository(mirror)


def pack(mirror: Path, bundle: Path) -> None:
    """With every ref, since a run's commit is pinned by one, and its commands see the branches and tags."""
    _git(mirror, "bundle", "create", "--quiet", str(bundle), "--all")


def unpack(bundle: Path, mirror: Path) -> None:
    pygit2.init_repository(mirror, bare=True)
    heads = (line.split(" ", 1) for line in _git(mirror, "bundle", "unbundle", str(bundle)).split("\n") if line)
    _git(mirror, "update-ref", "--stdin", input="".join(f"create {ref} {sha}\n" for sha, ref in heads if ref != "HEAD"))
    flush([*all_paths(mirror), *mirror.parents[:3]])


def _git(mirror: Path, *arguments: str, input: str = "") -> str:
    try:
        return git(mirror, *arguments, input=input)
    except subprocess.CalledProcessError as error:
        raise SetupError(f"git failed on {mirror}: {error.stderr.decode(errors='replace').strip()}") from None
