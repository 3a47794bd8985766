"""Tokens with a role, for the whole service or for some repos."""

import hashlib
import re
import secrets
from collections import defaultdict
from dataclasses import dataclass
from typing import Any

import sqlalchemy as sa

from ci_service.access.callers import Caller, Role
from ci_service.access.people import ADMIN, token_actor
from ci_service.access.tables import token_names, token_repos, tokens
from ci_service.ci.repos.store import find_repo
from ci_service.ci.repos.tables import repos
from ci_service.clock import Clock
from ci_service.database import Database, Transaction
from ci_service.errors import Conflict, Invalid, NotFound

_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9._-]{0,63}")
_RIGHTS = sa.select(*tokens.c["id", "name", "role", "scoped", "expires_at"], token_repos.c.repo_id).outerjoin(
    token_repos
)
_BY_DIGEST = _RIGHTS.where(tokens.c.digest == sa.bindparam("key"))
_BY_ID = _RIGHTS.where(tokens.c.id == sa.bindparam("key"))
_SCOPES = sa.select(token_repos.c.token_id, repos.c.name).join(repos).order_by(repos.c.folded_name)


def digest_of(secret: str) -> str:
    return hashlib.sha256(secret.encode()).hexdigest()


@dataclass(frozen=True)
class TokenInfo:
    name: str
    role: Role
    repos: list[str] | None
    created_by: str
    created_at: float
    expires_at: float | None


class Tokens:
    def __init__(self, database: Database, clock: Clock) -> None:
        self._database, self._clock = database, clock

    async def create(
        self, name: str, role: Role, repo_names: list[str] | None, expires_at: float | None, by: str
    ) -> tuple[TokenInfo, str]:
        """Also returns the token itself, which is not kept."""
        if not _NAME.fullmatch(name):
            raise Invalid(f"a token's name is up to 64 letters, digits and . _ -, unlike {name!r:.100}")
        if expires_at is not None and expires_at <= self._clock.now():
            raise Invalid("expires_at is in the past")
        secret, folded = f"dynwf_{secrets.token_urlsafe(32)}", {"folded_name": name.lower()}
        row: dict[str, Any] = {
            "name": name,
            "digest": digest_of(secret),
            "role": role,
            "scoped": repo_names is not None,
            **folded,
        }
        row |= {"created_by": by, "created_at": self._clock.now(), "expires_at": expires_at}

        def insert(tx: Transaction) -> TokenInfo:
            if name.lower() == ADMIN or tx.execute(sa.select(tokens).filter_by(**folded)).first():
                raise Conflict(f"there is a token called {name!r} already")
            try:
                repo_ids = {find_repo(tx, repo).id for repo in repo_names or ()}
            except NotFound as error:
                raise Invalid(str(error)) from None
            id = tx.execute(tokens.insert().returning(tokens.c.id), row).scalar_one()
            for repo_id in repo_ids:
                tx.execute(token_repos.insert(), {"token_id": id, "repo_id": repo_id})
            if not tx.execute(sa.select(token_names).filter_by(**folded)).first():
                tx.execute(token_names.insert(), folded)
            return _described(tx, tokens.c.id == id)[0]

        return await self._database.write(insert), secret

    async def all(self) -> list[TokenInfo]:
        return await self._database.read(_described)

    async def get(self, name: str) -> TokenInfo:
        if not (found := await self._database.read(lambda tx: _described(tx, tokens.c.folded_name == name.lower()))):
            raise _missing(name)
        return found[0]

    async def remove(self, name: str) -> None:
        """With the sessions that it opened."""
        delete = tokens.delete().where(tokens.c.folded_name == name.lower())
        if not await self._database.write(lambda tx: tx.execute(delete).rowcount):
            raise _missing(name)

    def holder(self, tx: Transaction, secret: str) -> Caller | None:
        return self._caller(tx.execute_hot(_BY_DIGEST, {"key": digest_of(secret)}).fetchall())

    def holder_by_id(self, tx: Transaction, id: int) -> Caller | None:
        return self._caller(tx.execute_hot(_BY_ID, {"key": id}).fetchall())

    def _caller(self, rows: list[Any]) -> Caller | None:
        if not rows:
            return None
        id, name, role, scoped, expires_at, _ = rows[0]
        if expires_at is not None and expires_at <= self._clock.now():
            return None
        roles = dict.fromkeys((row[-1] for row in rows if row[-1] is not None), Role(role))
        return Caller(token_actor(name), None if scoped else Role(role), roles, token_id=id)


def _missing(name: str) -> NotFound:
    hint = "; the admin token is changed with DYNWF_ADMIN_TOKEN" if name.lower() == ADMIN else ""
    return NotFound(f"there is no stored token {name!r}{hint}")


def _described(tx: Transaction, *conditions: sa.ColumnElement[bool]) -> list[TokenInfo]:
    names = defaultdict(list)
    for scope in tx.execute(_SCOPES.join(tokens).where(*conditions)):
        names[scope.token_id].append(scope.name)
    return [
        TokenInfo(
            row.name,
            Role(row.role),
            names[row.id] if row.scoped else None,
            row.created_by,
            row.created_at,
            row.expires_at,
        )
        for row in tx.execute(sa.select(tokens).where(*conditions).order_by(tokens.c.folded_name))
    ]
