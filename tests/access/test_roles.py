"""Tokens, their roles and scopes, and the check on every route."""

import http.client
import re
from contextlib import closing
from datetime import UTC, datetime

import httpx
import pytest
from fastapi import APIRouter

from ci_service.access.people import actor_of
from ci_service.access.rules import Subject
from ci_service.api.permits import on_repo
from ci_service.api.route_rules import ruled_routes
from ci_service.web.app import create_site
from tests.support.callers import Client, change_repo, on_github, signed_in, token
from tests.support.projects import Project, Run
from tests.support.services import TOKEN
from tests.support.waiting import wait_for

ROLES = ["viewer", "operator", "admin"]
WAITS = """
    answer = await step.wait_for_event("approval", type="deploy-approval")
    event = await step.wait_for_event("go", type="go")
    return [change.actor, answer.sender, event.sender]
"""
ADMITTED = 413
RUN, REPO = r"/api/v1/runs/\{id}", r"/api/v1/repos/\{owner}/\{name}"
# The least that a route may ask for. The first match counts.
POLICY = [
    (r"\w+ (?!/api/).*", "OPEN", "viewer"),
    (r"(GET|HEAD) /api/v1/(whoami|runs|repos|audit|openapi.json)|POST /api/v1/sessions", "CALLER", "viewer"),
    (rf"GET {RUN}.*", "RUN", "viewer"),
    (rf"POST {RUN}/.*", "RUN", "operator"),
    (rf"\w+ {RUN}.*", "RUN", "admin"),
    (rf"GET {REPO}.*", "REPO", "viewer"),
    (rf"POST {REPO}/runs", "REPO", "operator"),
    (rf"\w+ {REPO}.*", "REPO", "admin"),
    (r"GET /api/v1/(workers|labels|tenants(/\{id}/logs)?)", "SERVICE", "viewer"),
    (r"\w+ /api/v1/tenants/\{id}/(runs|fetch).*", "SERVICE", "operator"),
    (r".*", "SERVICE", "admin"),
]


def operations(service):
    app = create_site(service.parts)
    for route in ruled_routes(app.routes):
        for method in sorted(route.methods):
            yield method, route, route.rule.read if method in ("GET", "HEAD") else route.rule.write


def begin(client, method, path, length):
    """Sends all but the body."""
    connection = http.client.HTTPConnection("127.0.0.1", client.service.port, timeout=30)
    connection.request(method, path, headers=dict(client.build(method, path).headers) | {"content-length": length})
    return closing(connection)


def knock(client, method, path):
    """The size is checked after the caller, so an admitted request is refused too, and changes nothing."""
    with begin(client, method, path, 2**40) as connection:
        return connection.getresponse().status


def test_no_route_asks_for_less_than_the_policy(service):
    for method, route, role in operations(service):
        subject, least = next(rule[1:] for rule in POLICY if re.fullmatch(rule[0], f"{method} {route.path}"))
        if subject != "OPEN":
            assert route.rule.subject.name in (subject, "SERVICE") and ROLES.index(role) >= ROLES.index(least), route
            assert route.rule.audited or re.search(r"tenants/\{id}/(runs|fetch)", route.path), route


