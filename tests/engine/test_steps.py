"""What `step` promises: identity, values, failures, retries, timeouts and cancellation."""

from datetime import datetime

import pytest

pytestmark = pytest.mark.both_stores


def test_a_finished_step_never_runs_again(service):
    run = service.run("""
        import uuid
        print("before")
        first = await step.do("id", lambda: print("made") or uuid.uuid4().hex)
        print("got", first)
        await step.wait_for_event("go", type="go")
        print("after")
        return first
    """)
    first = run.parked().send("go").output()
    assert run.log() == f"before\n==> id\nmade\n==> workflow\ngot {first}\nafter\n"


def test_a_name_may_repeat(service):
    run = service.run("""
        squares = [await step.do("square", lambda n=n: n * n) for n in range(3)]
        await step.wait_for_event("go", type="go")
        return squares
    """)
    assert run.parked().send("go").output() == [0, 1, 4]


def test_the_first_run_gets_the_value_that_a_replay_does(service):
    run = service.run("""
        from datetime import UTC, datetime
        value = await step.do("make", lambda: {"t": (1, 2.5), "b": b"\\xff", "d": datetime(2030, 1, 2, tzinfo=UTC), "$dynwf": "é"})
        print(value)
        await step.wait_for_event("go", type="go")
        print(value)
    """)
    run.parked().send("go").output()
    made = "{'t': [1, 2.5], 'b': b'\\xff', 'd': datetime.datetime(2030, 1, 2, 0, 0, tzinfo=datetime.timezone.utc), '$dynwf': 'é'}\n"
    assert run.log() == made * 2


@pytest.mark.parametrize(
    ("value", "complaint"),
    [
        ("{1, 2}", "type set"),
        ("{1: 2}", "key of type int"),
        ("float('nan')", "nan"),
        ("'x' * 2**20", "DYNWF_MAX_VALUE_BYTES"),
    ],
)
def test_a_result_that_cannot_be_stored_fails_its_step_at_once(service, value, complaint):
    run = service.run(f'await step.do("make", lambda: {value}, retries=3)')
    assert complaint in run.error()
    assert run.step("make")["attempts"] == 1


def test_failures_are_the_same_on_a_replay(service):
    run = service.run("""
        def refuse():
            print("ran")
            raise NonRetryableError("no")
        seen = []
        for make in (
            lambda: step.do("divide", lambda: 1 / 0),
            lambda: step.do("refuse", refuse, retries=5),
            lambda: step.run("command", ws, "echo out; exit 3"),
            lambda: step.do("slow", lambda: asyncio.sleep(100), timeout=0.05),
            lambda: step.wait_for_event("never", type="never", timeout=0),
        ):
            try:
                await make()
            except StepFailed as error:
                result = getattr(error, "result", None)
                seen.append([type(error).__name__, error.step, str(error), result and [result.exit_code, result.stdout]])
        live = await step.do("keep", lambda: seen)
        await step.wait_for_event("go", type="go")
        assert live == seen
        return seen
    """)
    assert run.parked().send("go").output() == [
        ["StepFailed", "divide", "ZeroDivisionError: division by zero", None],
        ["NonRetryableError", "refuse", "no", None],
        ["CommandFailed", "command", "`echo out; exit 3` exited with code 3", [3, "out\n"]],
        ["StepTimeout", "slow", "timed out after 0.05 seconds", None],
        ["EventTimeout", "never", "no 'never' event came within 0 seconds", None],
    ]
    assert run.log("refuse").count("ran") == 1


def test_a_failure_is_not_retried_by_default(service):
    run = service.run('await step.run("test", ws, "false")')
    assert run.error() == ".dynwf/ci.py:7: step 'test' failed (CommandFailed): `false` exited with code 1"
    assert run.step("test")["attempts"] == 1


@pytest.mark.parametrize(
    ("backoff", "hours"), [("constant", [1, 1, 1]), ("linear", [1, 2, 3]), ("exponential", [1, 2, 4])]
)
def test_retries_hibernate_for_their_backoff(service, backoff, hours):
    run = service.run(f"""
        def flaky(context):
            print(context.idempotency_key)
            raise ValueError(context.attempt)
        await step.do("flaky", flaky, retries=Retry(3, delay="1 hour", backoff="{backoff}"))
    """)
    for attempt, delay in enumerate(hours, 1):
        run.until_logged(
            f"attempt {attempt} failed: ValueError: {attempt}; retrying in {delay * 3600} seconds"
        ).parked()
        assert run.step("flaky")["attempts"] == attempt
        service.clock.skip(delay * 3600)
    assert run.error() == ".dynwf/ci.py:8: step 'flaky' failed (StepFailed): ValueError: 4"
    assert run.log("flaky").count(f"{run.id}-0\n") == 4


@pytest.mark.parametrize(
    "blocker", ["await asyncio.sleep(100)", "time.sleep(100)", "while True: pass", "sum(range(10**13))"]
)
def test_a_timed_out_attempt_has_ended_before_the_next(service, blocker):
    run = service.run(f"""
        import time
        async def slow(context):
            if context.attempt == 1:
                {blocker}
            return context.attempt
        return await step.do("slow", slow, timeout=0.5, retries=Retry(1, delay=0))
    """)
    assert run.output() == 2


def test_waiting_for_a_slot_is_not_timed(start):
    service = start(slots=1)
    waiter = service.project('await step.run("short", ws, "true", timeout=2)')
    holder = service.run('await step.run("long", ws, "echo up; sleep 3.5")').until_logged("up")
    run = waiter.push()
    run.output()
    began, ended = (datetime.fromisoformat(run.step("short")[time]) for time in ("started_at", "finished_at"))
    assert (ended - began).total_seconds() > 2
    holder.output()


