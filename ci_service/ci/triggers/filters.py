"""Why a commit is not built."""

import re

import sqlalchemy as sa

from ci_service.ci.builds import BuildRecord
from ci_service.ci.triggers.declarations import Declarations, selects
from ci_service.ci.triggers.tables import pulls
from ci_service.database import Transaction

_MARKER = re.compile(r"\[(?:skip ci|ci skip|no ci|skip dynwf|dynwf skip)\]|^skip-checks: ?true(?=\s*\Z)", re.I | re.M)
_PULL = sa.select(pulls.c.ref).where(pulls.c.repo_id == sa.bindparam("repo"), pulls.c.branch == sa.bindparam("head"))


def skip_marker(build: BuildRecord, message: str) -> str | None:
    """A tag or a merge group is built whatever its commit says."""
    found = _MARKER.search(message) if build.trigger in ("push", "pull_request") else None
    return f"the commit's message says {found[0]}" if found else None


def filtered_out(tx: Transaction, build: BuildRecord, declared: Declarations) -> str | None:
    name = build.ref.split("/", 2)[2]
    attribute, globs = {"push": ("branches", declared.branches), "tag": ("tags", declared.tags)}.get(
        build.trigger, ("", None)
    )
    if globs is not None:
        return None if selects(globs, name) else f"`{attribute}` does not cover {name}"
    if build.trigger == "push" and build.ref != build.default_ref:
        pull = tx.execute(_PULL, {"repo": build.repo.id, "head": name}).scalar()
        return pull and f"this branch is built as pull request {pull.split('/')[2]}"
    return None


def note_pull(tx: Transaction, repo_id: int, ref: str, branch: str | None, happened_at: float | None) -> None:
    """Records that a pull request is open from this branch, or closed, unless something later is known."""
    this = {"repo_id": repo_id, "ref": ref}
    known = tx.execute(sa.select(pulls).filter_by(**this)).first()
    if (
        known
        and known.happened_at
        and happened_at
        and (known.happened_at, not known.branch) > (happened_at, not branch)
    ):
        return
    tx.execute(pulls.delete().filter_by(**this))
    tx.execute(pulls.insert(), {**this, "branch": branch, "happened_at": happened_at})
