"""Pause, resume, terminate, restart, retry and retention."""

import pytest

from tests.support.waiting import wait_for

pytestmark = pytest.mark.both_stores

DAY = 86400


def test_a_pause_lets_running_steps_finish_and_starts_no_more(service):
    tenant = service.tenant("""
        async def held():
            print("began")
            while not await env.storage.get("released"):
                await asyncio.sleep(0.01)
        if params:
            return await step.do("release", lambda: env.storage.put("released", True))
        await step.do("first", held)
        await step.do("second", lambda: None)
    """)
    run = tenant.start().until_logged("began").do("pause")
    assert run.get()["status"] == "running"
    tenant.start(True)
    run.until("paused")
    assert run.statuses() == {"first": "complete"}
    run.do("resume").output()
    assert run.log("first") == "began\n" and run.statuses()["second"] == "complete"


def test_a_resume_before_the_pause_has_taken_hold_disturbs_nothing(service):
    run = service.run('await step.run("a", ws, "echo began; sleep 0.5")\nawait step.run("b", ws, "true")')
    run.until_logged("began").do("pause").do("pause").do("resume").output()
    assert run.log("a") == "began\n"


def test_a_pause_freezes_timers_and_keeps_events(service):
    run = service.tenant("""
        got = await asyncio.gather(step.sleep("nap", "2 days"), step.wait_for_event("gate", type="approval", timeout="2 days"))
        return got[1].payload["approved"]
    """).start()
    run.parked()
    service.clock.skip(DAY)
    run.do("pause")
    service.clock.skip(3 * DAY)
    assert run.approve().get()["status"] == "paused" and set(run.statuses().values()) == {"waiting"}
    run.do("resume").until_step("gate", "complete").parked()
    service.clock.skip(DAY)
    assert run.output() is True


def test_a_consumed_event_is_not_delivered_again_after_a_pause(service):
    run = service.tenant('return [(await step.wait_for_event(name, type="e")).payload for name in "ab"]').start()
    run.send("e", 1).until_step("b", "waiting").do("pause").until("paused")
    assert run.do("resume").parked().step("b")["status"] == "waiting"
    assert run.send("e", 2).output() == [1, 2]


def test_a_finished_sleep_until_does_not_throw_on_replay(service):
    run = service.tenant("""
        from datetime import timedelta
        await step.sleep_until("soon", event.timestamp + timedelta(hours=1))
        await step.wait_for_event("go", type="go")
        return "woke"
    """).start()
    run.parked()
    service.clock.skip(7200)
    assert run.until_step("go", "waiting").parked().send("go").output() == "woke"


def test_five_mins_is_five_minutes(service):
    run = service.tenant(
        'import time\nbegan = time.time()\nawait step.sleep("nap", "5 mins")\nreturn time.time() - began'
    ).start()
    run.parked()
    service.clock.skip(300)
    assert 300 <= run.output() < 330


def test_no_kind_of_run_stalls_after_the_service_restarts(start):
    service = start(isolates=2)
    tenant = service.tenant("""
        async def once_slow():
            if await env.storage.increment(event.instance_id) == 1 and not await env.storage.get("restarted"):
                print("stalled")
                await asyncio.sleep(600)
        def once_failing(context):
            assert context.attempt > 1
        await {
            "sleep": lambda: step.sleep("a", "1 hour"),
            "event": lambda: step.wait_for_event("a", type="go"),
            "retry": lambda: step.do("a", once_failing, retries=Retry(1, delay="1 hour")),
            "running": lambda: step.do("a", once_slow),
            "queued": lambda: step.do("a", lambda: None),
        }[params]()
    """)
    runs = [tenant.start(kind).parked() for kind in ("sleep", "event", "retry", "event")]
    runs[3].do("pause")
    runs += [tenant.start("running").until_logged("stalled") for _ in range(2)] + [tenant.start("queued")]
    assert runs[-1].get()["status"] == "queued"
    service.stop()
    service.start()
    runs[1].send("go")
    runs[3].send("go").do("resume")
    service.clock.skip(3600)
    assert [run.output() for run in runs] == [None] * 7


