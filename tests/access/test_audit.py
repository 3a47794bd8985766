"""The audit log."""

import json

import sqlalchemy as sa

from tests.support.callers import Client, token

AUDIT = "/api/v1/audit"


def entries(service, **filters):
    return service.http.get(AUDIT, params=filters).raise_for_status().json()["items"][::-1]


def test_changes_and_refusals_are_logged_without_their_secrets(service):
    project = service.project('await step.wait_for_event("approval", type="deploy-approval")')
    admin, viewer = token(service, "admin", [project]), token(service, "viewer", [project])
    run, secret = project.push().parked(), f"{project.api}/secrets/KEY"
    admin.request("PUT", secret, json={"value": "hunter2", "refs": ["refs/heads/main"]})
    admin.request("PUT", secret, json={"value": "x", "refs": ["hunter2"]})
    admin.request("PUT", f"{project.api}/registries/registry.test", json={"username": "u", "password": "hunter2"})
    admin.post(f"{run.api}/events", type="note", payload={"name": "hunter2"})
    viewer.post(f"{run.api}/approve")
    admin.post(f"{run.api}/approve", comment="Checked")
    run.output()
    admin.get(run.api)
    admin.post(f"{run.api}/restart")
    run.do("terminate")

    logged = entries(service, repo=project.name)
    assert [(entry["actor"], entry["action"], entry["outcome"]) for entry in logged] == [
        (admin.name, "put_secret", "done"),
        (admin.name, "put_secret", "refused"),
        (admin.name, "put_registry", "done"),
        (admin.name, "send_event", "done"),
        (viewer.name, "approve", "refused"),
        (admin.name, "approve", "done"),
        (admin.name, "restart", "done"),
        ("admin", "terminate", "done"),
    ]
    assert (logged[0]["target"], logged[0]["repo"]) == (secret, project.name)
    assert logged[0]["details"] == {"refs": ["refs/heads/main"], "also_set": ["value"]}
    assert logged[5]["details"].items() >= {"step": "approval", "comment": "Checked"}.items()
    everything = json.dumps(entries(service, limit=1000))
    assert admin.name in everything and admin.token not in everything and "hunter2" not in json.dumps(logged)

    first = admin.get(AUDIT, limit=5).json()
    assert first["items"] + admin.items(AUDIT, cursor=first["next"]) == logged[::-1]
    assert entries(service, repo=project.name, outcome="refused", actor=viewer.name) == [logged[4]]
    assert entries(service, since="2999-01-01T00:00:00Z") == []
    assert [client.get(AUDIT).status_code for client in (viewer, token(service, "operator"))] == [403, 403]
    assert admin.get(AUDIT, repo=service.project().name).status_code == 404


def test_an_entry_outlives_its_repo(service):
    project = service.project()
    service.http.delete(project.api).raise_for_status()
    [entry] = entries(service, target=project.api)
    assert (entry["action"], entry["outcome"], entry["repo"]) == ("remove_repo", "done", None) and entry["repo_id"]


def test_a_tenants_traffic_is_not_logged(service):
    tenant = service.tenant(more="async def fetch(request, env): return Response('')")
    tenant.start()
    tenant.fetch(method="POST").raise_for_status()
    assert entries(service, limit=1)[0]["action"] == "put_tenant"


def test_nothing_takes_effect_without_an_entry(service):
    def execute(sql):
        service.call(lambda: service.parts.engine.database.write(lambda tx: tx.execute(sa.text(sql)).close()))

    project = service.project()
    execute("CREATE TRIGGER full BEFORE INSERT ON audit BEGIN SELECT RAISE(ABORT, 'no room'); END")
    try:
        response = service.http.put(f"{project.api}/secrets/KEY", json={"value": "x"}, headers={"Connection": "close"})
    finally:
        execute("DROP TRIGGER full")
    assert response.status_code == 500 and service.http.get(f"{project.api}/secrets").json()["items"] == []


def test_strangers_cannot_fill_the_log(service):
    service.clock.skip(60)
    for _ in range(70):
        assert Client(service).request("DELETE", "/api/v1/tokens/flood").status_code == 401
    assert 30 <= len(entries(service, target="/api/v1/tokens/flood", actor="(anonymous)")) <= 60
    service.clock.skip(7 * 86400 + 60)
    Client(service).request("DELETE", "/api/v1/tokens/flood")
    assert len(entries(service, target="/api/v1/tokens/flood")) == 1
