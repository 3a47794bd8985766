"""Sleeps, events and approvals."""

import asyncio
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from tests.support.services import Forked
from tests.support.waiting import wait_for

pytestmark = pytest.mark.both_stores

GATED = """
    answer = await step.wait_for_event("approval", type="deploy-approval", timeout="24 hours")
    await step.do("deploy", lambda: None)
    return [answer.sender, answer.type, answer.payload]
"""


def test_a_sleep_hibernates_until_it_is_due(service):
    run = service.run("""
        import time
        began = time.time()
        await step.sleep("nap", "2 days")
        await step.sleep_until("past", 0)
        return time.time() - began
    """)
    run.parked()
    service.clock.skip(86400)
    assert run.get()["status"] == "waiting"
    service.clock.skip(86400)
    assert 2 * 86400 <= run.output() < 2 * 86400 + 60


def test_early_events_are_kept_in_order_and_used_once(service):
    run = service.run("""
        await step.wait_for_event("start", type="start")
        waits = [step.wait_for_event("item", type="item") for _ in range(2)]
        got = [event.payload for event in await asyncio.gather(*waits)]
        return [*got, (await step.wait_for_event("item", type="item")).payload]
    """)
    run.send("item", 1).send("other", 9).send("item", {"$dynwf": 2}).parked().send("start")
    wait_for(lambda: len(run.get()["steps"]) == 4)
    assert run.parked().send("item", 3).output() == [1, {"$dynwf": 2}, 3]


def test_a_cancelled_wait_consumes_no_event(service):
    run = service.run("""
        await step.wait_for_event("start", type="start")
        tasks = [asyncio.create_task(step.wait_for_event(name, type=name)) for name in "ab"]
        done, pending = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        pending.pop().cancel()
        await step.wait_for_event("pause", type="pause")
        return [done.pop().result().type, (await step.wait_for_event("again", type="a")).payload]
    """)
    run.send("b").send("a", "kept").send("start").until_step("pause", "waiting").parked()
    assert run.send("pause").output() == ["b", "kept"]
    assert run.step("a")["status"] == "terminated"


def test_an_approval_answers_what_waits_now(service):
    run = service.run(GATED).parked()
    assert run.post("approve", comment="ship it").json() == {"step": "approval"}
    assert run.post("reject").status_code == 409
    assert run.output() == ["admin", "deploy-approval", {"approved": True, "comment": "ship it"}]
    assert run.post("approve").status_code == run.post("events", type="x").status_code == 409


def test_an_approval_cannot_be_given_ahead(service):
    run = service.run(
        'await step.wait_for_event("first", type="go")\nawait step.wait_for_event("gate", type="approval")'
    )
    assert run.parked().post("approve").status_code == 409
    run.send("go").until_step("gate", "waiting").parked()


def test_a_rejection_deploys_nothing(service):
    run = service.run(GATED).parked()
    assert run.post("events", type="deploy-approval", payload={"approved": False}).status_code == 422
    run.post("reject", comment="not today").raise_for_status()
    assert run.error().endswith("(Rejected): rejected by admin: not today")
    assert run.statuses() == {"approval": "errored"}


def test_an_approval_times_out(service):
    run = service.run(GATED).parked()
    service.clock.skip(86400)
    assert run.post("approve").status_code == 409
    assert "EventTimeout" in run.error()


def test_of_several_approvals_one_is_named(service):
    run = service.run("""
        await asyncio.gather(*(step.wait_for_event(name, type="approval") for name in ("staging", "production")))
    """).parked()
    refusal = run.post("approve")
    assert refusal.status_code == 409 and "'staging', 'production'" in refusal.json()["detail"]
    run.approve(step="production").until_step("production", "complete")
    assert run.step("staging")["status"] == "waiting"
    run.approve().output()


def test_an_approval_reaches_a_run_that_is_still_busy(service):
    run = service.run("""
        busy = asyncio.create_task(step.run("busy", ws, "sleep 600"))
        await step.wait_for_event("approval", type="approval")
        busy.cancel()
    """)
    assert run.until_step("approval", "waiting").get()["status"] == "running"
    run.approve().output()


def test_no_wake_is_lost_while_runs_park(service):
    project = service.project('return [(await step.wait_for_event("e", type="e")).payload for _ in range(40)]')

    def feed(run):
        for number in range(40):
            run.send("e", number).get()
        return run.output()

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(feed, [project.push() for _ in range(8)])) == [list(range(40))] * 8


def test_a_waiting_run_holds_no_task(start):
    service = start()

    async def tasks():
        return Counter(task.get_coro().__qualname__ for task in asyncio.all_tasks())

    project = service.project('await step.run("build", ws, "touch out")\nawait step.sleep("nap", "1 day")')
    project.push().parked()
    idle = service.call(tasks)
    for run in [project.push() for _ in range(5)]:
        run.parked()
    wait_for(lambda: service.call(tasks) <= idle, lambda: f"these to end: {service.call(tasks) - idle}")


def test_a_waiting_run_holds_no_process_or_mount(start):
    service = start(Forked)
    project = service.project('await step.run("build", ws, "touch out")\nawait step.sleep("nap", "1 day")')

    def processes():
        return psutil.Process(service.process.pid).children(recursive=True)

    for run in [project.push() for _ in range(30)]:
        run.parked()
    # The isolates' jail and template with three spares, and four warm sandboxes with their networks.
    wait_for(lambda: len(processes()) == 2 + 3 + 4 * 2, processes)
    for process in processes():
        with open(f"/proc/{process.pid}/mounts") as mounts:
            assert "upperdir=commands/" not in mounts.read()
