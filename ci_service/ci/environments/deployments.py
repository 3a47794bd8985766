"""Every change of a deployment."""

from collections.abc import Callable
from typing import Any

import sqlalchemy as sa

from ci_service.ci.environments.tables import State, deployments
from ci_service.ci.repos.store import SCOPE
from ci_service.clock import Clock
from ci_service.database import Transaction
from ci_service.engine.lifecycle import Transition
from ci_service.engine.tables import ENDED

_OPEN = (
    sa.select(deployments)
    .where(deployments.c.run_id == sa.bindparam("run"), deployments.c.is_open)
    .order_by(deployments.c.id)
)
_DEPLOYED = sa.select(deployments).filter_by(state=State.DEPLOYED).order_by(deployments.c.started_at.desc()).limit(1)
_BEGUN = sa.select(*deployments.c["environment", "verdicts"]).where(
    deployments.c.run_id == sa.bindparam("run"), deployments.c.started_at.is_not(None)
)
_CUT_SHORT = {State.WAITING: State.CANCELLED, State.APPROVED: State.CANCELLED, State.DEPLOYING: State.FAILED}


def open_deployments(tx: Transaction, run_id: str) -> dict[str, sa.Row[Any]]:
    return {row.environment: row for row in tx.execute(_OPEN, {"run": run_id})}


def deployed(tx: Transaction, repo_id: int, environment: str) -> sa.Row[Any] | None:
    """The last that went well and was not rolled back."""
    return tx.execute(_DEPLOYED.filter_by(repo_id=repo_id, environment=environment)).first()


def approval_times(tx: Transaction, run_id: str) -> list[tuple[str, float]]:
    """Each environment that people let the run into, and when the last of them answered."""
    rows = tx.execute(_BEGUN, {"run": run_id})
    return [(row.environment, row.verdicts[-1]["at"]) for row in rows if row.verdicts]


def approved_at(step: sa.Row[Any], approvals: list[tuple[str, float]]) -> float | None:
    """When the step's wait for approvers ended, if it had one. `approvals` are its run's `approval_times`."""
    own = (at for environment, at in approvals if environment == step.environment)
    return next((at for at in own if step.started_at <= at <= (step.finished_at or at)), None)


def current_at(tx: Transaction, like: sa.Row[Any], time: float | None) -> sa.Row[Any] | None:
    """The deployment that the same run had to the same environment by then."""
    query = sa.select(deployments).filter_by(run_id=like.run_id, environment=like.environment)
    return tx.execute(query.where(deployments.c.created_at <= time).order_by(deployments.c.id.desc())).first()


def history(
    tx: Transaction, repo_id: int, environment: str | None, before: int | None, limit: int
) -> list[sa.Row[Any]]:
    query = sa.select(deployments).filter_by(repo_id=repo_id).order_by(deployments.c.id.desc()).limit(limit)
    if environment is not None:
        query = query.filter_by(environment=environment)
    return list(tx.execute(query if before is None else query.where(deployments.c.id < before)))


class Deployments:
    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self._listeners: list[Callable[[Transaction, int], None]] = []

    def listen(self, listener: Callable[[Transaction, int], None]) -> None:
        """It is given a deployment's id, inside the transaction that adds or changes it."""
        self._listeners.append(listener)

    def add(self, tx: Transaction, **columns: Any) -> None:
        self._tell(tx, tx.execute(deployments.insert().returning(deployments.c.id), columns).scalar_one())

    def change(self, tx: Transaction, id: int, **columns: Any) -> None:
        tx.execute(deployments.update().where(deployments.c.id == id), columns)
        self._tell(tx, id)

    def finish(self, tx: Transaction, id: int, state: State, **columns: Any) -> None:
        self.change(tx, id, state=state, finished_at=self._clock.now(), **columns)

    def close(self, tx: Transaction, deployment: sa.Row[Any]) -> None:
        if deployment.state in _CUT_SHORT:
            self.finish(tx, deployment.id, _CUT_SHORT[deployment.state], is_open=False)
        else:
            self.change(tx, deployment.id, is_open=False)

    def on_transition(self, tx: Transaction, transition: Transition) -> None:
        if (transition.status in ENDED or transition.is_restart) and transition.scope.startswith(SCOPE):
            for deployment in open_deployments(tx, transition.run_id).values():
                self.close(tx, deployment)

    def _tell(self, tx: Transaction, id: int) -> None:
        for listener in self._listeners:
            listener(tx, id)
