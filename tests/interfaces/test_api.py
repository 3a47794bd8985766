"""/api/v1."""

import re

import pytest

from tests.support.projects import Run, deliver
from tests.support.waiting import wait_for


def test_every_route_needs_the_token(service):
    paths = service.http.get("/api/v1/openapi.json").json()["paths"]
    guarded = [(method, path) for path, methods in paths.items() for method in methods if path.startswith("/api/")]
    assert len(guarded) > 10
    for method, path in guarded:
        for header in ("", "Bearer wrong", "Basic test-admin-token"):
            response = service.http.request(method, re.sub(r"\{\w+}", "x", path), headers={"Authorization": header})
            assert (response.status_code, response.headers["content-type"]) == (401, "application/problem+json")
    assert service.http.get("/healthz", headers={"Authorization": ""}).status_code == 200


def test_a_generated_webhook_secret_is_returned_once(service):
    repo = {"name": "team/generated", "clone_url": "https://github.test/team/generated.git"}
    secret = service.http.post("/api/v1/repos", json=repo).json()["webhook_secret"]
    about = {"full_name": repo["name"], "id": service.github.repo_id(repo["name"])}
    assert deliver(service, "ping", {"repository": about}, secret).status_code == 202
    listed = service.http.get("/api/v1/repos").text
    assert "team/generated" in listed and secret not in listed + service.http.get("/api/v1/repos/team/generated").text
    assert service.http.post("/api/v1/repos", json=repo | {"name": "Team/Generated"}).status_code == 409


@pytest.mark.parametrize(
    ("change", "complaint"),
    [
        ({"name": "no-owner"}, "owner/name"),
        ({"name": "../.."}, "owner/name"),
        ({"clone_url": "ftp://github.test/a/b.git"}, "must be an https://"),
        ({"clone_url": "https://user:hunter2@github.test/a/b"}, "must not hold credentials"),
        ({"clone_url": "/no/such/folder"}, "not a folder"),
        ({"clone_url": "/" + "a" * 300}, "not a folder"),
        ({"clone_url": "https://"}, "must be an https://"),
        ({"webhook_secrt": "hunter2"}, "webhook_secrt"),
    ],
)
def test_a_bad_repo_is_refused_with_the_cause(service, change, complaint):
    response = service.http.post("/api/v1/repos", json={"name": "a/b", "clone_url": "https://github.test/a/b"} | change)
    assert response.status_code == 422 and complaint in response.json()["detail"] and "hunter2" not in response.text


@pytest.mark.parametrize(
    ("name", "body", "status"),
    [
        ("1X", b'{"value": "v"}', 422),
        ("X", b'{"value": ""}', 422),
        ("X", b'{"value": "a\\u0000"}', 422),
        ("X", b'{"value": "\\ud800"}', 422),
        ("X", b'{"value": "v", "refs": ["main"]}', 422),
        ("X", b'{"value": "%s"}' % (b"v" * 70_000), 413),
        ("X", b'{"value": ', 400),
    ],
    ids=lambda value: str(value)[:40],
)
def test_a_bad_secret_is_refused(service, name, body, status):
    project = service.project()
    assert service.http.put(f"{project.api}/secrets/{name}", content=body).status_code == status
    assert service.http.get(f"{project.api}/secrets").json()["items"] == []


def test_secrets_are_listed_replaced_and_deleted(service):
    project = service.project()
    project.secret("KEY", "one")
    project.secret("KEY", "two", refs=["refs/tags/*"])
    assert [(item["name"], item["refs"]) for item in service.http.get(f"{project.api}/secrets").json()["items"]] == [
        ("KEY", ["refs/tags/*"])
    ]
    assert [service.http.delete(f"{project.api}/secrets/KEY").status_code for _ in range(2)] == [204, 404]


def test_a_deleted_repo_leaves_nothing_to_its_successor(service):
    project = service.project('await step.run("a", ws, "touch x")\nawait step.wait_for_event("go", type="go")')
    project.secret("KEY", "value")
    run = project.push().parked()
    assert service.http.delete(project.api).status_code == 409
    run.send("go").output()
    assert service.http.delete(project.api).status_code == 204
    assert service.http.get(run.api).status_code == 404
    wait_for(lambda: not (service.data / "work/runs" / run.id).exists())
    service.http.post("/api/v1/repos", json={"name": project.name, "clone_url": str(project.path)}).raise_for_status()
    assert service.http.get(f"{project.api}/secrets").json()["items"] == []


def test_runs_are_listed_newest_first_by_page_repo_and_status(service):
    project = service.project("pass")
    passed = [project.push() for _ in range(3)]
    project.commit("1 / 0")
    failed = project.push()
    failed.error()

    def listed(**query):
        page = service.http.get("/api/v1/runs", params={"repo": project.name, **query}).json()
        return [item["id"] for item in page["items"]], page["next"]

    first, cursor = listed(limit=2)
    assert first == [failed.id, passed[2].id] and listed(limit=2, cursor=cursor) == ([passed[1].id, passed[0].id], None)
    assert listed(status="errored") == ([failed.id], None)
    assert service.http.get("/api/v1/runs", params={"status": "red"}).status_code == 422


def test_a_manual_run_builds_a_branch_or_tag(service):
    project = service.project("return [change.trigger, change.branch, change.tag, change.sha]")
    project.git("tag", "-a", "v1", "-m", "One")
    project.git("tag", "main")

    def start(**body):
        return service.http.post(f"{project.api}/runs", json=body)

    assert Run(service, start().json()["id"]).output() == ["manual", "main", None, project.sha]
    assert Run(service, start(ref="v1").json()["id"]).output() == ["manual", None, "v1", project.sha]
    assert "a branch and a tag" in start(ref="main").json()["detail"] and start(ref="nothing").status_code == 422


def test_what_is_not_there_is_404(service):
    run = service.run("pass")
    for path in (
        "/api/v1/runs/x",
        "/api/v1/runs/x/logs",
        f"{run.api}/logs?step=x",
        "/api/v1/repos/a/none",
        "/api/v1/x",
    ):
        response = service.http.get(path)
        assert (response.status_code, response.headers["content-type"]) == (404, "application/problem+json")
    assert service.http.post("/api/v1/runs/x/approve").status_code == 404


def test_an_events_payload_is_limited(service):
    run = service.run('await step.wait_for_event("go", type="go")')
    response = run.post("events", type="go", payload="x" * 2**20)
    assert response.status_code == 413 and "DYNWF_MAX_VALUE_BYTES" in response.text
    assert service.http.post(f"{run.api}/events", content=b'{"type": "go", "payload": NaN}').status_code == 422
    run.send("go", "x" * (2**20 - 2)).output()
