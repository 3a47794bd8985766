"""The buttons on checks. A press is stored, and carried out once the forge has said that the person may."""

from typing import Any

import sqlalchemy as sa

from ci_service import audit
from ci_service.access.people import actor_of
from ci_service.ci.builds import find_build
from ci_service.ci.environments.approvals import Approvals
from ci_service.ci.repos.store import Repo
from ci_service.ci.tables import builds
from ci_service.database import Transaction
from ci_service.engine.core import Engine
from ci_service.engine.tables import Status, Verdict, runs
from ci_service.errors import Conflict, Forbidden, Refusal
from ci_service.forges.events import Press
from ci_service.forges.forge import Permission, RateLimited
from ci_service.forges.forges import Forges
from ci_service.forges.github_payloads import RERUN
from ci_service.intake.tables import presses
from dynwf.errors import PassingFault

_LONGEST_DELAY, _GIVE_UP_AFTER = 300, 86400
_VERDICTS = {"approve": Verdict.APPROVED, "reject": Verdict.REJECTED}
_RUNS = sa.select(builds.c.run_id, builds.c.trigger, builds.c.ref, runs.c.generation).join(runs)
_NEXT = (
    sa.select(presses, runs.c.status)
    .join(runs)
    .where(presses.c.due_at.is_not(None))
    .order_by(presses.c.due_at, presses.c.id)
    .limit(1)
)


class Buttons:
    def __init__(self, engine: Engine, approvals: Approvals, forges: Forges) -> None:
        self._engine, self._database, self._clock = engine, engine.database, engine.clock
        self._approvals, self._forges = approvals, forges
        self.changed = engine.database.wake_on("presses")

    def store(self, tx: Transaction, repo: Repo, press: Press, guid: str | None) -> str:
        """Says what came of it."""
        verb, _, ticket = press.identifier.partition(" ")
        if not (press.identifier in ("retry", RERUN) or (verb in _VERDICTS and ticket)):
            return f"there is no button {press.identifier!r}"
        if not (found := _runs_meant(tx, repo, press)):
            return "the check is for no run of this repo"
        now, stored = self._clock.now(), []
        for run in found:
            earlier = tx.execute(sa.select(presses).where(presses.c.run_id == run.run_id))
            if not any(_repeats(press, guid, row) for row in earlier.all()):
                who = {"identifier": press.identifier, "login": press.login, "guid": guid, "key": press.key}
                row = {"run_id": run.run_id, "generation": run.generation, "pressed_at": now, "due_at": now}
                tx.execute(presses.insert(), who | row)
                stored.append(run.run_id)
        tx.announce("presses")
        if not stored:
            return "this press has come before"
        return f"{verb} of run {', '.join(stored)} follows if @{press.login} may write to the repo"

    async def carry_out_next(self) -> float | None:
        """Returns when to call again."""
        rows = await self._database.rows(_NEXT)
        if not rows or rows[0].due_at > self._clock.now():
            return rows[0].due_at if rows else None
        press = rows[0]
        if build := await self._database.read(lambda tx: find_build(tx, press.run_id)):
            await self._attempt(press, build.repo)
        return self._clock.now()

    async def _attempt(self, press: sa.Row[Any], repo: Repo) -> None:
        verb, _, ticket = press.identifier.partition(" ")
        action = verb if verb != RERUN else "restart" if press.status == Status.COMPLETE else "retry"
        this, refusal = presses.update().where(presses.c.id == press.id), None
        try:
            await self._check_permission(repo, press.login)
            await self._do(press, action, ticket)
        except Refusal as error:
            refusal = str(error)
        except PassingFault as fault:
            waited = self._clock.now() - press.pressed_at
            if waited < _GIVE_UP_AFTER:
                delay = fault.retry_after if isinstance(fault, RateLimited) else min(waited, _LONGEST_DELAY)
                await self._database.write(lambda tx: tx.execute(this, {"due_at": self._clock.now() + max(delay, 1)}))
                return
            refusal = f"the person's permission could not be checked: {fault}"

        def finish(tx: Transaction) -> None:
            # Someone who was refused may press again, once they have the permission.
            kept = tx.execute(this, {"due_at": None, "key": None if refusal else press.key}).rowcount
            details = {"via": "check"} | ({"reason": refusal} if refusal else {})
            audit.record(
                tx,
                self._clock.now(),
                f"@{press.login}",
                action,
                press.run_id,
                repo_id=repo.id,
                details=details,
                outcome="refused" if refusal else "done",
            )
            if refusal and kept:
                self._engine.feed.note(tx, press.run_id, f"@{press.login} could not {action}: {refusal}")

        await self._database.write(finish)

    async def _check_permission(self, repo: Repo, login: str) -> None:
        if (forge := self._forges.installed(repo)) is None:
            raise Forbidden("the GitHub App no longer reaches this repo")
        if (permission := await forge.permission(login)) not in (Permission.WRITE, Permission.ADMIN):
            raise Forbidden(f"that takes write permission on {repo.name}, and theirs is {permission}")

    async def _do(self, press: sa.Row[Any], action: str, ticket: str) -> None:
        """Safe to repeat after a crash: a ticket is answered once, and a new start changes the generation."""
        if action in _VERDICTS:
            actor = await self._database.read(lambda tx: actor_of(tx, press.login))
            await self._approvals.answer(press.run_id, _VERDICTS[action], actor, ticket=ticket)
            return
        now = await self._database.rows(sa.select(runs.c.generation).where(runs.c.id == press.run_id))
        if now and now[0].generation != press.generation:
            raise Conflict("the run has been started again since the button was pressed")
        control = self._engine.control
        await (control.restart(press.run_id) if action == "restart" else control.retry(press.run_id))


def _runs_meant(tx: Transaction, repo: Repo, press: Press) -> list[sa.Row[Any]]:
    """For a whole suite, the commit's newest run of each trigger and ref."""
    ours = _RUNS.where(builds.c.repo_id == repo.id)
    if press.run_id is not None:
        return list(tx.execute(ours.where(builds.c.run_id == press.run_id)))
    rows = tx.execute(ours.where(builds.c.sha == press.sha, builds.c.parent.is_(None)).order_by(builds.c.run_id))
    return list({(row.trigger, row.ref): row for row in rows}.values())


def _repeats(press: Press, guid: str | None, row: sa.Row[Any]) -> bool:
    same_button = (row.identifier, row.login, row.key) == (press.identifier, press.login, press.key)
    return (guid is not None and row.guid == guid) or (press.key is not None and same_button)
