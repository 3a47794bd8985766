"""Signing in with GitHub, and sessions."""

import pytest

from tests.support.callers import Client, change_repo, on_github, signed_in, token
from tests.support.folders import disk_folder
from tests.support.github import refusal
from tests.support.services import InThread

WHOAMI = "/api/v1/whoami"


@pytest.fixture(scope="module")
def service():
    """Its own, since these tests move the clock by hours."""
    with disk_folder() as folder, InThread(folder, public_url="https://ci.test") as service:
        service.parts.forges.app = service.github.app.credentials
        yield service


@pytest.fixture
def project(service):
    return on_github(service.project("pass"))


@pytest.fixture
def person(service, project):
    return service.github.people.add(f"Maintainer-{project.name[5:]}", {project.name: "push"})


def test_a_person_signs_in_and_out(service, project, person):
    browser = Client(service)
    response = browser.get(browser.go_to_github(person, next="/runs?a=b%20c"))
    assert response.headers["location"] == "https://ci.test/runs?a=b%20c"
    cookie = response.headers.get_list("set-cookie")[0]
    assert cookie.startswith("__Host-") and {"HttpOnly", "SameSite=lax", "Secure", "Path=/"} <= set(cookie.split("; "))
    name = f"@{person.login}"
    assert browser.get(WHOAMI).json() == {"name": name, "role": None, "repos": {project.name: "operator"}}
    stored = b"".join(path.read_bytes() for path in service.data.glob("dynwf.db*"))
    assert browser.cookies["__Host-dynwf_session"].encode() not in stored and b"ghu_" not in stored

    run_id = browser.post(f"{project.api}/runs").json()["id"]
    assert browser.get(f"/api/v1/runs/{run_id}").json()["actor"] == name
    copied = dict(browser.cookies)
    assert browser.post("/logout").status_code == 204
    browser.cookies = copied
    assert browser.get(WHOAMI).status_code == 401
    entries = service.http.get("/api/v1/audit", params={"actor": name}).json()["items"]
    assert [entry["action"] for entry in entries] == ["sign_out", "start_run", "sign_in"]


@pytest.mark.parametrize("wanted", ["//other.test", "https://other.test", "@other.test", "/\\other.test", "/a\r\nb: c"])
def test_a_sign_in_leads_to_no_other_site(service, person, wanted):
    browser = Client(service)
    assert browser.get(browser.go_to_github(person, next=wanted)).headers["location"] == "https://ci.test/"


def test_a_sign_in_is_bound_to_its_browser(service, person):
    browser, other = Client(service), Client(service)
    callback = browser.go_to_github(person)
    assert "not begun in this browser" in other.get(callback).text
    own = other.go_to_github(person)
    assert "not begun in this browser" in other.get(callback).text
    assert "declined" in other.get(own.replace("code=", "error=")).text
    stolen_code = f"{callback.partition('&')[0]}&{own.partition('&')[2]}"
    assert "bad_verification_code" in other.get(stolen_code).text
    assert other.get(WHOAMI).status_code == 401
    refused = service.http.get("/api/v1/audit", params={"action": "sign_in", "outcome": "refused"}).json()["items"]
    assert "bad_verification_code" in refused[0]["details"]["reason"]


def test_an_id_that_only_a_webhook_claimed_gives_nothing(service):
    project, browser = service.project("pass"), Client(service)
    payload, theirs = project.push_payload(), f"outside/{project.sha}"
    payload["repository"]["id"] = service.github.repo_id(theirs)
    project.send("push", payload)
    person = service.github.people.add("sender", {theirs: "admin"})
    assert browser.get(browser.go_to_github(person)).status_code == 403


def test_reading_a_public_repo_gives_nothing(service, project):
    people, browser = service.github.people, Client(service)
    people.public.add(project.name)
    assert browser.get(browser.go_to_github(people.add("stranger", {project.name: "pull"}))).status_code == 403
    helper = signed_in(service, people.add("triager", {project.name: "triage"}))
    assert helper.get(WHOAMI).json()["repos"] == {project.name: "viewer"}


def test_rights_go_by_githubs_id_of_the_repo(service, project, person):
    namesake, elsewhere = service.project(), on_github(service.project())
    change_repo(elsewhere, forge="gitea")
    person.repos[1] |= {namesake.name: "admin", elsewhere.name: "admin"}
    assert list(signed_in(service, person).get(WHOAMI).json()["repos"]) == [project.name]


def test_rights_follow_github_at_a_few_requests(service, project, person):
    person.repos = {7: {}, 8: {f"team/{number}": "push" for number in range(150)} | {project.name: "admin"}}
    service.github.app.uninstalled.add(7)
    browser, asked = signed_in(service, person), len(service.github.requests)
    assert browser.get(WHOAMI).json()["repos"] == {project.name: "admin"}
    person.repos[8][project.name], person.login = "pull", "renamed"
    service.clock.skip(120)
    for _ in range(3):
        assert browser.get(WHOAMI).json() == {"name": "@renamed", "role": None, "repos": {project.name: "viewer"}}
    assert sum("/user" in request.url.path for request in service.github.requests[asked:]) == 5


def test_rights_fail_closed(service, person):
    browser = signed_in(service, person)
    service.clock.skip(120)
    service.github.fail_once("GET", "/user/installations/1/", refusal(502, "Down"))
    assert [browser.get(WHOAMI).status_code for _ in range(2)] == [503, 200]
    service.github.people.revoke(person)
    service.clock.skip(120)
    assert browser.get(WHOAMI).status_code == 401


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"Origin": "https://ci.test"}, 201),
        ({"Origin": "", "Sec-Fetch-Site": "same-origin"}, 201),
        ({"Origin": ""}, 403),
        ({"Origin": "null"}, 403),
        ({"Origin": "https://ci.test.other.test"}, 403),
        ({"Origin": "https://pages.ci.test", "Sec-Fetch-Site": "same-site"}, 403),
        ({"Authorization": "Bearer wrong"}, 401),
    ],
)
def test_a_cookie_changes_things_only_from_the_services_own_pages(service, project, person, headers, status):
    browser = signed_in(service, person)
    assert browser.request("POST", f"{project.api}/runs", headers=headers).status_code == status
    assert len(browser.items("/api/v1/runs")) == (status == 201)
    assert (browser.request("POST", "/logout", headers=headers).status_code == 403) == (status == 403)


def test_sessions_are_listed_deleted_and_expire(service, person):
    def listed():
        return {each["actor"]: each for each in service.http.get("/api/v1/sessions").json()["items"]}

    browser, kept = signed_in(service, person), token(service, "viewer").in_a_browser()
    session = listed()[browser.name]
    assert session["person_id"] == person.id
    service.http.delete(f"/api/v1/sessions/{session['id']}").raise_for_status()
    assert (browser.get(WHOAMI).status_code, kept.get(WHOAMI).status_code) == (401, 200)
    assert kept.post("/api/v1/sessions").status_code == 403
    service.clock.skip(8 * 3600)
    assert kept.get(WHOAMI).status_code == 401 and listed() == {}


def test_a_tenant_sees_no_cookie(service):
    tenant = service.tenant(more="async def fetch(request, env): return Response(str(request.headers))")
    client = token(service, "operator")
    client.cookies = client.in_a_browser().cookies
    seen = client.get(f"{tenant.api}/fetch").text
    assert "user-agent" in seen and "dynwf_" not in seen
