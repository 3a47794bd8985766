"""Decides whether one run's step may enter an environment, and records what came of it."""

import math
from typing import Any

import sqlalchemy as sa

from ci_service.ci.builds import BuildRecord
from ci_service.ci.environments.deployments import Deployments, current_at, deployed, open_deployments
from ci_service.ci.environments.rules import counted, find_environment
from ci_service.ci.environments.tables import State, deployments
from ci_service.ci.refs import why_not
from ci_service.database import Transaction
from ci_service.engine.core import Engine
from ci_service.engine.events import told
from ci_service.engine.gates import Answer, Closed
from ci_service.engine.lifecycle import Fenced
from ci_service.engine.protocol import Do, Failure
from ci_service.engine.steps import Step
from ci_service.engine.tables import Status
from ci_service.errors import NotFound
from ci_service.threads import in_thread
from ci_service.workspaces.git.history import History


class EnvironmentGate:
    def __init__(self, build: BuildRecord, engine: Engine, store: Deployments, history: History) -> None:
        self._build, self._store, self._history = build, store, history
        self._database, self._clock = engine.database, engine.clock

    def ask(self, tx: Transaction, step: Step) -> Answer:
        name, deployment = str(step.environment), self._open(tx, step)
        if step.status == Status.RUNNING and deployment and deployment.state in (State.DEPLOYING, State.FAILED):
            return None  # Its command has outlasted the service. Refusing it now would not stop it.
        try:
            rules = find_environment(tx, self._build.repo.id, name)
        except NotFound as error:
            return Failure("NonRetryableError", str(error))
        if reason := why_not(rules.refs, self._build):
            return Failure("NonRetryableError", f"the environment {name!r} is {reason}")
        if deployment is None:
            return self._request(tx, step, rules)
        if deployment.state == State.WAITING:
            # The quorum may have been lowered.
            if len(counted(deployment.verdicts, rules.approvers)) >= max(rules.required_approvals, 1):
                self._store.change(tx, deployment.id, state=State.APPROVED)
                return None
            if self._clock.now() < deployment.expires_at:
                return Closed(deployment.expires_at)
            self._store.finish(tx, deployment.id, State.EXPIRED)
        if deployment.state in (State.WAITING, State.EXPIRED):
            waited = deployment.expires_at - deployment.created_at
            return Failure("EventTimeout", f"{name!r} was not approved within {waited:g} seconds")
        if deployment.state == State.REJECTED:
            last = deployment.verdicts[-1]
            return Failure("Rejected", told(last["verdict"], last["actor"], last["comment"]))
        return None

    async def enter(self, step: Step) -> Failure | None:
        build, name = self._build, str(step.environment)
        own, current = await self._database.read(lambda tx: (self._open(tx, step), deployed(tx, build.repo.id, name)))
        if own is None:
            raise Fenced
        goes_back = own.verdicts and all(verdict["rollback"] for verdict in own.verdicts)
        if current and not goes_back and await in_thread(lambda: self._history.descends(current.sha, build.sha)):
            if own.state == State.APPROVED:
                await self._database.write(lambda tx: self._store.finish(tx, own.id, State.REFUSED))
            return Failure(
                "NonRetryableError",
                f"{build.sha[:12]} is older than {current.sha[:12]}, which is deployed to {name!r}; "
                'to go back to it, retry the run and approve with "rollback": true',
            )

        def begin(tx: Transaction) -> None:
            if (now := self._open(tx, step)) is None or now.id != own.id:
                raise Fenced
            if now.state != State.FAILED:
                # What is deployed is what began last, even if the clock has been put back since.
                began = max(self._clock.now(), math.nextafter(current.started_at, math.inf) if current else 0)
                self._store.change(tx, own.id, state=State.DEPLOYING, started_at=began, finished_at=None)

        await self._database.write(begin)
        return None

    def leave(self, tx: Transaction, step: Step, *, is_last: bool) -> None:
        if (deployment := self._open(tx, step)) is None:
            return
        # A step that is kept through a restart has attempts, though this deployment may not have begun.
        if step.attempts == 0 or deployment.started_at is None:
            if is_last and deployment.state == State.WAITING:  # What the approvers were shown no longer applies.
                self._store.close(tx, deployment)
            elif is_last and deployment.state == State.DEPLOYING:
                self._store.finish(tx, deployment.id, State.FAILED)
        elif step.status != Status.COMPLETE:
            self._store.finish(tx, deployment.id, State.FAILED)
        elif step.undoes is not None:
            self._store.finish(tx, deployment.id, State.ROLLED_BACK)
            undone = current_at(tx, deployment, step.parents[0].finished_at)
            if undone and undone.state == State.DEPLOYED:  # It was made before a retry.
                self._store.finish(tx, undone.id, State.ROLLED_BACK)
        elif is_last and deployment.state == State.DEPLOYING:
            self._store.finish(tx, deployment.id, State.DEPLOYED)

    def _open(self, tx: Transaction, step: Step) -> sa.Row[Any] | None:
        return open_deployments(tx, self._build.run_id).get(str(step.environment))

    def _request(self, tx: Transaction, step: Step, rules: sa.Row[Any]) -> Answer:
        assert isinstance(step.plan, Do)
        build, now = self._build, self._clock.now()
        this = {"run_id": build.run_id, "environment": rules.name}
        # Only an approval can say `rollback`, so one is asked for even where the environment needs none.
        was_refused = tx.execute(sa.select(deployments.c.id).filter_by(**this, state=State.REFUSED)).first()
        waits, expires_at = rules.required_approvals or was_refused, now + rules.approval_timeout
        about = {"repo_id": build.repo.id, "sha": build.sha, "ref": build.ref, "actor": build.actor, "step": step.name}
        summary = step.plan.summary and step.plan.summary.replace("\0", "")
        state: dict[str, Any] = {"state": State.WAITING if waits else State.APPROVED, "is_open": True, "verdicts": []}
        self._store.add(tx, **this, **about, **state, summary=summary, created_at=now, expires_at=expires_at)
        return Closed(expires_at, f"waiting for approval to enter {rules.name!r}") if waits else None
