"""People: they sign in with GitHub, and their roles follow their permissions there."""

import asyncio
import hmac
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from weakref import WeakValueDictionary

import sqlalchemy as sa

from ci_service.access.callers import Caller, Role
from ci_service.access.people import actor_of
from ci_service.access.rules import Subject, Target
from ci_service.access.sessions import Person, Sessions
from ci_service.access.tokens import digest_of
from ci_service.access.trail import ANONYMOUS, Trail
from ci_service.audit import record
from ci_service.ci.repos.tables import repos
from ci_service.clock import Clock
from ci_service.database import Database, Transaction
from ci_service.errors import Forbidden, Refusal, Unauthorized, Unavailable
from ci_service.forges.forge import Permission
from ci_service.forges.github_people import GitHubPeople
from dynwf.errors import PassingFault

_FRESH_SECONDS = 120
_ROLES = {Permission.READ: Role.VIEWER, Permission.WRITE: Role.OPERATOR, Permission.ADMIN: Role.ADMIN}
# An id that only a webhook has claimed may be that of a repo of the sender's own.
_ON_GITHUB = sa.select(repos.c.id, repos.c.forge_id).where(
    repos.c.forge == "github", repos.c.id_confirmed, repos.c.forge_id.in_(sa.bindparam("ids", expanding=True))
)


class SignIn:
    def __init__(
        self, database: Database, clock: Clock, github: GitHubPeople, sessions: Sessions, trail: Trail
    ) -> None:
        self._database, self._clock, self._github = database, clock, github
        self._sessions, self._trail = sessions, trail
        self._refreshing: WeakValueDictionary[int, asyncio.Lock] = WeakValueDictionary()

    def begin(self, callback: str) -> tuple[str, str]:
        """Where to send the browser, and the secret that it must keep and bring back."""
        verifier = secrets.token_urlsafe(48)
        return self._github.sign_in_url(callback, _state(verifier), verifier), verifier

    async def finish(self, callback: str, verifier: str, state: str, code: str) -> str:
        """Returns the session's cookie."""
        actor = ANONYMOUS
        try:
            if not (verifier and hmac.compare_digest(state.encode(), _state(verifier).encode())):
                raise Unauthorized("this sign-in was not begun in this browser, or took too long; try again")
            if not code:
                raise Unauthorized("the sign-in was declined at GitHub")
            with _answering():
                person = await self._ask(await self._github.redeem(code, callback, verifier))
            actor = f"@{person.login}"
            return await self._database.write(lambda tx: self._admit(tx, person))
        except Refusal as error:
            await self._trail.refuse(actor, "sign_in", "GitHub", Target(Subject.OPEN), {"reason": str(error)})
            raise Unauthorized(str(error)) if type(error) is Refusal else error from None

    async def sign_out(self, cookie: str) -> None:
        def close(tx: Transaction) -> None:
            if session := self._sessions.find(tx, cookie):
                record(
                    tx, self._clock.now(), self._sessions.remove(tx, session.id), "sign_out", f"session {session.id}"
                )

        await self._database.write(close)

    def is_fresh(self, session: sa.Row[Any]) -> bool:
        return bool(abs(self._clock.now() - session.checked_at) < _FRESH_SECONDS)

    def caller(self, tx: Transaction, session: sa.Row[Any]) -> Caller:
        actor = actor_of(tx, session.actor.removeprefix("@"))
        return Caller(actor, None, _on_our_repos(tx, session.roles), session_id=session.id)

    async def refresh(self, id: int, cookie: str) -> None:
        """Requests that come together share one round of questions. If GitHub refuses, the session ends."""
        async with self._refreshing.setdefault(id, asyncio.Lock()):
            session = await self._database.read(lambda tx: self._sessions.find(tx, cookie))
            if session is None or self.is_fresh(session):
                return
            try:
                with _answering():
                    person = await self._ask(self._sessions.forge_token(session))
            except Unavailable:
                raise
            except Refusal:
                await self.sign_out(cookie)
            else:
                await self._database.write(lambda tx: self._sessions.refresh(tx, id, person))

    async def _ask(self, token: str) -> Person:
        identity, held = await self._github.identify(token), await self._github.permissions(token)
        roles = {str(id): _ROLES[permission].value for id, permission in held.items() if permission in _ROLES}
        return Person(identity.id, identity.name, token, roles)

    def _admit(self, tx: Transaction, person: Person) -> str:
        if not _on_our_repos(tx, person.roles):
            raise Forbidden(f"@{person.login} has no permission on any repo that this service builds")
        record(tx, self._clock.now(), f"@{person.login}", "sign_in", "GitHub", details={"person_id": person.id})
        return self._sessions.open_for_person(tx, person)


@contextmanager
def _answering() -> Iterator[None]:
    try:
        yield
    except PassingFault as error:
        raise Unavailable(f"your permissions cannot be checked just now: {error}") from None


def _state(verifier: str) -> str:
    return digest_of(f"state {verifier}")


def _on_our_repos(tx: Transaction, roles: dict[str, str]) -> dict[int, Role]:
    rows = tx.execute(_ON_GITHUB, {"ids": [int(id) for id in roles]})
    return {row.id: Role(roles[str(row.forge_id)]) for row in rows}
