"""What must hold on PostgreSQL as on SQLite, and across the processes that share one."""

import asyncio
import json
from contextlib import ExitStack
from functools import partial

import pytest
import sqlalchemy as sa

from tests.support.command_line import CommandLine
from tests.support.folders import disk_folder
from tests.support.intake import about, as_app, put_app, runs
from tests.support.projects import Run, deliver
from tests.support.services import InThread
from tests.support.waiting import wait_for


@pytest.fixture(scope="module")
def cluster(postgres):
    """An API node and a worker, on a database whose locale sorts as a dictionary does."""
    postgres.execute(postgres.url(), "CREATE DATABASE english TEMPLATE template0 LOCALE_PROVIDER icu ICU_LOCALE 'en'")
    with ExitStack() as stack:
        shared = {"database_url": postgres.url("english"), "secret_key": "k" * 40, "public_url": "https://ci.test"}
        api = InThread(stack.enter_context(disk_folder()), worker=False, **shared)
        worker = InThread(stack.enter_context(disk_folder()), worker_name="builder", labels=["arm"], **shared)
        worker.clock, worker.github = api.clock, api.github
        yield stack.enter_context(api), stack.enter_context(worker)


def test_a_run_is_started_followed_approved_and_cancelled_away_from_its_worker(cluster):
    api, worker = cluster
    project = api.project("""
        await step.wait_for_event("gate", type="approval")
        await step.run("serve", ws, "echo listening; sleep 60")
    """)
    payload = project.push_payload()
    answers = [deliver(node, "push", payload).json() for node in cluster]
    [listed] = runs(worker, project.name)
    run = Run(api, answers[0]["run_id"]).parked()
    assert listed["id"] == run.id

    seen = []
    with api.http.stream("GET", f"{run.api}/stream", timeout=10) as stream:
        run.approve()
        for line in stream.iter_lines():
            seen += [json.loads(line.removeprefix("data: "))] if line.startswith("data: ") else []
            if "listening\\n" in line:
                run.do("terminate")
    assert sum(event.get("text", "").count("listening\n") for event in seen) == 1
    assert seen[-1]["status"] == "terminated"
    wait_for(lambda: worker.parts.platform.active_runs == 0, seconds=10)

    def ends():
        return [status for status in api.github.statuses if status["state"] != "pending" and run.id in str(status)]

    assert len(wait_for(ends)) == 1


def test_a_schedule_fires_once(cluster):
    api, _ = cluster
    project = api.project()
    project.commit("return change.schedule", attributes="schedules = {'daily': '0 0 * * *'}")
    project.push().output()
    api.clock.skip(86400)

    def fired():
        return [run for run in runs(api, project.name) if run["trigger"] == "schedule"]

    assert Run(api, wait_for(fired)[0]["id"]).output() == "daily"
    assert len(fired()) == 1


def test_an_app_stored_on_one_node_is_used_by_the_other(cluster):
    api, worker = cluster
    project = api.project("pass")
    api.github.installations[7] = {"account": "team", "repos": [project.name]}
    put_app(api)
    wait_for(lambda: worker.parts.forges.app)
    run = as_app(worker, "push", about(project.push_payload(), project.name, api.github.repo_id(project.name), 7))
    run.output()

    def checks():
        return [check["status"] for check in api.github.checks_of(run.id)]

    wait_for(lambda: "completed" in checks())
    assert checks() == ["completed"]
    api.http.delete("/api/v1/github/app").raise_for_status()
    wait_for(lambda: not worker.parts.forges.app)


def test_keys_sort_by_code_point_whatever_the_locale(cluster):
    project = cluster[0].project("""
        for key in ("a/b", "a/B", "A/c", "a/_"):
            await step.do(key, lambda: self.env.storage.put(key, 1))
        return await step.do("list", lambda: self.env.storage.list("a/"))
    """)
    assert project.push().output() == ["a/B", "a/_", "a/b"]


def test_the_command_line_lists_workers_and_reserves_a_label(cluster, folder):
    dynwf = CommandLine(cluster[0], folder)
    project = cluster[0].project('await step.run("build", ws, "true", runs_on="arm")')
    [row] = dynwf("workers").stdout.splitlines()[1:]
    assert row.split()[0:3:2] == ["builder", "ready"] and " arm " in row
    dynwf("label", "reserve", "arm", "--env", "production", "--repo", project.name)
    assert dynwf.json("label", "list") == [{"label": "arm", "repo": project.name, "environment": "production"}]
    assert "is reserved" in project.push().error()
    dynwf("label", "release", "arm")
    assert "not reserved" in dynwf.refusal("label", "release", "arm")
    assert dynwf.json("label", "list") == []


@pytest.mark.both_stores
def test_no_number_or_text_in_a_request_is_too_much_for_the_store(service):
    project = service.project("pass")
    run = project.push()
    run.output()
    lists = [f"{project.api}/{name}" for name in ("deployments", "deliveries")]
    lists += [f"{run.api}/{name}" for name in ("artifacts", "tests")] + ["/api/v1/sessions", "/api/v1/audit"]
    assert {path: service.http.get(path, params={"cursor": "9" * 18}).status_code for path in lists} == dict.fromkeys(
        lists, 200
    )
    assert service.http.get(f"{run.api}/stream", params={"after": 2**63 - 1}).status_code == 204
    assert service.http.get("/api/v1/runs/a%00b").status_code == 404


@pytest.mark.both_stores
def test_a_size_may_pass_32_bits_and_its_sum_is_an_integer(service):
    total = sa.select(sa.func.sum(sa.cast(2**40, sa.Integer)))
    [(size,)] = service.call(partial(service.parts.engine.database.rows, total))
    assert (size, type(size)) == (2**40, int)


@pytest.mark.both_stores
def test_a_sent_statement_that_fails_takes_only_its_own_write_and_a_drop_takes_none(service):
    database, notes = service.parts.engine.database, sa.table("notes", sa.column("id", sa.Integer))
    insert = notes.insert()

    async def write():
        await database.write(lambda tx: tx.execute(sa.text("CREATE TABLE notes (id INTEGER PRIMARY KEY)")))
        writes = [database.write(lambda tx, id=id: tx.send(insert, {"id": id})) for id in (1, 1, 2)]
        outcomes = await asyncio.gather(*writes, return_exceptions=True)
        for _ in range(10):  # Often enough for the driver to prepare it.
            stored = await database.write(lambda tx: tx.execute(sa.select(notes).order_by("id")).scalars().all())
        await database.write(lambda tx: tx.execute(sa.text("DROP TABLE notes")))
        return list(map(type, outcomes)), stored, await database.write(lambda tx: tx.execute(sa.select(1)).scalar())

    assert service.call(write) == ([type(None), sa.exc.IntegrityError, type(None)], [1, 2], 1)
