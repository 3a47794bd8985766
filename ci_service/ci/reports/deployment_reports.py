"""Shows on GitHub what went to each environment."""

from typing import Any

import sqlalchemy as sa

from ci_service.ci.environments.tables import State, deployments
from ci_service.ci.reports.addressing import Addressee, run_url
from ci_service.ci.reports.outbox import Letter, Outbox
from ci_service.ci.repos.store import repo_by_id
from ci_service.database import Transaction
from ci_service.engine.core import Engine
from ci_service.forges.forges import Forges
from ci_service.forges.repos import RestRepo

_SETTLE_SECONDS = {State.DEPLOYING: 0.25, State.DEPLOYED: 10}
"""A run may have more steps to come in the environment."""
_STATES = {
    State.DEPLOYING: "in_progress",
    State.DEPLOYED: "success",
    State.FAILED: "failure",
    State.ROLLED_BACK: "failure",
}


class DeploymentReports:
    def __init__(self, engine: Engine, outbox: Outbox, forges: Forges) -> None:
        self._engine, self._outbox, self._forges = engine, outbox, forges
        outbox.register("deployment", self._send)

    def changed(self, tx: Transaction, deployment: sa.Row[Any]) -> None:
        # Other tools act on a new deployment, so GitHub hears of none that has not passed its gate.
        if deployment.started_at is None or (deployment.is_open and deployment.state not in _STATES):
            return
        found = repo_by_id(tx, deployment.repo_id)
        if found and found.forge == "github" and self._forges.of(repo := Addressee.of(found)):
            about = {name: getattr(deployment, name) for name in ("id", "sha", "environment", "state", "is_open")}
            delay = _SETTLE_SECONDS.get(deployment.state, 0) if deployment.is_open else 0
            key, facts = f"deployment {deployment.id}", {"repo": vars(repo), **about}
            self._outbox.put(tx, key, repo.destination, deployment.run_id, facts, delay=delay)

    async def _send(self, letter: Letter) -> None:
        facts, progress = letter.facts, letter.progress
        repo, replaced = await self._engine.database.read(
            lambda tx: (Addressee(**facts["repo"]).refreshed(tx), _is_replaced(tx, facts["id"]))
        )
        state, told = _STATES.get(facts["state"], "error"), progress.get("told", [])
        if state == "success" and replaced:  # A late success would mark its successor inactive.
            state = "inactive"
        forge = self._forges.of(repo)
        if not isinstance(forge, RestRepo) or state in (told if facts["is_open"] else told[-1:]):
            return
        if "id" not in progress:
            progress["id"] = await self._create(forge, letter)
        url = run_url(self._engine.settings, letter.run_id)
        status = {"state": state, "description": facts["state"].replace("_", " ").capitalize()}
        await forge.request(
            "POST", f"/deployments/{progress['id']}/statuses", status | ({"log_url": url} if url else {})
        )
        progress["told"] = [*told, state]

    async def _create(self, forge: RestRepo, letter: Letter) -> int:
        sha, environment = letter.facts["sha"], letter.facts["environment"]
        payload = {"dynwf_run": letter.run_id, "dynwf_deployment": letter.facts["id"]}
        if letter.progress.get("unsure"):
            async for earlier in forge.items("/deployments", {"sha": sha, "environment": environment}):
                if earlier.get("payload") == payload:
                    return int(earlier["id"])
        letter.progress["unsure"] = True
        await letter.save()
        about = {"ref": sha, "environment": environment, "payload": payload}
        return await forge.create("/deployments", {**about, "auto_merge": False, "required_contexts": []})


def _is_replaced(tx: Transaction, id: int) -> bool:
    this, later = deployments.alias().c, deployments.c
    same = this.id == id, later.repo_id == this.repo_id, later.environment == this.environment
    query = sa.select(later.id).where(*same, later.state == State.DEPLOYED, later.started_at > this.started_at)
    return tx.execute(query.limit(1)).first() is not None
