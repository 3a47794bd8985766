"""Runs a snapshot on the real engine, and leaves nothing running."""

import asyncio
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from functools import partial

import httpx
import sqlalchemy as sa

from ci_service.ci.commands.placement import AnyLabel
from ci_service.ci.environments.approvals import Request, open_requests
from ci_service.ci.environments.tables import deployments
from ci_service.ci.repos.store import Repo, update_repo
from ci_service.ci.repos.tables import repos
from ci_service.ci.tables import builds
from ci_service.ci.triggers.tables import pulls
from ci_service.database import Transaction
from ci_service.dynamic import LoadContext, Platform, Runner, create_dynamic_workflow_entrypoint
from ci_service.engine.tables import ENDED, Status, runs
from ci_service.forges.events import Build
from ci_service.local.rules import AnyEnvironment, OwnSecrets
from ci_service.local.snapshot import Snapshot
from ci_service.service.ci_parts import CiParts, open_ci
from dynwf import Change, PullRequest

_UNFINISHED = sa.select(runs.c.id).where(runs.c.status.in_(set(Status) - ENDED)).order_by(runs.c.id)


class LocalRunner:
    def __init__(self, ci: CiParts) -> None:
        self.ci, self._engine = ci, ci.engine
        self._may_ask = asyncio.Event()
        self.hurry = asyncio.Event()
        """Set it to kill the commands that are being given their grace."""
        ci.engine.feed.listen_to_waits(lambda tx, run_id: tx.on_commit(self._may_ask.set))

    async def start(self, snapshot: Snapshot, event: str, inputs: dict[str, str]) -> str:
        def prepare(tx: Transaction) -> Repo:
            for table in (pulls, deployments):  # What an earlier try did must not decide this one.
                tx.execute(table.delete())
            # Nor is it a push that `changed()` could count from.
            tx.execute(builds.update().filter_by(trigger="push").values(trigger="manual"))
            return self._repo(tx, snapshot)

        def add(tx: Transaction) -> str:
            return self.ci.triggers.start(tx, prepare(tx), Build(_change(snapshot, event), key=""))

        if event == "manual":
            repo = await self._engine.database.write(prepare)
            return await self.ci.manual_runs.start(repo.name, snapshot.ref, {}, snapshot.actor, inputs)
        return await self._engine.database.write(add)

    async def next_request(self) -> tuple[str, Request]:
        """With the id of its run, which may be a child."""

        def find(tx: Transaction) -> tuple[str, Request] | None:
            ids, now = tx.execute(_UNFINISHED).scalars().all(), self._engine.clock.now()
            return next(((id, request) for id in ids for request in open_requests(tx, id, now)), None)

        while True:
            self._may_ask.clear()
            if found := await self._engine.database.read(find):
                return found
            await self._may_ask.wait()

    async def stop_all(self) -> None:
        def terminate(tx: Transaction) -> None:
            for run_id in tx.execute(_UNFINISHED).scalars().all():
                self._engine.control.terminate_locked(tx, self._engine.lifecycle.lock(tx, run_id))

        await self._engine.database.write(terminate)
        executions = self.ci.executions
        waits = [asyncio.create_task(executions.until_idle()), asyncio.create_task(self.hurry.wait())]
        for wait in (await asyncio.wait(waits, return_when=asyncio.FIRST_COMPLETED))[1]:
            wait.cancel()
        for name in executions.views.names():
            await executions.clear(name)

    def _repo(self, tx: Transaction, snapshot: Snapshot) -> Repo:
        name, origin = snapshot.repo_name, str(snapshot.origin)
        if (row := tx.execute(sa.select(repos)).first()) is None:
            return self.ci.repos.insert(tx, name, origin, "", "github", self._engine.clock.now())
        return update_repo(tx, Repo.from_row(row), name=name, folded_name=name.lower(), clone_url=origin)


@asynccontextmanager
async def open_runner(platform: Platform, secrets: Mapping[str, str]) -> AsyncIterator[LocalRunner]:
    no_forge, store = httpx.AsyncBaseTransport(), partial(OwnSecrets, secrets)
    is_new = not any(platform.engine.settings.data.glob("work/repos/*"))
    async with open_ci(
        platform, no_forge, secret_store=store, gate=AnyEnvironment, placing=AnyLabel, with_trial=is_new
    ) as ci:

        async def load_runner(context: LoadContext) -> Runner:
            return ci.pipelines

        runner = LocalRunner(ci)
        await runner.stop_all()  # What a killed `dynwf run` has left must not go on to deploy.
        async with ci.platform.running(create_dynamic_workflow_entrypoint(load_runner), *ci.upkeep()):
            try:
                yield runner
            finally:
                await runner.stop_all()


def _change(snapshot: Snapshot, event: str) -> Change:
    about = snapshot.repo_name, snapshot.sha, snapshot.ref, snapshot.default_branch, snapshot.actor
    if event == "push":
        return Change("push", *about, branch=snapshot.branch)
    if event == "tag":
        return Change("tag", *about, tag=snapshot.ref.removeprefix("refs/tags/"))
    sides = snapshot.branch, snapshot.default_branch, snapshot.base_sha
    return Change("pull_request", *about, pr=PullRequest(1, "A local run", snapshot.actor, False, [], False, *sides))
