"""The limits on what a workflow's own code may make, with the settings lowered."""

import pytest

from ci_service.ci.repos.ref_storage import remove_abandoned_storage
from tests.conftest import disk_folder
from tests.support.projects import deliver
from tests.support.services import InThread


@pytest.fixture(scope="module")
def small():
    limits = {"max_log_bytes": 10_000, "max_storage_bytes": 10_000, "max_results_bytes": 10_000}
    with disk_folder() as folder, InThread(folder, **limits) as service:
        yield service


@pytest.mark.parametrize("printing", ['print("x" * 3999)', 'await step.do("a", lambda: print("x" * 3999))'])
def test_what_a_run_prints_is_counted_once_over_all_its_wakes(small, printing):
    run = small.tenant(f"""
        for _ in range(3):
            {printing}
            await step.wait_for_event("go", type="go")
    """).start()
    run.parked().send("go").parked().send("go")
    assert "printed over 10000 bytes (DYNWF_MAX_LOG_BYTES)" in run.error() and run.log().count("x" * 3999) == 2
    assert run.do("retry").parked().log().count("x" * 3999) == 3


def test_storage_that_is_full_refuses_growth_and_keeps_what_it_has(small):
    body = """
        async def fill():
            store = env.storage
            await store.put("a", "x" * 4000)
            await store.put("b", "x" * 4000)
            await store.put("b", "y" * 5000)
            try:
                await store.put("a", "z" * 5000)
            except StepFailed as error:
                kept = await store.get("a") == "x" * 4000
                await store.delete("b")
                await store.put("a", "z" * 9000)
                return [str(error), kept]
        return await step.do("fill", fill)
    """
    for _ in range(2):  # Each tenant has its own.
        error, kept = small.tenant(body).start().output()
        assert "over the limit of 10000 (DYNWF_MAX_STORAGE_BYTES)" in error and kept


@pytest.mark.both_stores
def test_a_deleted_branchs_storage_goes_with_its_last_run(service):
    project = service.project('return await step.do("count", lambda: self.env.storage.increment("builds"))')

    def push(branch):
        project.git("branch", "--force", branch)
        run = project.push(f"refs/heads/{branch}")
        run.output()
        return run

    def sweep():
        service.call(lambda: service.parts.engine.database.write(remove_abandoned_storage))

    first = {branch: push(branch) for branch in ("gone", "back", "has-a-run", "idle")}
    for branch in ("gone", "back", "has-a-run"):
        deliver(
            service, "push", project.push_payload(f"refs/heads/{branch}") | {"after": "0" * 40, "head_commit": None}
        )
    again = push("back")
    sweep()
    for run in (first["gone"], first["back"], again, first["idle"]):
        service.http.delete(run.api).raise_for_status()
    sweep()
    assert {branch: push(branch).output() for branch in first} == {"gone": 1, "back": 3, "has-a-run": 2, "idle": 2}


def test_a_gather_after_a_gather_stores_what_it_awaited_once(service):
    run = service.tenant("""
        for name in ("first", "second"):
            await asyncio.gather(*(step.do(f"{name} {n}", lambda: None) for n in range(40)))
        await step.wait_for_event("go", type="go")
    """).start()
    first, *rest = run.parked().get()["steps"][40:80]
    assert first["after"] == list(range(40)) and all((s["after"], s["beside"]) == ([], 40) for s in rest)
    run.send("go").output()

    def repeated(step):
        before = {step["name"]: step["finished_at"] for step in run.get()["steps"]}
        after = run.do("restart", from_step=step).parked().send("go").until("complete")["steps"]
        return {step["name"] for step in after if step["finished_at"] != before[step["name"]]}

    assert repeated("second 0") == {"second 0", "go"}
    assert repeated("second 7") == {"second 7", "go"}
    assert repeated("first 3") == {"first 3", *(f"second {n}" for n in range(40)), "go"}


def test_every_step_after_a_wide_gather_sees_its_files(service):
    run = service.run("""
        await asyncio.gather(step.run("write", ws, "echo made > file"), *(step.do("idle", lambda: None) for _ in range(40)))
        return await asyncio.gather(*(step.do("read", lambda: read_file(ws, "file")) for _ in range(2)))
    """)
    assert run.output() == ["made\n", "made\n"]


@pytest.mark.parametrize("size", [3000, 4000])
def test_results_and_events_count_together_across_wakes(small, size):
    tenant = small.tenant("""
        await step.do("before", lambda: event.payload)
        await step.wait_for_event("go", type="go")
        await step.do("after", lambda: event.payload)
    """)
    run = tenant.start("x" * size).parked().send("go", "x" * size)
    if size * 3 < 10_000:
        assert run.output() is None
    else:
        assert "over 10000 bytes (DYNWF_MAX_RESULTS_BYTES)" in run.error()