def test_every_route_with_every_kind_of_caller(start):
    service = start()
    service.parts.forges.app = service.github.app.credentials
    project, other = on_github(service.project("pass")), on_github(service.project())
    run = project.push()
    revoked = token(service, "admin")
    revoked_browser = revoked.in_a_browser()
    service.http.delete(f"/api/v1/tokens/{revoked.name}").raise_for_status()
    unknown = [Client(service), Client(service, "wrong"), revoked, revoked_browser]
    # Each with its role over the service, and on the project.
    known = [(Client(service, TOKEN), "admin", "admin"), (Client(service, TOKEN).in_a_browser(), "admin", "admin")]
    known += [(token(service, "admin", [other]), None, None), (token(service, "admin", []), None, None)]
    known += [(signed_in(service, service.github.people.add("outsider", {other.name: "admin"})), None, None)]
    for role, level in zip(ROLES, ["pull", "push", "admin"], strict=True):
        person = signed_in(service, service.github.people.add(role, {project.name: level}))
        known += [(token(service, role), role, role), (token(service, role, [project]), None, role)]
        known += [(person, None, role)]

    walked = 0
    for method, route, needed in operations(service):
        subject, path = route.rule.subject, route.path.replace("{owner}/{name}", project.name).replace("{id}", run.id)
        path = re.sub(r"\{.*?}", "x", path)
        for client in unknown:
            assert knock(client, method, path) == (ADMITTED if subject is Subject.OPEN else 401), (method, path)
        for client, over_service, on_project in known:
            held = over_service if subject is Subject.SERVICE else on_project
            if "/fetch" in path and not client.token:
                expected = 401
            elif subject in (Subject.OPEN, Subject.CALLER) or (held and ROLES.index(held) >= ROLES.index(needed)):
                expected = ADMITTED
            else:
                expected = 403 if held or subject is Subject.SERVICE else 404
            assert knock(client, method, path) == expected, (method, path, client.name)
        walked += 1
    assert walked > 50


def test_a_route_that_declares_nothing_is_for_admins_of_the_service(service):
    project, app, router = service.project(), create_site(service.parts), APIRouter()
    router.get("/api/v1/repos/{owner}/{name}/new")(lambda: "reached")
    app.include_router(router)
    app.mount("/mounted", create_site(service.parts).router)

    async def status(client, path):
        async with httpx.AsyncClient(transport=httpx.ASGITransport(app)) as http:
            return (await http.send(client.build("GET", path))).status_code

    clients = [Client(service), token(service, "operator"), token(service, "admin", [project]), token(service, "admin")]
    for path in (f"{project.api}/new", "/mounted/healthz"):
        assert [service.call(lambda c=c, p=path: status(c, p)) for c in clients] == [401, 403, 403, 200]
    assert clients[1].get("/api/v1/nothing").status_code == 404
    assert clients[1].request("PATCH", "/api/v1/runs").status_code == 405
    assert clients[1].request("HEAD", "/api/v1/tokens").status_code == 403

    router.get("/api/v1/no-repo-here", dependencies=[on_repo()])(lambda: None)
    with pytest.raises(TypeError, match="needs 'owner' in the path"):
        ruled_routes(app.routes)


def test_a_token_is_shown_once_and_stored_hashed(service):
    project = service.project()
    client = token(service, "operator", [project])
    listed = service.http.get("/api/v1/tokens")
    shown = service.http.get(f"/api/v1/tokens/{client.name.upper()}").json()
    assert shown in listed.json()["items"] and client.token not in listed.text
    assert (shown["role"], shown["repos"], shown["created_by"]) == ("operator", [project.name], "admin")
    assert not any(client.token.encode() in path.read_bytes() for path in service.data.glob("dynwf.db*"))
    assert client.get("/api/v1/whoami").json() == {
        "name": client.name,
        "role": None,
        "repos": {project.name: "operator"},
    }
    assert service.http.get("/api/v1/whoami").json() == {"name": "admin", "role": "admin", "repos": None}
    assert service.http.post("/api/v1/tokens", json={"name": client.name.upper(), "role": "viewer"}).status_code == 409


@pytest.mark.parametrize(
    ("change", "status", "complaint"),
    [
        ({"name": "Admin"}, 409, "already"),
        ({"name": "@maintainer"}, 422, "letters, digits"),
        ({"role": "owner"}, 422, "viewer"),
        ({"repos": ["team/absent"]}, 422, "no repo 'team/absent'"),
        ({"expires_at": "2001-01-01T00:00:00Z"}, 422, "in the past"),
    ],
)
def test_a_bad_token_is_refused(service, change, status, complaint):
    response = service.http.post("/api/v1/tokens", json={"name": "bad", "role": "viewer"} | change)
    assert response.status_code == status and complaint in response.json()["detail"]
    assert service.http.get("/api/v1/tokens/bad").status_code == 404


