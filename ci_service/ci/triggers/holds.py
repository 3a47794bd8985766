"""A fork's commit waits for a maintainer, before it is even fetched."""

import sqlalchemy as sa

from ci_service.ci.repos.store import SCOPE
from ci_service.ci.triggers.tables import holds
from ci_service.database import Transaction
from ci_service.engine.core import Engine
from ci_service.engine.lifecycle import Transition
from ci_service.engine.protocol import RunFailed
from ci_service.engine.tables import ENDED, Verdict

_DAYS = 7
_THIS = holds.c.run_id == sa.bindparam("run")
_FORGET = holds.delete().where(_THIS, holds.c.verdict.is_distinct_from(Verdict.APPROVED.value))


class Holds:
    def __init__(self, engine: Engine) -> None:
        self._clock, self._feed = engine.clock, engine.feed

    def until(self, tx: Transaction, run_id: str) -> float | None:
        """None once it is approved. A run that has no hold gets one."""
        if (hold := tx.execute(sa.select(holds).where(_THIS), {"run": run_id}).first()) is None:
            expires_at = self._clock.now() + _DAYS * 86400
            tx.execute(holds.insert(), {"run_id": run_id, "expires_at": expires_at})
            self._feed.note(tx, run_id, "this commit comes from a fork, and waits for a maintainer to approve it")
            return expires_at
        if hold.verdict == Verdict.APPROVED:
            return None
        if hold.verdict or hold.expires_at <= self._clock.now():
            raise RunFailed(f"the fork's commit was {hold.words or f'not approved within {_DAYS} days'}")
        return float(hold.expires_at)

    def on_transition(self, tx: Transaction, transition: Transition) -> None:
        """So that a retry asks again."""
        if transition.status in ENDED and transition.scope.startswith(SCOPE):
            tx.execute_hot(_FORGET, {"run": transition.run_id})