def test_terminate_stops_a_command_and_tells_the_commit(service):
    project = service.project('await step.run("a", ws, "echo up; sleep 600", concurrency="k")')
    run = project.push().until_logged("up")
    assert run.post("terminate").json()["status"] == "terminated" and run.step("a")["status"] == "terminated"
    wait_for(lambda: [s["description"] for s in service.github.statuses_of(project.name)[-1:]] == ["Terminated"])
    project.push().until_logged("up").do("terminate")  # It got the key, so the first command has ended.
    assert [run.post(action).status_code for action in ("terminate", "pause", "resume")] == [409] * 3


def test_a_restart_runs_a_step_and_all_that_awaited_it_and_keeps_the_rest_with_their_files(service):
    run = service.run("""
        def make(name):
            return step.run(name, ws, f"echo $RANDOM$RANDOM >> {name}")
        await make("install")
        async def branch():
            await make("build")
            await make("package")
        await asyncio.gather(branch(), make("lint"))
        return (await step.run("show", ws, "cat install build package lint")).stdout.split()
    """)
    before = run.output()
    after = run.do("restart", from_step="build").output()
    assert [old == new for old, new in zip(before, after, strict=True)] == [True, False, False, True]
    assert sorted(step["name"] for step in run.get()["steps"]) == [
        "build",
        "checkout",
        "install",
        "lint",
        "package",
        "show",
    ]
    assert set(run.do("restart").output()).isdisjoint(after)
    assert run.post("restart", from_step="nothing").status_code == 404


def test_a_retry_runs_only_the_failed_cell_though_the_cells_share_names(service):
    tenant = service.tenant("""
        one_at_a_time = asyncio.Semaphore(1)
        async def work(what, cell):
            count = await env.storage.increment(f"{what} {cell}")
            assert (what, cell, count) != ("test", "a", 1)
            return f"{what} {cell} {count}"
        async def cell(name):
            async with one_at_a_time:
                return [await step.do(what, lambda what=what: work(what, name)) for what in ("build", "test", "report")]
        results = await step.all(a=cell("a"), b=cell("b"))
        await step.wait_for_event("go", type="go")
        return results
    """)
    run = tenant.start()
    run.error()
    assert run.do("retry").parked().send("go").output() == {
        "a": ["build a 1", "test a 2", "report a 1"],
        "b": ["build b 1", "test b 1", "report b 1"],
    }
    assert run.post("retry").status_code == 409


def test_a_restart_of_one_cell_leaves_the_others_results_with_their_own_cells(service):
    run = service.tenant("""
        async def count(key):
            return f"{key} {await env.storage.increment(key)}"
        async def cell(name):
            return [await step.do(what, lambda what=what: count(f"{what} {name}")) for what in ("write", "read")]
        cells = await asyncio.gather(*map(cell, "abc"))
        await step.wait_for_event("go", type="go")
        return cells
    """).start()
    run.parked().do("restart", from_step=0).parked().do("restart", from_step=2).parked()
    assert run.send("go").output() == [["write a 2", "read a 2"], ["write b 1", "read b 1"], ["write c 2", "read c 2"]]


def test_a_retry_keeps_the_idempotency_key_and_a_restart_does_not(service):
    run = service.tenant("""
        async def charge(context):
            print(context.idempotency_key)
            assert await env.storage.increment("tries") > 1
        await step.do("charge", charge)
    """).start()
    run.error()
    run.do("retry").output()
    run.do("restart", from_step="charge").output()
    first, retried, restarted = (line for line in run.log("charge").splitlines() if line.startswith(run.id))
    assert first == retried != restarted