def test_a_token_expires_with_its_sessions(service):
    client = token(service, "viewer", expires_at=datetime.fromtimestamp(service.clock.now() + 2, UTC).isoformat())
    browser = client.in_a_browser()
    assert browser.get("/api/v1/whoami").json()["name"] == client.name
    service.clock.skip(2)
    assert [each.get("/api/v1/runs").status_code for each in (client, browser)] == [401, 401]


def test_a_scoped_caller_sees_only_its_repos(service):
    first, second, other = (service.project("pass") for _ in range(3))
    runs = [project.push() for project in (first, other, second, first)]
    foreign = [runs.pop(1), service.tenant().start()]
    for run in runs:
        run.output()
    client = token(service, "admin", [first, second])

    page = client.get("/api/v1/runs", limit=2).json()
    rest = client.items("/api/v1/runs", cursor=page["next"], status="complete")
    assert [run["id"] for run in page["items"] + rest] == [run.id for run in reversed(runs)]
    assert [run["id"] for run in client.items("/api/v1/runs", repo=second.name)] == [runs[1].id]
    assert client.items("/api/v1/runs", status="waiting") == []
    assert client.items("/api/v1/runs", tenant=foreign[1].get()["tenant"]) == []
    assert {repo["name"] for repo in client.items("/api/v1/repos")} == {first.name, second.name}
    assert token(service, "admin", []).items("/api/v1/runs") == []

    pairs = [("/api/v1/runs/%s", run.id, "0" * 24) for run in foreign]
    pairs += [(path, other.name, "team/00000000") for path in ("/api/v1/repos/%s/secrets", "/api/v1/runs?repo=%s")]
    for path, present, absent in pairs:
        hidden, missing = client.get(path % present), client.get(path % absent)
        assert hidden.status_code == 404 and hidden.text.replace(present, absent) == missing.text


def test_a_scope_follows_the_repo_and_not_its_name(service):
    project = service.project()
    client, renamed = token(service, "admin", [project]), f"{project.name}-renamed"
    change_repo(project, name=renamed, folded_name=renamed)
    project.path.rename(project.path.with_name("moved"))
    Project(service, name=project.name)
    assert (client.get(f"/api/v1/repos/{renamed}").status_code, client.get(project.api).status_code) == (200, 404)
    service.http.delete(f"/api/v1/repos/{renamed}").raise_for_status()
    Project(service, name=renamed)
    assert client.items("/api/v1/repos") == []


def test_what_a_caller_does_carries_its_name(service):
    project = service.project(WAITS)
    client = token(service, "operator", [project])
    run = Run(service, client.post(f"{project.api}/runs").json()["id"]).parked()
    client.post(f"{run.api}/approve").raise_for_status()
    client.post(f"{run.api}/events", type="go").raise_for_status()
    assert run.output() == [client.name] * 3


def test_revoking_ends_a_stream_and_a_request_that_is_being_sent(service):
    project = service.project(WAITS)
    run, client = project.push().parked(), token(service, "admin", [project])
    stream, body = service.http.send(client.build("GET", f"{run.api}/stream"), stream=True), b'{"value": "late"}'
    with closing(stream), begin(client, "PUT", f"{project.api}/secrets/KEY", len(body)) as held:
        wait_for(lambda: service.http.get("/api/v1/audit", params={"actor": client.name}).json()["items"])
        service.http.delete(f"/api/v1/tokens/{client.name}").raise_for_status()
        held.send(body)
        assert held.getresponse().status == 403
        run.approve().send("go").output()
        seen = stream.read()
    assert b'"approval"' in seen and b'"go"' not in seen
    assert service.http.get(f"{project.api}/secrets").json()["items"] == []


def test_a_login_never_passes_for_a_token(service):
    def aliases(login):
        return service.call(lambda: service.parts.engine.database.read(lambda tx: actor_of(tx, login))).aliases

    assert aliases("Releaser") == {"@releaser", "releaser"} and aliases("Admin") == {"@admin"}
    token(service, "operator", name="RELEASER")
    service.http.delete("/api/v1/tokens/releaser").raise_for_status()
    assert aliases("Releaser") == {"@releaser"}
