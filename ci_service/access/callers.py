"""Who is asking, with the rights that they have at this moment."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from enum import StrEnum

from ci_service.audit import Actor


class Role(StrEnum):
    """Each can do all that the one before it can."""

    VIEWER = "viewer"
    OPERATOR = "operator"
    ADMIN = "admin"

    def covers(self, other: "Role") -> bool:
        return _RANKS[self] >= _RANKS[other]


_RANKS = {role: rank for rank, role in enumerate(Role)}


@dataclass(frozen=True)
class Caller:
    actor: Actor
    role: Role | None
    """Over the whole service. None for a scoped token and for a person."""
    repos: Mapping[int, Role] = field(default_factory=dict)
    token_id: int | None = None
    session_id: int | None = None

    def role_on(self, repo_id: int | None) -> Role | None:
        """`repo_id` is None for what belongs to no repo."""
        return self.role or (None if repo_id is None else self.repos.get(repo_id))

    def may(self, role: Role, repo_id: int | None = None) -> bool:
        held = self.role_on(repo_id)
        return held is not None and held.covers(role)

    def repo_ids(self, role: Role = Role.VIEWER) -> Collection[int] | None:
        """Where the caller has this role, for filtering a list. None means everywhere."""
        return None if self.may(role) else {id for id, held in self.repos.items() if held.covers(role)}
