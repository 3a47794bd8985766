"""The audit log's entries for requests, and reading it back."""

from collections.abc import Collection, Mapping
from enum import StrEnum
from typing import Any

import msgspec
import sqlalchemy as sa

from ci_service.access.rules import Target
from ci_service.audit import audit, record
from ci_service.ci.repos.tables import repos
from ci_service.clock import Clock
from ci_service.database import Database, Transaction

ANONYMOUS = "(anonymous)"

# Only these fields' values are copied from a body, so a field that is added later is left out until it is named here.
_SAFE_FIELDS = {"name", "role", "repos", "expires_at", "ref", "refs", "environment", "approvers", "required_approvals"}
_SAFE_FIELDS |= {"approval_timeout", "step", "from_step", "comment", "rollback", "type"}
_ANONYMOUS_A_MINUTE, _ANONYMOUS_SECONDS, _TARGET_LIMIT = 30, 7 * 86400, 500
_LIST = sa.select(audit, repos.c.name.label("repo")).outerjoin(repos, repos.c.id == audit.c.repo_id)
_FINISH = audit.update().where(audit.c.id == sa.bindparam("entry"))


class Outcome(StrEnum):
    STARTED = "started"
    DONE = "done"
    REFUSED = "refused"
    FAILED = "failed"


def safe_details(body: bytes) -> dict[str, Any]:
    """Of a body that its route has accepted."""
    try:
        fields = msgspec.json.decode(body, type=dict[str, Any])
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
        return {}
    others = sorted(fields.keys() - _SAFE_FIELDS)
    return {name: fields[name] for name in fields if name in _SAFE_FIELDS} | ({"also_set": others} if others else {})


class Trail:
    def __init__(self, database: Database, clock: Clock) -> None:
        self._database, self._clock = database, clock
        self._minute, self._anonymous = 0, 0

    async def begin(self, actor: str, action: str, path: str, target: Target) -> int:
        """On disk before the request acts, so that not even a crash leaves a change without an entry."""
        return await self._add(actor, action, path, target, Outcome.STARTED, {})

    async def finish(self, entry: int, outcome: Outcome, details: dict[str, Any]) -> None:
        changes = {"entry": entry, "outcome": outcome, "details": details}
        await self._database.write(lambda tx: tx.execute_hot(_FINISH, changes).rowcount)

    async def refuse(self, actor: str, action: str, path: str, target: Target, details: dict[str, Any]) -> None:
        if actor == ANONYMOUS:  # Anyone can cause these, and must not fill the disk with them.
            minute = int(self._clock.now() // 60)
            self._minute, self._anonymous = minute, self._anonymous + 1 if minute == self._minute else 1
            if self._anonymous > _ANONYMOUS_A_MINUTE:
                return
            if self._anonymous == 1:
                await self._database.write(self._forget_anonymous)
        await self._add(actor, action, path, target, Outcome.REFUSED, details)

    async def page(
        self,
        repo_ids: Collection[int] | None,
        equal: Mapping[str, object],
        since: float | None,
        before: int | None,
        limit: int,
    ) -> list[sa.Row[Any]]:
        """Newest first. `equal` holds columns and their values; None matches all."""
        query = _LIST.where(*(audit.c[name] == value for name, value in equal.items() if value is not None))
        if repo_ids is not None:
            query = query.where(audit.c.repo_id.in_(repo_ids))
        if since is not None:
            query = query.where(audit.c.at >= since)
        if before is not None:
            query = query.where(audit.c.id < before)
        return await self._database.rows(query.order_by(audit.c.id.desc()).limit(limit))

    def _forget_anonymous(self, tx: Transaction) -> None:
        old = audit.c.at < self._clock.now() - _ANONYMOUS_SECONDS
        tx.execute(audit.delete().where(audit.c.actor == ANONYMOUS, old))

    async def _add(
        self, actor: str, action: str, path: str, target: Target, outcome: Outcome, details: dict[str, Any]
    ) -> int:
        def add(tx: Transaction) -> int:
            now, repo_id = self._clock.now(), target.repo_id(tx)
            return record(
                tx, now, actor, action, path[:_TARGET_LIMIT], repo_id=repo_id, details=details, outcome=outcome
            )

        return await self._database.write(add)
