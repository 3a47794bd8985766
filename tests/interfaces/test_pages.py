"""The pages of repos, the badge and the welcome, over plain HTTP."""

import html
import re

import pytest
from defusedxml import ElementTree

from tests.support.callers import Client, token
from tests.support.projects import Run, deliver
from tests.support.tenants import source

MARKUP = "<img src=x onerror=alert(1)>"
REPORT = """<testsuite><testcase classname="c" name="&lt;img src=x&gt; wobbles"><flakyFailure/></testcase>
<testcase classname="c" name="broken"><failure/></testcase><testcase classname="c" name="steady"/></testsuite>"""
BUSY = f"""
    await step.run({MARKUP!r}, ws, "cp given.xml report.xml", junit="report.xml")
    await step.sleep("nap", 0.01)
    await step.run("deploy", ws, "true", environment="production")
"""


def words(page, section=None):
    """What a visitor reads."""
    markup = page.raise_for_status().text
    if section:
        markup = re.search(rf'<section[^>]* id="{section}">(.*?)</section>', markup, re.DOTALL)[1]
    return " ".join(html.unescape(re.sub(r"<[^>]*>", "", markup)).split())


def badge_of(project, **query):
    return project.service.http.get(f"{project.api}/badge", params=query).raise_for_status().json()["path"]


def says(service, path):
    image = Client(service).get(path).raise_for_status()
    assert (image.headers["content-type"], image.headers["cache-control"]) == ("image/svg+xml", "no-cache")
    return ElementTree.fromstring(image.text).get("aria-label").removeprefix("dynwf: ")


@pytest.fixture(scope="module")
def busy(sqlite_service):
    service = sqlite_service
    project = service.project(files={"given.xml": REPORT})
    project.commit(BUSY, attributes=f"schedules = {{{MARKUP!r}: '0 3 29 2 *'}}")
    project.environment()
    project.environment("staging", refs=["refs/heads/" + MARKUP.replace(" ", "")])
    project.secret("DEPLOY_KEY", "the secret's value", environment="production")
    run = project.push().until_step("deploy", "waiting").parked()
    token(service, "operator", name="release-manager").post(f"{run.api}/approve").raise_for_status()
    run.output()
    project.deployed = project.sha
    project.commit(message="Tidy [skip ci]")
    project.push().output()
    deliver(service, "issues", {"action": MARKUP, "repository": project.push_payload()["repository"]})
    return project


def test_a_repo_page_tells_all_about_it(service, busy):
    page = token(service, "viewer", [busy]).get(f"/repos/{busy.name}")
    environments = words(page, "environments")
    assert f"production {busy.deployed[:7]} main" in environments and "staging Nothing is deployed" in environments
    assert f"deployed {busy.deployed[:7]} to production by pusher, approved by release-manager" in environments
    assert "DEPLOY_KEY For the environment production" in words(page, "secrets") and "s value" not in page.text
    assert f"{MARKUP}0 3 29 2 * UTC" in words(page, "schedules")
    durations = words(page, "durations")
    assert "Last 1 run of main" in durations and MARKUP in durations and "checkout" in durations
    assert "nap" not in durations and "deploy" not in durations
    assert words(page, "flaky").endswith("runs <img src=x> wobbles c in 1 run")
    assert re.search(
        rf"No run: 'issues' events.* push Skipped {busy.sha[:7]} on main: .*skip ci.* push Started a run of {busy.deployed[:7]}",
        words(page, "deliveries"),
    )
    assert f"[![dynwf](https://ci.test{badge_of(busy)})]" in words(page, "badge")


def test_markup_stays_text(service, busy):
    for path, query in ((f"/repos/{busy.name}", "badge"), ("/repos", "q")):
        page = service.http.get(path, params={query: f'">{MARKUP}'}).raise_for_status()
        assert "&lt;img src=x" in page.text and not re.search(r"<img ?src=x", page.text)


