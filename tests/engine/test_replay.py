"""A woken run is where it was."""

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from tests.support.projects import pipeline
from tests.support.waiting import wait_for

pytestmark = pytest.mark.both_stores


def test_the_clock_and_randomness_repeat_outside_steps_only(service):
    run = service.run("""
        import datetime, os, random, secrets, time, uuid
        def draw():
            return repr([
                time.time(), time.monotonic_ns(), time.strftime("%c"), datetime.datetime.now(), datetime.date.today(),
                random.random(), random.Random().random(), uuid.uuid4(), secrets.token_hex(), os.urandom(4),
                list({"a", "b", "c", "d", "e"}),
            ])
        await step.do("uses randomness", draw)
        drawn = draw()
        live = await step.do("keep", lambda: drawn)
        await step.wait_for_event("go", type="go", timeout="30 days")
        inside = [await step.do("inside", lambda: [random.random(), uuid.uuid4().hex]) for _ in range(2)]
        return [live == drawn, inside[0] != inside[1], drawn]
    """).parked()
    service.clock.skip(2 * 86400)
    assert run.send("go").output()[:2] == [True, True]


def test_runs_do_not_share_randomness(service):
    project = service.project('import random\nreturn [random.random(), await step.do("r", random.random)]')
    assert len({number for _ in range(3) for number in project.push().output()}) == 6


def test_code_that_takes_another_path_stops_before_any_new_step(service):
    run = service.run("""
        flag = []
        await step.do("sets the flag", lambda: flag.append(1))
        await step.do("live" if flag else "deploy", lambda: print("ran"))
        await step.wait_for_event("go", type="go")
    """)
    error = run.parked().send("go").error()
    assert "ReplayMismatch" in error and "'live'" in error
    assert "deploy" not in run.statuses()


_leaves = st.tuples(st.sampled_from(["do", "fail", "sleep"]), st.integers(0, 8)) | st.just(("event", 0))
_programs = st.recursive(
    _leaves,
    lambda parts: st.tuples(st.sampled_from(["each", "gather", "race"]), st.lists(parts, min_size=2, max_size=3)),
)
_INTERPRETER = """
    trace = []
    async def work(path, milliseconds, fails):
        print("ran", path)
        await asyncio.sleep(milliseconds / 1000)
        assert not fails
    async def go(node, path):
        kind, rest = node
        if kind == "each":
            for n, part in enumerate(rest):
                await go(part, f"{path}.{n}")
        elif kind in ("gather", "race"):
            tasks = [asyncio.create_task(go(part, f"{path}.{n}")) for n, part in enumerate(rest)]
            try:
                await asyncio.wait(tasks, return_when="FIRST_COMPLETED" if kind == "race" else "ALL_COMPLETED")
            finally:
                for task in tasks:
                    task.cancel()
        elif kind == "sleep":
            await step.sleep("leaf", rest / 1000)
        elif kind == "event":
            path += f" {(await step.wait_for_event('leaf', type='tick')).payload}"
        else:
            try:
                await step.do("leaf", lambda: work(path, rest, kind == "fail"))
            except StepFailed:
                path += " failed"
        trace.append(path)
    await go(PROGRAM, "top")
    live = await step.do("keep", lambda: list(trace))
    await step.wait_for_event("last", type="last")
    return [live, trace[:len(live)]]
"""


@settings(max_examples=30, suppress_health_check=[HealthCheck.too_slow, HealthCheck.function_scoped_fixture])
@given(_programs)
def test_a_replay_meets_outcomes_in_the_order_that_the_first_run_did(service, program):
    run = service.project(files={".dynwf/ci.py": pipeline(_INTERPRETER.replace("PROGRAM", repr(program)))}).push()
    ticks = 0
    while run.parked().step("last")["status"] is None:
        run.send("tick", ticks := ticks + 1)
    live, replayed = wait_for(lambda: run.parked().send("last").output())
    assert live == replayed
    ran = [line for line in run.log().splitlines() if line.startswith("ran ")]
    assert len(ran) == len(set(ran))
    used = sorted(int(entry.split()[1]) for entry in live if entry.split()[-1].isdigit())
    assert used == list(range(1, ticks + 1))
