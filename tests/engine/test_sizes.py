"""Large runs, values and repos take other paths than small ones, to the same results."""

import asyncio
import gc
import math
import os
import threading
from contextlib import suppress
from pathlib import Path

import sqlalchemy as sa

from ci_service.ci.outputs.tables import test_results as results
from ci_service.engine import runs
from ci_service.engine.tables import logs
from tests.support.waiting import wait_for


def test_a_value_of_many_parts_keeps_its_types_and_its_checks(service):
    tenant = service.tenant("""
        got = await step.wait_for_event("go", type="go")
        await step.do("put", lambda: self.env.storage.put("all", [*event.payload, *got.payload, b"x"]))
        found = await step.do("get", lambda: self.env.storage.get("all"))
        return [len(found), found[0], found[-2], repr(found[-1])]
    """)
    many = [{"n": n} for n in range(4000)]
    run = tenant.start(many).send("go", [*many, {"$dynwf": "bytes"}])
    assert run.output() == [8002, {"n": 0}, {"$dynwf": "bytes"}, "b'x'"]
    refusal = run.post("events", type="go", payload=many * 30)
    assert refusal.status_code == 413 and "DYNWF_MAX_VALUE_BYTES" in refusal.text
    assert "is over the limit of" in run.post("events", type="go", payload=[0] * 2**20).text


def test_other_writes_go_between_the_slices_of_a_deletion(service, monkeypatch):
    monkeypatch.setattr(runs, "_TURN_SECONDS", 0)
    report = "<testsuite>" + "<testcase name='t'/>" * 2500 + "</testsuite>"
    run = service.run('await step.run("test", ws, "true", junit="r.xml", artifacts=["r.xml"])', {"r.xml": report})
    run.output()
    engine = service.parts.engine

    def count(table, *where):
        return service.call(lambda: engine.database.rows(sa.select(sa.func.count()).select_from(table).where(*where)))

    before = count(results)[0][0]
    assert service.call(lambda: engine.database.write(lambda tx: engine.runs.delete_some(tx, [run.id])))
    assert count(results)[0][0] == before
    assert service.http.delete(run.api).status_code == 204 and service.http.get(run.api).status_code == 404
    assert count(results)[0][0] <= before - 2500 and count(logs, logs.c.run_id == run.id) == [(0,)]


def test_a_short_retention_is_kept_to(start):
    service = start(keep_runs_days=120 / 86400)
    run = service.tenant("return 1").start()
    run.output()
    service.clock.skip(121)
    wait_for(lambda: service.http.get(run.api).status_code == 404)


def test_a_base_that_was_removed_as_idle_is_made_again(service):
    project = service.project('return (await step.run("read", ws, "cat file")).stdout', {"file": "text"})
    assert project.push().output() == "text"
    repo = service.call(lambda: service.parts.repos.get(project.name))
    service.call(lambda: service.parts.workspaces.bases(repo.id).remove_unmoved(math.inf))
    assert not list(service.data.glob(f"work/repos/{repo.id}/base?"))
    assert project.start().output() == "text"


def test_pushes_leave_no_pack_open(service):
    project = service.project('await step.run("read", ws, "cat file")', {f"many/{n}": str(n) for n in range(600)})
    for n in range(3):
        project.commit(files={"file": f"version {n}"})
        assert (run := project.push()).output() is None and f"version {n}" in run.log()

    def open_packs():
        gc.collect()  # A pygit2 repository is part of a cycle.
        for descriptor in Path("/proc/self/fd").iterdir():
            with suppress(OSError):
                if (path := os.readlink(descriptor)).startswith(str(service.data)) and ".pack" in path:
                    yield path

    wait_for(lambda: not list(open_packs()), lambda: list(open_packs()), seconds=10)


def test_pages_do_not_wait_behind_work_on_files(service):
    done = threading.Event()

    async def fill_every_thread():
        for _ in range(64):
            asyncio.get_running_loop().run_in_executor(None, done.wait)

    try:
        service.call(fill_every_thread)
        for path in ("/login", "/", "/docs", "/api/v1/openapi.json"):
            assert service.http.get(path, timeout=10).status_code == 200
    finally:
        done.set()


def test_a_half_deleted_run_cannot_be_retried_without_its_artifacts(service, monkeypatch):
    monkeypatch.setattr(runs, "_TURN_SECONDS", 0)
    run = service.run("""
        await step.run("build", ws, "echo built > out", artifacts=["out"])
        await step.run("test", ws, "false")
    """)
    run.error()
    engine = service.parts.engine
    while service.http.get(f"{run.api}/artifacts").json()["items"]:
        assert service.call(lambda: engine.database.write(lambda tx: engine.runs.delete_some(tx, [run.id])))
    assert run.post("retry").status_code == 409
    assert service.http.delete(run.api).status_code == 204
