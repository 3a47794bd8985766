"""`concurrency="key"`."""

import re
import time

import pytest

from tests.support.services import Forked
from tests.support.waiting import wait_for

pytestmark = pytest.mark.both_stores

EXCLUSIVE = """
    async def exclusive():
        assert await env.storage.increment("inside") == 1
        await asyncio.sleep(0.005)
        await env.storage.increment("inside", -1)
    await asyncio.gather(*(step.do("deploy", exclusive, concurrency="prod") for _ in range(3)))
"""
HOLDER = """
    async def deploy(context):
        assert params != "holder" or context.attempt > 1
        return await env.storage.increment("order")
    return await step.do("deploy", deploy, concurrency="prod", retries=Retry(1, delay="1 hour"), timeout=5)
"""


def _queue(tenant, count):
    """A holder that waits an hour for its retry, and runs behind it."""
    return [tenant.start(params).parked() for params in ["holder", *[None] * count]]


def test_one_step_with_a_key_runs_at_a_time(service):
    tenant = service.tenant(EXCLUSIVE)
    assert [run.output() for run in [tenant.start() for _ in range(12)]] == [None] * 12


def test_waiters_hibernate_across_a_restart_and_go_in_order(start):
    service = start()
    runs = _queue(service.tenant(HOLDER), 3)
    assert runs[1].step("deploy")["status"] == "waiting" and "concurrency key 'prod'" in runs[1].log()
    assert service.tenant(HOLDER).start().output() == 1
    service.stop()
    service.start()
    service.clock.skip(3600)
    assert [run.output() for run in runs] == [1, 2, 3, 4]


def test_a_terminated_holder_and_a_paused_or_terminated_waiter_hold_nobody_up(service):
    holder, paused, terminated, last = _queue(service.tenant(HOLDER), 3)
    paused.do("pause")
    terminated.do("terminate")
    holder.do("terminate")
    assert (last.output(), paused.do("resume").output()) == (1, 2)


def test_a_cancelled_waiter_leaves_the_queue(service):
    tenant = service.tenant(HOLDER)
    [holder] = _queue(tenant, 0)
    tenant.upload("""
        task = asyncio.create_task(step.do("deploy", lambda: None, concurrency="prod"))
        if params:
            await step.wait_for_event("give up", type="give up")
            task.cancel()
            await step.sleep("stay", "1 day")
        await task
    """)
    quitter, last = tenant.start(True).parked(), tenant.start().parked()
    quitter.send("give up").until_step("stay", "waiting")
    holder.do("terminate")
    last.output()


STUBBORN = """await step.run("deploy", ws, "trap '' TERM; date +%s.%N; sleep 600", concurrency="k", grace=1.5)"""


def test_a_key_is_held_until_the_terminated_command_has_stopped(service):
    project = service.project(STUBBORN)
    holder = project.push().until_logged("==> deploy")
    waiter = project.push().parked()
    stopped = time.time()
    holder.do("terminate")
    assert service.http.delete(holder.api).status_code == 409
    holder.do("retry").do("terminate")
    assert float(wait_for(lambda: re.search(r"^[\d.]+$", waiter.log("deploy"), re.MULTILINE))[0]) >= stopped + 1.5
    waiter.do("terminate")


def test_a_crash_after_a_restart_leaves_no_key_stuck(start):
    service = start(Forked)
    run = service.run(STUBBORN).until_logged("==> deploy").do("restart")
    service.crash()
    service.start()
    wait_for(lambda: len(re.findall(r"^[\d.]+$", run.log("deploy"), re.MULTILINE)) == 2)
    run.do("terminate")
