"""Turns a token or a cookie into a caller. The API and the pages both ask here."""

import hmac
from collections.abc import Collection
from dataclasses import dataclass, field, replace

import sqlalchemy as sa

from ci_service.access.callers import Caller, Role
from ci_service.access.people import ADMIN, token_actor
from ci_service.access.rules import Subject, Target, check
from ci_service.access.sessions import Sessions
from ci_service.access.sign_in import SignIn
from ci_service.access.tokens import Tokens, digest_of
from ci_service.access.trail import Trail
from ci_service.ci.repos.store import find_repo
from ci_service.ci.repos.tables import repos
from ci_service.ci.secrets.vault import Vault
from ci_service.clock import Clock
from ci_service.database import Database, Transaction
from ci_service.errors import Unauthorized
from ci_service.forges.forges import Forges
from ci_service.forges.github_people import GitHubPeople

_THE_ADMIN = Caller(token_actor(ADMIN), Role.ADMIN)


@dataclass(frozen=True)
class Proof:
    token: str | None = field(default=None, repr=False)
    cookie: str | None = field(default=None, repr=False)


class _Stale(Exception):
    def __init__(self, session_id: int) -> None:
        self.session_id = session_id


class AccessControl:
    def __init__(self, database: Database, vault: Vault, clock: Clock, forges: Forges, admin_digest: str) -> None:
        self._database, self._admin_digest = database, admin_digest
        self.tokens, self.trail = Tokens(database, clock), Trail(database, clock)
        self.sessions = Sessions(database, vault, clock, admin_digest)
        self.sign_in = SignIn(database, clock, GitHubPeople(forges.github), self.sessions, self.trail)

    async def identify(self, proof: Proof, target: Target) -> tuple[Caller, int | None]:
        """With the target's repo, if the caller is scoped. Nothing is remembered, so a revocation holds at once."""

        def read(tx: Transaction) -> tuple[Caller, int | None] | None:
            caller = self.tokens.holder(tx, proof.token) if proof.token else self._in_session(tx, proof.cookie or "")
            return (caller, None if caller.role else target.repo_id(tx)) if caller else None

        if proof.token and hmac.compare_digest(digest_of(proof.token), self._admin_digest):
            return _THE_ADMIN, None
        try:
            found = await self._database.read(read) if proof.token or proof.cookie else None
        except _Stale as stale:
            await self.sign_in.refresh(stale.session_id, proof.cookie or "")
            return await self.identify(proof, target)
        if found is None:
            advice = (
                "the session has ended; sign in again" if proof.cookie else "send a valid `Authorization: Bearer TOKEN`"
            )
            raise Unauthorized(advice)
        return found

    async def require(self, proof: Proof, role: Role, target: Target) -> None:
        caller, repo_id = await self.identify(proof, target)
        check(caller, role, target, repo_id)

    async def narrow(self, caller: Caller, role: Role, repo: str | None) -> Collection[int] | None:
        """The repos that a list may show, or the one that it was asked for. None means all."""
        if not repo:
            return caller.repo_ids(role)
        target = Target(Subject.REPO, repo)

        def read(tx: Transaction) -> int:
            repo_id = target.repo_id(tx)
            check(caller, role, target, repo_id)
            return repo_id or find_repo(tx, repo).id

        return [await self._database.read(read)]

    async def roles_by_name(self, caller: Caller) -> dict[str, Role] | None:
        if caller.role:
            return None
        query = sa.select(repos.c.id, repos.c.name).where(repos.c.id.in_(list(caller.repos)))
        return {
            row.name: caller.repos[row.id] for row in await self._database.rows(query.order_by(repos.c.folded_name))
        }

    def _in_session(self, tx: Transaction, cookie: str) -> Caller | None:
        if (session := self.sessions.find(tx, cookie)) is None:
            return None
        if session.person_id is not None:
            if not self.sign_in.is_fresh(session):
                raise _Stale(session.id)
            return self.sign_in.caller(tx, session)
        caller = _THE_ADMIN if session.admin_mark else self.tokens.holder_by_id(tx, session.token_id)
        return caller and replace(caller, session_id=session.id)