def test_a_restart_asks_again_for_an_approval_that_came_after_its_step(service):
    run = service.tenant("""
        await step.do("build", lambda: None)
        await step.wait_for_event("gate", type="approval")
        await step.do("deploy", lambda: print("deployed"))
    """).start()
    run.parked().do("reject").error()
    run.do("retry").parked().approve().output()
    run.do("restart", from_step="deploy").output()
    run.do("restart", from_step="build").parked()
    assert run.log().count("deployed") == 2 and run.statuses() == {"build": "complete", "gate": "waiting"}


def test_a_restart_waits_for_the_old_command_to_stop(service):
    script = "trap 'sleep 0.5; exit' TERM; date +%s.%N; sleep 600 & wait"
    run = service.run(f'await step.run("a", ws, {script!r})')
    wait_for(lambda: run.step("a")["status"] == "running" and run.log("a"))
    run.do("restart")
    first, second = wait_for(lambda: len(times := run.log("a").split()) == 2 and times)
    assert float(second) - float(first) >= 0.5
    run.do("terminate")


def test_a_retry_after_terminate_takes_up_the_cancelled_steps(service):
    run = service.tenant(
        'await step.do("a", lambda: print("once"))\nreturn (await step.wait_for_event("b", type="b")).payload'
    ).start()
    assert run.parked().do("terminate").do("retry").parked().send("b", 1).output() == 1
    assert run.log("a") == "once\n"


def test_finished_runs_expire_and_unfinished_ones_lose_nothing(start):
    service = start()
    body = 'await step.run("build", ws, "echo x > out")\nWAIT\nreturn (await step.run("use", ws, "cat out")).stdout'
    finished = service.run(body.replace("WAIT", ""))
    parked = service.run(body.replace("WAIT", 'await step.wait_for_event("go", type="go", timeout="1 year")')).parked()
    finished.output()
    service.clock.skip(8 * DAY)
    wait_for(lambda: not (service.data / "work/runs" / finished.id).exists())
    refusal = finished.post("restart", from_step="use")
    assert refusal.status_code == 409 and "DYNWF_KEEP_FILES_DAYS" in refusal.text
    assert finished.do("restart", from_step="build").output() == "x\n"
    service.clock.skip(31 * DAY)
    wait_for(lambda: service.http.get(finished.api).status_code == 404)
    assert service.http.delete(parked.api).status_code == 409
    assert parked.send("go").output() == "x\n"
    assert [service.http.delete(parked.api).status_code for _ in range(2)] == [204, 404]


def test_branches_keep_their_random_values_through_a_restart(service):
    run = service.tenant("""
        import uuid
        async def branch(name):
            await step.do(f"first {name}", lambda: None)
            token = uuid.uuid4().hex
            return [token, await step.do(f"save {name}", lambda: token)]
        return await asyncio.gather(branch("x"), branch("y"))
    """).start()
    before = run.output()
    assert run.do("restart", from_step="first x").output() == before and before[0] != before[1]
    assert run.do("restart").output() != before


def test_a_failed_step_keeps_its_key_behind_a_rolled_back_one(service):
    run = service.tenant("""
        await step.do("reserve", lambda: None, rollback=lambda result: None)
        await step.do("charge", lambda context: print(context.idempotency_key) or 1 / 0)
    """).start()
    for _ in range(2):
        run.error()
        run.do("retry")
    run.error()
    keys = [line for line in run.log("charge").splitlines() if line.startswith(run.id)]
    assert len(keys) == 3 and len(set(keys)) == 1


def test_a_retry_does_not_repeat_what_followed_a_handled_timeout(service):
    run = service.tenant("""
        try:
            await step.wait_for_event("coupon", type="coupon", timeout=0)
        except EventTimeout:
            await step.do("charge", lambda: print("charged"))
        await step.do("mail", lambda: 1 / 0)
    """).start()
    run.error()
    run.do("retry").error()
    assert run.log("charge") == "charged\n"
