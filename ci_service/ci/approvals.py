"""All that can wait for a person: a fork's hold, an environment's gate, and a pipeline's own wait."""

from dataclasses import dataclass, field
from typing import Literal

from ci_service.audit import Actor
from ci_service.database import Transaction
from ci_service.engine.core import Engine
from ci_service.engine.events import open_approvals
from ci_service.engine.tables import Verdict


@dataclass(frozen=True)
class Request:
    kind: Literal["fork", "environment", "event"]
    step: str
    ticket: str
    """At most 12 characters. It means this request alone, not the one that a restart puts in its place."""
    expires_at: float
    environment: str | None = None
    summary: str | None = None
    approvers: list[str] = field(default_factory=list)
    required_approvals: int = 1
    approved_by: list[str] = field(default_factory=list)


def open_requests(tx: Transaction, run_id: str, now: float) -> list[Request]:
    return [Request("event", wait.name, f"w{wait.number}", wait.wake_at) for wait in open_approvals(tx, run_id, now)]


class Approvals:
    def __init__(self, engine: Engine) -> None:
        self._engine = engine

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
        name = await self._engine.events.answer(run_id, verdict, actor.name, step, comment)
        return Request("event", name, ticket or "", 0)
