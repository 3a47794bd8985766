"""A workflow may read an outcome while it is being committed, but nothing may come of it before then."""

import asyncio

import sqlalchemy as sa
import uvloop

from ci_service.dynamic import (
    Caller,
    Code,
    create_dynamic_workflow_entrypoint,
    exposed,
    open_platform,
    wrap_workflow_binding,
)
from ci_service.engine import worker
from tests.support.tenants import source

SOURCE = source("""
    number = await step.do("draw", lambda: env.probe.draw())
    print("drew", number)
    await step.do(f"use {number}", lambda: env.probe.use(number))
    return number
""")


class Probe:
    """The commit of the first draw hangs until the workflow has gone on from it, and then fails."""

    def __init__(self):
        self.draws, self.used = 0, []

    @exposed
    async def draw(self, caller: Caller) -> int:
        self.draws += 1
        if self.draws == 1:
            self._lose_the_outcome(caller.engine.database, caller.step)
        return self.draws

    @exposed
    async def use(self, caller: Caller, number: int) -> None:
        self.used.append(number)

    def _lose_the_outcome(self, database, step):
        write, outcome = database.write, asyncio.get_running_loop().create_future()

        def refuse(tx):
            raise sa.exc.OperationalError(None, None, OSError("the disk is away"))

        def hold(work, series=None, **options):
            if series is None or step.finished_at is None:
                return write(work, series, **options)
            database.write = fail_at_the_next
            return outcome

        def fail_at_the_next(work, series=None, **options):
            if series is not None:
                database.write = write
                write(refuse, series).add_done_callback(lambda failed: outcome.set_exception(failed.exception()))
            return write(work, series, **options)

        database.write = hold


async def run_once(folder, probe):
    async def load_code():
        return Code.from_source(SOURCE)

    async def load_runner(context):
        return (await platform.loader.get("source", load_code)).entrypoint("TenantWorkflow", {"probe": probe})

    async with open_platform(folder) as platform, platform.running(create_dynamic_workflow_entrypoint(load_runner)):
        engine, id = platform.engine, (await wrap_workflow_binding({}).create(platform)).id
        status = await asyncio.wait_for(platform.wait(id), 30)
        steps = await engine.database.read(lambda tx: engine.runs.steps(tx, id))
        return status, [step.name for step in steps], b"".join([part async for part in await engine.logs.read(id)])


def test_an_outcome_whose_commit_fails_starts_no_step(folder, monkeypatch):
    monkeypatch.setattr(worker, "_RETRY_SECONDS", 0)
    status, steps, log = uvloop.run(run_once(folder, probe := Probe()))
    assert (status["output"], probe.used, steps) == (2, [2], ["draw", "use 2"])
    assert b"drew 2" in log and b"drew 1" not in log
