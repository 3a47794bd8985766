"""What a route asks of its caller, and the check of it."""

from collections.abc import Mapping
from dataclasses import dataclass
from enum import Enum, auto

import sqlalchemy as sa

from ci_service.access.callers import Caller, Role
from ci_service.ci.repos.tables import repos
from ci_service.ci.tables import builds
from ci_service.database import Transaction
from ci_service.errors import Forbidden, NotFound

_REPO = sa.select(repos.c.id).where(repos.c.folded_name == sa.bindparam("key"))
_REPO_OF_RUN = sa.select(builds.c.repo_id).where(builds.c.run_id == sa.bindparam("key"))


class Subject(Enum):
    OPEN = auto()
    CALLER = auto()
    SERVICE = auto()
    REPO = auto()
    RUN = auto()


@dataclass(frozen=True)
class Rule:
    subject: Subject = Subject.SERVICE
    read: Role = Role.ADMIN
    write: Role = Role.ADMIN
    audited: bool = True
    cookies: bool = True


@dataclass(frozen=True)
class Target:
    """What a request is about: a repo by its name, a run by its id, or neither."""

    subject: Subject
    key: str = ""

    @classmethod
    def in_path(cls, subject: Subject, parts: Mapping[str, str]) -> "Target":
        if subject is Subject.REPO:
            return cls(subject, f"{parts['owner']}/{parts['name']}")
        return cls(subject, parts["id"] if subject is Subject.RUN else "")

    def repo_id(self, tx: Transaction) -> int | None:
        if self.subject is Subject.REPO:
            row = tx.execute_hot(_REPO, {"key": self.key.lower()}).fetchone()
        else:
            row = tx.execute_hot(_REPO_OF_RUN, {"key": self.key}).fetchone() if self.subject is Subject.RUN else None
        return int(row[0]) if row else None


def check(caller: Caller, role: Role, target: Target, repo_id: int | None) -> None:
    """Another repo's things are not told apart from none."""
    if target.subject is Subject.CALLER or caller.may(role, repo_id):
        return
    if held := caller.role_on(repo_id):
        raise Forbidden(f"this needs the role {role}, and {caller.actor.name} has the role {held}")
    if target.subject is Subject.SERVICE:
        raise Forbidden(f"this needs the role {role} over the whole service, and {caller.actor.name} has only repos")
    raise NotFound(f"there is no {target.subject.name.lower()} {target.key!r} among those that you may see")
