"""What a browser's cookie stands for: a token, or a person."""

import secrets
from dataclasses import dataclass
from typing import Any

import sqlalchemy as sa

from ci_service.access.callers import Caller
from ci_service.access.tables import sessions
from ci_service.access.tokens import digest_of
from ci_service.ci.secrets.vault import Vault
from ci_service.clock import Clock
from ci_service.database import Database, Transaction
from ci_service.errors import Forbidden, NotFound

SESSION_SECONDS = 8 * 3600
"""As long as GitHub's token for a person lasts."""

_LIVE = sa.select(sessions).where(sessions.c.expires_at > sa.bindparam("now"))
_BY_DIGEST = _LIVE.where(sessions.c.digest == sa.bindparam("digest"))


@dataclass(frozen=True)
class Person:
    id: int
    login: str
    forge_token: str
    roles: dict[str, str]


class Sessions:
    def __init__(self, database: Database, vault: Vault, clock: Clock, admin_digest: str) -> None:
        self._database, self._vault, self._clock = database, vault, clock
        self._admin_mark = vault.fingerprint(f"admin token {admin_digest}")
        self._still_valid = sa.func.coalesce(sessions.c.admin_mark, self._admin_mark) == self._admin_mark
        self._by_digest = _BY_DIGEST.where(self._still_valid)

    async def open_for_token(self, caller: Caller) -> str:
        """Returns the cookie's value. The session ends with the token."""
        if caller.session_id is not None:
            raise Forbidden("a session is opened with a token, not with another session")
        cookie, mark = secrets.token_urlsafe(32), self._admin_mark if caller.token_id is None else None
        row = {"actor": caller.actor.name, "token_id": caller.token_id, "admin_mark": mark}
        await self._database.write(lambda tx: self._insert(tx, cookie, row))
        return cookie

    def open_for_person(self, tx: Transaction, person: Person) -> str:
        cookie = secrets.token_urlsafe(32)
        sealed = self._vault.seal(person.forge_token, f"session {digest_of(cookie)}")
        row = {"actor": f"@{person.login}", "person_id": person.id, "forge_token": sealed, "roles": person.roles}
        self._insert(tx, cookie, row | {"checked_at": self._clock.now()})
        return cookie

    def find(self, tx: Transaction, cookie: str) -> sa.Row[Any] | None:
        return tx.execute(self._by_digest, {"digest": digest_of(cookie), "now": self._clock.now()}).first()

    def forge_token(self, session: sa.Row[Any]) -> str:
        return self._vault.open(session.forge_token, f"session {session.digest}")

    def refresh(self, tx: Transaction, id: int, person: Person) -> None:
        changes = {"actor": f"@{person.login}", "roles": person.roles, "checked_at": self._clock.now()}
        tx.execute(sessions.update().where(sessions.c.id == id), changes)

    async def page(self, after: int, limit: int) -> list[sa.Row[Any]]:
        query = _LIVE.where(self._still_valid, sessions.c.id > after).order_by(sessions.c.id).limit(limit)
        return await self._database.rows(query, {"now": self._clock.now()})

    def remove(self, tx: Transaction, id: int) -> str:
        """Returns whose it was."""
        actor = tx.execute(sessions.delete().where(sessions.c.id == id).returning(sessions.c.actor)).scalar()
        if actor is None:
            raise NotFound(f"there is no session {id}")
        return str(actor)

    def _insert(self, tx: Transaction, cookie: str, row: dict[str, Any]) -> None:
        now = self._clock.now()
        tx.execute(sessions.delete().where(sessions.c.expires_at <= now))
        times = {"created_at": now, "expires_at": now + SESSION_SECONDS}
        tx.execute(sessions.insert(), {**row, **times, "digest": digest_of(cookie)})
