"""Any tenant's workflow: uploads, runs, `fetch`, storage and children."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.projects import Run
from tests.support.tenants import source
from tests.support.waiting import wait_for

pytestmark = pytest.mark.both_stores

TRY = """
    async def attempt():
        try:
            return await eval(params, {**globals(), "env": env})
        except NonRetryableError as error:
            return str(error)
    return await step.do("try", attempt)
"""


def test_a_run_sees_its_params_alone(service):
    tenant = service.tenant("return [params, event.instance_id]")
    forged = {"__workerLoaderMetadata": {"tenant": "other", "repo": 1}, "params": "é", "$dynwf": "Change"}
    run = tenant.start(forged)
    assert run.output() == [forged, run.id] and run.get()["tenant"] == tenant.id


def test_a_run_stays_on_the_code_that_it_started_with(start):
    service = start()
    tenant = service.tenant('await step.wait_for_event("go", type="go")\nreturn "old"')
    run = tenant.start().parked()
    tenant.upload('return "new"')
    service.stop()
    service.start()
    assert (run.send("go").output(), tenant.start().output()) == ("old", "new")


@pytest.mark.parametrize(
    ("text", "line", "complaint"),
    [
        (source("pass\nx = (")[:-1], 7, "SyntaxError"),
        ("\n\nimport numpy", 3, "ModuleNotFoundError"),
        ("x = 1", 1, "no `class TenantWorkflow"),
        (source("pass").replace("async ", ""), 4, "async def"),
        ("import os\nos._exit(0)", None, "exited"),
    ],
)
def test_a_source_that_does_not_load_replaces_nothing(service, text, line, complaint):
    tenant = service.tenant("return 1")
    response = service.http.put(tenant.api, json={"source": text})
    assert (response.status_code, response.json()["line"]) == (422, line) and complaint in response.json()["detail"]
    assert tenant.start().output() == 1


def test_a_source_loads_as_people_save_it(service):
    tenant = service.tenant()
    service.http.put(
        tenant.api, json={"source": "\ufeff" + source('return "é"').replace("\n", "\r\n")}
    ).raise_for_status()
    assert tenant.start().output() == "é"


def test_limits_are_named(service):
    tenant = service.tenant()
    for response, setting in (
        (service.http.put(tenant.api, json={"source": "#" * (2**21 + 1)}), "DYNWF_MAX_SOURCE_BYTES"),
        (service.http.post(f"{tenant.api}/runs", json={"params": "x" * 2**20}), "DYNWF_MAX_VALUE_BYTES"),
        (tenant.fetch(method="POST", content=bytes(2**20 + 1)), "DYNWF_MAX_VALUE_BYTES"),
    ):
        assert response.status_code == 413 and setting in response.json()["detail"]
    assert service.http.put("/api/v1/tenants/a b", json={"source": "x"}).status_code == 422
    assert service.http.post("/api/v1/tenants/nobody/runs").status_code == 404


def test_own_ids_are_unique_within_a_tenant(service):
    one, other = service.tenant(), service.tenant()
    run = one.start(id="order 1")
    assert service.http.post(f"{one.api}/runs", json={"id": "order 1"}).status_code == 409
    assert other.start(id="order 1").id != run.id and run.get()["key"] == "order 1"


def test_a_batch_is_whole_and_can_be_sent_again(service):
    tenant = service.tenant("return params")

    def batch(*runs):
        return service.http.post(f"{tenant.api}/runs/batch", json={"runs": runs})

    assert batch({"params": 1}, {"params": "x" * 2**20}).status_code == 413 and tenant.runs() == []
    assert batch(*[{}] * 101).status_code == 422
    first, again = (batch({"params": 1, "id": "a"}, {"params": 2, "id": "b"}).json()["items"] for _ in range(2))
    assert first == again and [Run(service, item["id"]).output() for item in first] == [1, 2]


def test_print_and_logging_are_captured_once(service):
    run = service.tenant("""
        import logging
        logging.getLogger("shop").info("outside")
        await step.do("a", lambda: logging.getLogger("shop").warning("inside") or print("printed"))
        await step.wait_for_event("go", type="go")
    """).start()
    run.parked().send("go").output()
    assert run.log() == "INFO:shop:outside\n==> a\nWARNING:shop:inside\nprinted\n"


def test_fetch_starts_and_signals_runs(service):
    tenant = service.tenant(
        'return [params, (await step.wait_for_event("paid", type="paid")).payload]',
        """
        async def fetch(request, env):
            if request.path == "/orders":
                instance = await env.workflows.create(params=await request.json(), id=request.query["id"])
                return Response.json({"id": instance.id}, status=201)
            instance = await env.workflows.get(request.path.split("/")[2])
            if request.method == "PUT":
                await instance.send_event(type="paid", payload=await request.text())
            return Response.json(await instance.status())
        """,
    )
    created = tenant.fetch("/orders?id=7", "POST", json={"sku": 1})
    run = Run(service, created.json()["id"]).parked()
    assert created.status_code == 201 and tenant.fetch("/orders/7").json()["status"] == "waiting"
    tenant.fetch(f"/orders/{run.id}", "PUT", content="€5")
    run.output()
    assert tenant.fetch("/orders/7").json() == {
        "id": run.id,
        "status": "complete",
        "output": [{"sku": 1}, "€5"],
        "error": None,
    }


def test_fetch_gets_no_credentials_and_sets_none(service):
    tenant = service.tenant(
        more="""
        async def fetch(request, env):
            print("asked for", request.path)
            seen = ",".join(sorted(request.headers)) + " " + request.headers["content-type"]
            return Response(request.body, headers={"Set-Cookie": "a=b", "X-Seen": seen, "X-Accel-Redirect": "/x"})
        """
    )
    response = tenant.fetch("/a b", "POST", content=b"\xff\0", headers={"Cookie": "c=d", "Content-Type": "image/png"})
    assert response.content == b"\xff\0" and response.headers["x-seen"].endswith(" image/png")
    assert "authorization" not in response.headers["x-seen"] and "cookie" not in response.headers["x-seen"]
    assert {"set-cookie", "x-accel-redirect"}.isdisjoint(response.headers)
    assert response.headers["content-security-policy"] == "sandbox"
    assert service.http.get(f"{tenant.api}/logs").text == "asked for /a b\n"
    assert tenant.fetch(headers={"Authorization": ""}).status_code == 401


@pytest.mark.parametrize(
    ("handler", "status", "complaint"),
    [
        ("", 404, "defines no"),
        ("async def fetch(request, env): 1 / 0", 502, "workflow.py:7: ZeroDivisionError"),
        ("async def fetch(request, env): return {}", 502, "must return a dynwf.Response"),
        ("async def fetch(request, env): return Response(headers={'x': 'a\\r\\nb: c'})", 502, "on one line"),
        ("async def fetch(request, env): await asyncio.sleep(600)", 502, "did not answer within 1 seconds"),
    ],
)
def test_a_failed_fetch_says_why(start, handler, status, complaint):
    response = start(isolate_cpu_seconds=1).tenant(more=handler).fetch()
    assert response.status_code == status and complaint in response.json()["detail"]


@pytest.mark.parametrize(
    "call", ["status()", "terminate()", "pause()", "restart()", "retry()", "resume()", "send_event(type='go')"]
)
def test_a_tenant_cannot_reach_anothers_instance(service, call):
    victim = service.tenant('await step.wait_for_event("go", type="go")').start(id="known").parked()
    tenant = service.tenant(TRY)
    for id in (victim.id, "known"):
        for expression in (f"env.workflows.get({id!r})", f"WorkflowInstance({id!r}).{call}"):
            assert tenant.start(expression).output() == f"there is no instance {id!r}"
    assert victim.get()["status"] == "waiting"


def test_a_tenant_has_only_its_own_bindings(service):
    tenant = service.tenant(TRY)
    assert tenant.start("run_in_sandbox(None, 'id')").output() == "commands run only in CI pipelines"
    assert "has no method 'add'" in tenant.start("env.workflows.add()").output()
    assert "metadata: Unexpected keyword" in tenant.start("env.workflows.create(metadata={})").output()


def test_storage_is_durable_atomic_and_the_tenants_own(service):
    body = """
        async def use():
            await env.storage.put("b/1", {"bytes": b"x"})
            await env.storage.put("B/2", None)
            await env.storage.put("gone", 1)
            deleted = [await env.storage.delete("gone"), await env.storage.delete("gone")]
            await asyncio.gather(*(env.storage.increment("count") for _ in range(20)))
            listed = [await env.storage.list(), await env.storage.list("b/"), await env.storage.list(after="B/2", limit=1)]
            return [deleted, listed, await env.storage.get("b/1") == {"bytes": b"x"}, await env.storage.get("gone", 5)]
        return [*await step.do("use", use), await step.do("count", lambda: env.storage.get("count"))]
    """
    tenant, expected = service.tenant(body), [[True, False], [["B/2", "b/1", "count"], ["b/1"], ["b/1"]], True, 5]
    assert tenant.start().output() == service.tenant(body).start().output() == [*expected, 20]
    assert tenant.start().output() == [*expected, 40]


def test_children_run_and_report_back(service):
    tenant = service.tenant("""
        if params:
            parent = WorkflowInstance(params["parent"])
            return await step.do("report", lambda: parent.send_event(type="done", payload=params["n"] ** 2))
        batch = [{"params": {"parent": event.instance_id, "n": n}} for n in range(4)]
        children = await step.do("spawn", lambda: env.workflows.create_batch(batch))
        events = [await step.wait_for_event("done", type="done") for _ in children]
        return [sorted(e.payload for e in events), {e.sender for e in events} == {child.id for child in children}]
    """)
    assert tenant.start().output() == [[0, 1, 4, 9], True]


def test_a_step_that_is_cut_off_does_not_create_its_children_twice(start):
    service = start()
    tenant = service.tenant("""
        async def spawn():
            children = [await env.workflows.create(params=1), await env.workflows.create(params=1, id="named")]
            print("spawned")
            if await env.storage.increment("tries") == 1:
                print("stalled")
                await asyncio.sleep(600)
            return children
        return params or len(await step.do("spawn", spawn))
    """)
    run = tenant.start().until_logged("stalled")
    service.stop()
    service.start()
    assert run.output() == 2 and run.log().count("spawned") == 2 and len(tenant.runs()) == 3


def test_an_instance_is_controlled_through_the_binding(service):
    tenant = service.tenant("""
        if params:
            return await step.wait_for_event("never", type="never")
        async def until(child, status):
            while (await child.status())["status"] != status:
                await asyncio.sleep(0.01)
        async def control():
            child = await env.workflows.create(params=1)
            for action, status in [("status", "waiting"), ("pause", "paused"), ("resume", "waiting"), ("terminate", "terminated"), ("retry", "waiting"), ("restart", "waiting")]:
                await getattr(child, action)()
                await until(child, status)
            await child.send_event(type="never", payload=5)
            await until(child, "complete")
            return (await child.status())["output"].payload
        return await step.do("control", control)
    """)
    assert tenant.start().output() == 5


def test_a_deleted_tenant_leaves_nothing(service):
    tenant = service.tenant(
        'count = await step.do("count", lambda: env.storage.increment("n"))\nprint(count)\nawait step.sleep("z", "1 day")'
    )
    runs = [tenant.start().parked() for _ in range(3)]
    assert tenant.id in service.http.get("/api/v1/tenants", params={"cursor": tenant.id[:-1], "limit": 1}).text
    text = service.http.get(tenant.api).json()["source"]
    assert [service.http.delete(tenant.api).status_code for _ in range(2)] == [204, 404]
    assert service.http.get(runs[0].api).status_code == 404
    service.http.put(tenant.api, json={"source": text})
    assert tenant.start().parked().log() == "1\n"


def test_a_backlog_does_not_starve_another_tenant(start):
    service = start(isolates=8)
    hog = service.tenant('await step.do("forever", lambda: asyncio.sleep(3000))')
    for _ in range(100):
        service.http.post(f"{hog.api}/runs/batch", json={"runs": [{}] * 100}).raise_for_status()
    wait_for(lambda: len(hog.runs(status="running")) == 6)
    assert service.tenant('return await step.do("a", lambda: 1)').start().output() == 1
    assert len(hog.runs(status="running")) == 6 and len(hog.runs(status="queued", limit=1000)) == 1000


def test_a_repos_queued_commands_do_not_starve_another_repo(start):
    service = start(slots=1)
    hog = service.run('await asyncio.gather(*(step.run("cell", ws, "echo began; sleep 0.2") for _ in range(100)))')
    hog.until_logged("began")
    service.run('await step.run("one", ws, "true")').output()
    assert hog.log().count("began") < 50


def test_a_ci_child_has_its_parents_trust_whatever_its_params(service):
    project = service.project("""
        if isinstance(change, dict):
            return await step.run("steal", await step.do("f", lambda: self.env.artifacts.fork(**change["at"])), "true", secrets=["KEY"])
        params = {"ref": "refs/heads/main", "branch": "main", "at": {"repo": change.repo, "sha": change.sha}}
        return await step.do("spawn", lambda: self.env.workflows.create(params=params))
    """)
    project.secret("KEY", "a-secret")
    project.git("branch", "feature")
    parent = project.push("refs/heads/feature")
    child = Run(service, parent.output()["id"])
    assert "not allowed for refs/heads/feature" in child.error() and child.get()["parent"] == parent.id
    assert Run(service, project.push().output()["id"]).output()["ok"]
    assert {status["state"] for status in service.github.statuses_of(project.name)} <= {"pending", "success"}


def test_a_ci_run_reaches_only_the_runs_that_it_created(service):
    project = service.project('await step.wait_for_event("go", type="go")')
    other = project.push().parked()
    project.commit(f'await step.do("stop", lambda: WorkflowInstance({other.id!r}).terminate())')
    assert "there is no instance" in project.push().error()


def test_ci_storage_is_the_refs_own_over_the_default_branchs(service):
    project = service.project('return await step.do("count", lambda: self.env.storage.increment("builds"))')
    project.git("branch", "feature")
    project.git("tag", "main")
    refs = ["heads/main", "heads/feature", "heads/feature", "tags/main", "heads/main"]
    assert [project.push(f"refs/{ref}").output() for ref in refs] == [1, 2, 3, 2, 2]


def test_a_step_that_skips_what_it_has_done_still_creates_the_rest(service):
    tenant = service.tenant("""
        async def spawn():
            for item in "abc":
                if not await env.storage.get(item):
                    assert item != "b" or await env.storage.increment("tries") > 1
                    await env.storage.put(item, (await env.workflows.create(params=item)).id)
        return params or await step.do("spawn", spawn)
    """)
    run = tenant.start()
    run.error()
    run.do("retry").output()
    assert sorted(Run(service, child["id"]).output() for child in tenant.runs()[:-1]) == ["a", "b", "c"]


def test_a_deleted_tenants_request_writes_nothing(service):
    tenant = service.tenant(
        more="""
        async def fetch(request, env):
            await env.workflows.create()
            while True:
                await env.storage.increment("n")
        """
    )
    with ThreadPoolExecutor() as pool:
        request = pool.submit(tenant.fetch)
        wait_for(tenant.runs)
        service.http.delete(tenant.api).raise_for_status()
        assert "there is no tenant" in request.result().json()["detail"]
    tenant.upload('return await step.do("n", lambda: env.storage.get("n"))')
    assert tenant.start().output() is None


def test_fetch_takes_and_gives_a_body_of_the_whole_limit(service):
    tenant = service.tenant(more="async def fetch(request, env): return Response(request.body)")
    assert tenant.fetch(method="PROPFIND", content=bytes(2**20)).content == bytes(2**20)
