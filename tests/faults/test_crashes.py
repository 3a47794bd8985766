"""Generated workflows, on an engine that is stopped at generated points."""

import asyncio
from collections import Counter

import pytest
import uvloop
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from ci_service.dynamic import (
    Caller,
    Code,
    create_dynamic_workflow_entrypoint,
    exposed,
    open_platform,
    wrap_workflow_binding,
)
from tests.conftest import disk_folder
from tests.support.tenants import source

pytestmark = pytest.mark.both_stores

INTERPRETER = source("""
    events = []
    async def work(path, milliseconds, fails):
        await env.probe.ran(path)
        await asyncio.sleep(milliseconds / 1000)
        if fails:
            raise NonRetryableError(path)
        return path
    async def go(node, path):
        kind, rest = node
        if kind == "sequence":
            return [await go(part, f"{path}.{n}") for n, part in enumerate(rest)]
        if kind == "loop":
            return [await go(rest[0], f"{path}.{n}") for n in range(len(rest))]
        if kind == "gather":
            return await asyncio.gather(*(go(part, f"{path}.{n}") for n, part in enumerate(rest)))
        if kind == "race":
            tasks = [asyncio.create_task(go(part, f"{path}.{n}")) for n, part in enumerate(rest)]
            try:
                done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
            finally:
                for task in tasks:
                    task.cancel()
            winner = tasks.index(done.pop())
            assert await step.do("witness", lambda: winner) == winner, "the race had another winner on replay"
            return [winner, tasks[winner].result()]
        if kind == "sleep":
            return await step.sleep("sleep", rest / 1000)
        if kind == "event":
            events.append((await step.wait_for_event("event", type="tick")).payload)
            return "event"
        try:
            return await step.do(path, lambda: work(path, rest, kind == "fail"), concurrency="key" if kind == "locked" else None)
        except NonRetryableError as error:
            return f"caught {error}"
    result = await go(params, "p")
    while events[-1:] != ["last"]:
        events.append((await step.wait_for_event("rest", type="tick")).payload)
    return [result, events]
""")

_leaves = st.tuples(st.sampled_from(["do", "fail", "locked", "sleep", "event"]), st.integers(0, 10))
_kinds = st.sampled_from(["sequence", "loop", "gather", "race"])


def _nested(parts):
    return st.tuples(_kinds, st.lists(parts, min_size=2, max_size=3))


programs = _nested(_leaves | _nested(_leaves | _nested(_leaves)))
# After how many more writes, and whether the last of them reaches the disk.
crashes = st.lists(st.tuples(st.integers(1, 12), st.booleans()), min_size=1, max_size=4)


def parts_of(node):
    kind, rest = node
    return [rest[0]] * len(rest) if kind == "loop" else rest


def could_give(node, path, result):
    """Whether a run that nothing interrupts could give this result."""
    kind, rest = node
    if kind == "race":
        return could_give(rest[result[0]], f"{path}.{result[0]}", result[1])
    if isinstance(rest, list):
        pairs = enumerate(zip(parts_of(node), result, strict=True))
        return all(could_give(part, f"{path}.{n}", outcome) for n, (part, outcome) in pairs)
    return result == {"do": path, "locked": path, "fail": f"caught {path}", "sleep": None, "event": "event"}[kind]


def events_wanted(node):
    return sum(map(events_wanted, parts_of(node))) if isinstance(node[1], list) else node[0] == "event"


class Probe:
    def __init__(self):
        self.runs = Counter()

    @exposed
    async def ran(self, caller: Caller, path: str) -> None:
        self.runs[path] += 1


def cut_power(database, writes, lands, stopped, spared):
    """From the given write on, the engine is told nothing and stores nothing. The test's own task is spared."""
    write = database.write

    def failing(*arguments, **options):
        nonlocal writes
        if asyncio.current_task() is spared or (writes := writes - 1) > 0:
            return write(*arguments, **options)
        if writes == 0 and lands:
            write(*arguments, **options)
        stopped.set()
        return asyncio.get_running_loop().create_future()

    database.write = failing


async def run_with_crashes(folder, program, points):
    probe, workflows = Probe(), wrap_workflow_binding({"tenant": "generated"})
    ticks = [*range(events_wanted(program)), "last"]
    unsent, finished, run_id = list(ticks), {}, None

    async def load_runner(context):
        async def load_code():
            return Code.from_source(INTERPRETER)

        return (await context.env.loader.get("interpreter", load_code)).entrypoint("TenantWorkflow", {"probe": probe})

    for point in [*points, None]:
        async with open_platform(folder) as platform:
            engine, stopped = platform.engine, asyncio.Event()
            run_id = run_id or (await workflows.create(platform, params=program)).id
            for step in await engine.database.read(lambda tx: engine.runs.steps(tx, run_id)):  # noqa: B023
                if step.finished_at:
                    finished.setdefault(step.name, probe.runs[step.name])
            if point:
                cut_power(engine.database, *point, stopped, asyncio.current_task())
            async with platform.running(create_dynamic_workflow_entrypoint(load_runner, platform)):
                for _ in range(min(2, len(unsent)) if point else len(unsent)):
                    await workflows.send_event(platform, run_id, type="tick", payload=unsent.pop(0))
                while (
                    point
                    and not stopped.is_set()
                    and (await workflows.status(platform, run_id))["status"] in ("queued", "running")
                ):
                    await asyncio.sleep(0.002)
                if point is None:
                    status = await asyncio.wait_for(platform.wait(run_id), 30)
    return status, ticks, finished, probe.runs


@settings(max_examples=15, suppress_health_check=[HealthCheck.too_slow])
@given(programs, crashes)
def test_crashes_change_nothing_that_a_workflow_can_see(program, points):
    with disk_folder() as folder:
        status, ticks, finished, runs = uvloop.run(run_with_crashes(folder, program, points))
    assert status["status"] == "complete", status["error"]
    result, events = status["output"]
    assert could_give(program, "p", result)
    assert events == ticks, "an event was lost, used twice or taken out of order"
    assert {name: runs[name] for name in finished} == finished, "a finished step ran again"
