"""All that can wait for a person: a fork's hold, an environment's gate, and a pipeline's own wait."""

from dataclasses import dataclass, field
from typing import Any, Literal

import sqlalchemy as sa

from ci_service.audit import Actor
from ci_service.ci.environments.deployments import Deployments
from ci_service.ci.environments.rules import counted
from ci_service.ci.environments.tables import State, deployments, environments
from ci_service.ci.triggers.tables import holds
from ci_service.database import Transaction
from ci_service.engine.core import Engine
from ci_service.engine.events import open_approvals, told
from ci_service.engine.tables import Verdict, runs
from ci_service.errors import Conflict, Forbidden

_RUN = sa.select(runs.c.generation, runs.c.paused_at).where(runs.c.id == sa.bindparam("run"))
_HOLD = sa.select(holds).where(
    holds.c.run_id == sa.bindparam("run"), holds.c.verdict.is_(None), holds.c.expires_at > sa.bindparam("now")
)
_GATES = (
    sa.select(deployments, environments.c.approvers, environments.c.required_approvals)
    .join(
        environments,
        (environments.c.repo_id == deployments.c.repo_id) & (environments.c.name == deployments.c.environment),
    )
    .where(deployments.c.run_id == sa.bindparam("run"), deployments.c.expires_at > sa.bindparam("now"))
    .where(deployments.c.state == State.WAITING)
    .order_by(deployments.c.id)
)


@dataclass(frozen=True)
class Request:
    kind: Literal["fork", "environment", "event"]
    step: str
    ticket: str
    """At most 12 characters. It means this request alone, not the one that a restart puts in its place."""
    expires_at: float
    row: sa.Row[Any] = field(repr=False)
    environment: str | None = None
    summary: str | None = None
    approvers: list[str] = field(default_factory=list)
    required_approvals: int = 1
    approved_by: list[str] = field(default_factory=list)

    def is_for(self, actor: Actor) -> bool:
        return not self.approvers or any(name.lower() in actor.aliases for name in self.approvers)


def open_requests(tx: Transaction, run_id: str, now: float) -> list[Request]:
    at = {"run": run_id, "now": now}
    if (run := tx.execute(_RUN, at).first()) is None:
        return []
    return [
        *(Request("fork", "fork", f"f{run.generation}", row.expires_at, row) for row in tx.execute(_HOLD, at)),
        *map(_at_gate, tx.execute(_GATES, at)),
        *(
            Request("event", wait.name, f"w{run.generation}.{wait.number}", wait.wake_at, wait)
            for wait in open_approvals(tx, run_id, run.paused_at or now)
        ),
    ]


def _at_gate(row: sa.Row[Any]) -> Request:
    quorum = max(row.required_approvals, 1), counted(row.verdicts, row.approvers)
    about = row.environment, row.summary, row.approvers
    return Request("environment", row.step, f"d{row.id}", row.expires_at, row, *about, *quorum)


class Approvals:
    def __init__(self, engine: Engine, store: Deployments) -> None:
        self._engine, self._store = engine, store

    async def answer(
        self,
        run_id: str,
        verdict: Verdict,
        actor: Actor,
        *,
        step: str | None = None,
        ticket: str | None = None,
        comment: str | None = None,
        rollback: bool = False,
    ) -> Request:
        """The caller has checked that the actor may operate the run's repo. Returns what was answered."""
        engine = self._engine

        def store(tx: Transaction) -> Request:
            run, now = engine.lifecycle.lock(tx, run_id), engine.clock.now()
            request = _choose(open_requests(tx, run_id, now), run.status, step, ticket)
            words = told(verdict, actor.name, comment)
            if request.kind == "event":
                engine.events.answer(tx, run_id, request.row, verdict, actor.name, comment)
            elif request.kind == "fork":
                tx.execute(holds.update().filter_by(run_id=run_id), {"verdict": verdict, "words": words})
                engine.feed.note(tx, run_id, f"the fork's commit was {words}")
            else:
                given = {"actor": actor.name, "verdict": verdict, "comment": comment, "rollback": rollback, "at": now}
                self._count(tx, request, actor, given)
                engine.feed.note(tx, run_id, f"{request.environment!r} was {words}")
            engine.lifecycle.signal(tx, run)
            return request

        return await engine.database.write(store)

    def _count(self, tx: Transaction, request: Request, actor: Actor, given: dict[str, Any]) -> None:
        if not request.is_for(actor):
            raise Forbidden(f"{actor.name} is not among the approvers of {request.environment!r}")
        verdicts = [*request.row.verdicts, given]
        if given["verdict"] == Verdict.REJECTED:
            self._store.finish(tx, request.row.id, State.REJECTED, verdicts=verdicts)
        elif actor.name.lower() in map(str.lower, request.approved_by):
            raise Conflict(f"{actor.name} has approved already; it takes {request.required_approvals} approvers")
        else:
            state = State.APPROVED if len(request.approved_by) + 1 >= request.required_approvals else State.WAITING
            self._store.change(tx, request.row.id, state=state, verdicts=verdicts)


def _choose(requests: list[Request], status: str, step: str | None, ticket: str | None) -> Request:
    if not requests:
        raise Conflict(f"nothing in this run waits for approval; it is {status}")
    if ticket is not None and not (requests := [request for request in requests if request.ticket == ticket]):
        raise Conflict("that request for approval is over, and another has taken its place")
    chosen = [request for request in requests if step in (None, request.step, request.environment)]
    names = ", ".join(repr(request.step) for request in requests)
    if not chosen:
        raise Conflict(f"step {step!r} does not wait for approval; these do: {names}")
    if step is None and len(chosen) > 1:
        raise Conflict(f'several steps wait for approval ({names}); name one with "step"')
    return chosen[0]