def test_a_task_group_stops_the_other_steps_at_the_first_failure(service):
    run = service.run("""
        async def fail_on_cue():
            await step.wait_for_event("cue", type="cue")
            await step.run("fails", ws, "false")
        async with asyncio.TaskGroup() as group:
            group.create_task(step.run("endless", ws, "trap 'echo stopped; exit' TERM; echo up; sleep 600 & wait"))
            group.create_task(fail_on_cue())
    """)
    assert "step 'fails' failed" in run.until_logged("up").send("cue").error()
    assert run.step("endless")["status"] == "terminated"
    assert run.log("endless") == "up\nstopped\n"


def test_when_the_run_ends_executing_steps_finish_and_waits_are_cancelled(service):
    run = service.run("""
        await asyncio.gather(step.run("slow", ws, "sleep 0.5"), step.sleep("nap", "1 day"), step.do("bad", lambda: 1 / 0))
    """)
    run.error()
    assert run.statuses() == {"checkout": "complete", "slow": "complete", "nap": "terminated", "bad": "errored"}


def test_all_lets_every_branch_finish(service):
    run = service.run("""
        try:
            await step.all(bad=step.run("bad", ws, "echo '```'; false"), good=step.run("good", ws, "sleep 0.2"))
        except StepFailed as error:
            return summarise(**error.results)
    """)
    report = run.output()
    assert "| bad | ❌ exit code 1 |" in report and "| good | ✅ passed |" in report and "````\n```\n````" in report


@pytest.mark.parametrize(
    ("body", "complaint"),
    [
        ('await step.do("a", lambda: step.sleep("b", 1))', "plain `async def`"),
        ("await self.env.artifacts.fork(change.repo, sha=change.sha)", "called outside a step"),
        ('await step.do("a", lambda: self.env.nothing.here())', "no binding 'nothing'"),
        ('await step.do("a", lambda: self.env.github.merge())', "no method 'merge'"),
        ('await step.do("a", lambda: self.env.artifacts.fork("other/repo", sha=change.sha))', "only its own repo"),
        (
            'await step.do("a", lambda: self.env.artifacts.fork(change.repo, sha=5))',
            "sha: Input should be a valid string",
        ),
        ("await asyncio.sleep(1)", "step.sleep"),
        ("import time; time.sleep(1)", "step.sleep"),
        ('step.do("forgotten", print)', "step 'forgotten' was never awaited"),
        ('await step.do("a", lambda: self.env.github.comment_on_pr("a/b", 1, "") and None)', "never awaited"),
        ('asyncio.gather(step.do("a", lambda: 1 / 0)); await step.do("b", print)', "gather was never awaited"),
        ('asyncio.create_task(step.do("a", lambda: 1 / 0)); await step.sleep("b", 0.2)', "step 'a' failed"),
        ('self.run(event, step); await step.do("deploy", print)', "run() was never awaited"),
        ('import os; await step.do("a", lambda: os.system("false"))', "no files, network or processes"),
        ('open("README.md")', "no files, network or processes"),
        ('await step.do("a", 5)', "needs a function"),
        ('await step.do("a", print, retry=1)', "unknown step option 'retry'"),
        ('await step.sleep("a", "5 fortnights")', "unknown unit 'fortnights'"),
        ('await step.sleep("a", "366 days")', "DYNWF_MAX_WAIT_SECONDS"),
        ('await step.sleep("a\\nb", 1)', "printable characters"),
        ('await asyncio.gather(*[step.do("cell", lambda: v) for v in "ab"])', "reads `v`, which has changed"),
    ],
)
def test_a_mistake_is_explained_at_its_line(service, body, complaint):
    error = service.run(body).error()
    assert error.startswith(".dynwf/ci.py:6: ") and complaint in error


def test_waiting_for_something_that_is_no_step_is_an_error(service):
    assert "can never go on" in service.run("await asyncio.Event().wait()").error()


def test_the_number_of_steps_is_limited(start):
    run = start(max_steps=5).run('while True: await step.do("again", lambda: None)')
    assert "DYNWF_MAX_STEPS" in run.error()
    assert len(run.get()["steps"]) == 5


def test_a_loop_variable_that_a_helper_reads_late_never_runs_the_wrong_cell(service):
    run = service.run("""
        async def cell():
            await run_in_sandbox(ws, "sleep 0.5")
            return await run_in_sandbox(ws, f"echo cell {v}")
        async def sound(value):
            await run_in_sandbox(ws, "sleep 0.5")
            return (await run_in_sandbox(ws, f"echo {value}")).stdout
        tasks = []
        for v in "ab":
            tasks += [asyncio.create_task(step.do(v, lambda: cell())), asyncio.create_task(step.do("s", lambda: sound(v)))]
            await step.sleep("gap", 0.1)
        return [str(outcome)[:30] for outcome in await asyncio.gather(*tasks, return_exceptions=True)]
    """)
    assert run.output()[:2] == ["the step's function reads `v`,", "a\n"] and "cell b" not in run.log("a")


def test_a_blocking_step_harms_no_sibling(service):
    run = service.run("""
        import time
        async def block():
            await step.sleep("later", 0.2)
            await step.do("blocks", lambda: print("ran") or time.sleep(4))
        await asyncio.gather(step.run("quick", ws, "sleep 0.4", timeout=1.5), block())
    """)
    run.output()
    assert run.log("blocks") == "ran\n"
