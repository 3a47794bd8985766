"""`rollback=`."""

import pytest

pytestmark = pytest.mark.both_stores

SAGA = """
    def undo(result):
        print("undid", result)
    await step.do("flight", lambda: "F1", rollback=undo)
    await step.do("no rollback", lambda: None)
    await step.do("hotel", lambda: b"H1", rollback=undo)
    await step.wait_for_event("go", type="go")
    await step.do("car", lambda: env.storage.get("cars"), rollback=undo)
    if await step.do("pay", lambda: env.storage.increment("payments")) == 1:
        raise ValueError("declined")
"""


def _undone(run):
    return [line for line in run.log().splitlines() if line.startswith("undid")]


def test_rollbacks_run_newest_first_with_their_steps_results(service):
    run = service.tenant(SAGA).start().parked().send("go")
    assert run.error() == "workflow.py:14: ValueError: declined"
    assert _undone(run) == ["undid None", "undid b'H1'", "undid F1"]
    assert list(run.statuses())[-3:] == ["rollback car", "rollback hotel", "rollback flight"]


def test_a_retry_runs_the_rolled_back_steps_again(service):
    run = service.tenant(SAGA).start().parked().send("go")
    run.error()
    run.do("retry").parked().send("go").output()
    assert len(_undone(run)) == 3 and not any(name.startswith("rollback") for name in run.statuses())


def test_nothing_is_rolled_back_on_terminate(service):
    run = service.tenant(SAGA).start().parked().do("terminate")
    assert _undone(run) == []


def test_a_step_that_finishes_after_the_failure_is_rolled_back_and_the_failed_one_is_not(service):
    run = service.tenant("""
        await asyncio.gather(
            step.do("slow", lambda: asyncio.sleep(0.2, "slow"), rollback=lambda result: print("undid", result)),
            step.do("bad", lambda: 1 / 0, rollback=lambda result: print("undid bad")),
        )
    """).start()
    run.error()
    assert _undone(run) == ["undid slow"]


def test_a_rollback_is_durable_and_retried_and_its_failure_is_reported(start):
    service = start()
    run = service.tenant("""
        await step.do("a", lambda: 1, rollback=lambda result: print("undid a"))
        await step.do("b", lambda: 2, rollback=lambda result: {}["b"], retries=Retry(1, delay="1 hour"))
        await step.do("c", lambda: 3, rollback=lambda result: print("undid c"))
        raise ValueError("no")
    """).start()
    assert _undone(run.parked()) == ["undid c"]
    service.stop()
    service.clock.skip(3600)
    service.start()
    assert run.error() == "workflow.py:9: ValueError: no; then 'rollback b' failed: KeyError: 'b'"
    assert _undone(run) == ["undid c", "undid a"] and run.step("rollback b")["attempts"] == 2


def test_a_rollback_sees_its_steps_files(service):
    run = service.run("""
        await step.run("deploy", ws, "echo v2 > live", rollback=lambda result: run_in_sandbox(ws, "echo undid $(cat live)"))
        await step.run("later", ws, "echo v3 > live")
        await step.run("smoke", ws, "false")
    """)
    assert "step 'smoke' failed" in run.error() and _undone(run) == ["undid v2"]