def test_each_role_sees_what_it_may(service, busy):
    other, path = service.project(), f"/repos/{busy.name}"
    viewer, operator = token(service, "viewer", [busy]), token(service, "operator", [busy])
    stranger = token(service, "admin", [other])
    assert "Start a run" in words(operator.get(path)) and "Start a run" not in words(viewer.get(path))
    assert [client.get(f"{busy.api}/inputs").status_code for client in (operator, viewer, stranger)] == [200, 403, 404]
    assert [stranger.get(each).status_code for each in (path, f"{busy.api}/badge")] == [404, 404]
    listed = words(viewer.get("/repos"))
    assert f"{busy.name} main {busy.deployed[:7]}" in listed and "Passed" in listed and other.name not in listed
    assert busy.name not in words(service.http.get("/repos", params={"q": other.name.upper()}))
    assert "Nothing is deployed" not in words(stranger.get(f"/repos/{other.name}"))


def test_a_badge_shows_the_latest_run_that_was_built(service):
    project = service.project("raise ValueError")
    default, odd = badge_of(project), badge_of(project, branch="fix/#12&größe")
    assert says(service, default) == "no runs"
    project.push().error()
    project.commit(message="[skip ci]")
    project.push().output()
    project.git("switch", "-c", "fix/#12&größe")
    project.commit("pass")
    project.push("refs/heads/fix/#12&größe").output()
    assert [says(service, path) for path in (default, odd)] == ["failing", "passing"]


def test_a_badge_opens_nothing_else(service, busy):
    gone = service.project()
    path, deleted = badge_of(busy), badge_of(gone)
    service.http.delete(gone.api).raise_for_status()
    wrong = [f"{path}?branch=main", path.replace("-", "0-"), path.replace("-", "-0"), "/badges/²-é.svg", deleted]
    answers = {(answer.status_code, answer.text) for answer in map(Client(service).get, wrong)}
    assert [status for status, _ in answers] == [404] and says(service, path) == "passing"


def test_inputs_say_why_they_cannot_be_listed(service):
    project = service.project("def")
    for ref, cause in (("nowhere", "no branch or tag is 'nowhere'"), ("main", "ci.py:6")):
        refused = service.http.get(f"{project.api}/inputs", params={"ref": ref})
        assert refused.status_code == 422 and cause in refused.json()["detail"]


def test_the_playground_is_for_admins_and_touches_no_tenant(service):
    trial = {"source": source("return params"), "params": 7}
    for client in (token(service, "operator"), token(service, "admin", [])):
        assert (
            "admins of the whole service" in words(page := client.get("/playground")) and "<textarea" not in page.text
        )
        assert client.post("/api/v1/playground/runs", **trial).status_code == 403
    real = service.tenant("return 'real'")
    run = Run(service, token(service, "admin", name=real.id).post("/api/v1/playground/runs", **trial).json()["id"])
    assert (run.output(), real.start().output()) == (7, "real")
    own = f"/api/v1/tenants/{run.get()['tenant']}"
    assert service.http.put(own, json={"source": trial["source"]}).status_code == 422
    assert service.http.delete(own).status_code == 204


def test_the_welcome_follows_the_set_up(start):
    service = start(github_token=None, public_url="https://ci.test")

    def welcome():
        page = service.http.get("/")
        return words(page, "welcome"), page.text.count('aria-label="Done"')

    text, done = welcome()
    assert done == 0 and "Create the GitHub App" in text and "dynwf repo add OWNER/NAME" in text
    project = service.project()
    text, done = welcome()
    assert done == 1 and "https://ci.test/webhooks/github" in text
    assert "Ask an admin" in words(token(service, "viewer", []).get("/"), "welcome")
    project.push().output()
    credentials = vars(service.github.app.credentials)
    service.http.put("/api/v1/github/app", json=credentials).raise_for_status()
    text, done = welcome()
    assert done == 3 and "Create the GitHub App" not in text and "The last was push" in text and "dynwf init" in text
    project.commit("pass")
    project.push().output()
    assert 'id="welcome"' not in service.http.get("/").text
