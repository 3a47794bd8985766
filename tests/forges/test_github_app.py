"""The GitHub App: its creation, installations and buttons, and catching up."""

import html
import itertools
import json
import re
import time

import httpx
import pytest
import sqlalchemy as sa

from ci_service.audit import audit
from ci_service.ci.environments.approvals import open_requests
from tests.support.folders import disk_folder
from tests.support.github import WEB, refusal
from tests.support.intake import APP_SECRET, about, add, as_app, log, put_app, repo, runs, unique
from tests.support.projects import Run, deliver
from tests.support.services import InThread
from tests.support.waiting import wait_for

_numbers = itertools.count(100)


@pytest.fixture(scope="module")
def hub():
    with disk_folder() as folder, InThread(folder, public_url="https://ci.test") as service:
        yield service


@pytest.fixture
def app(hub):
    if hub.http.get("/api/v1/github/app").status_code == 404:
        put_app(hub)
    return hub


class Installed:
    """A project on an installation of its own."""

    def __init__(self, service, body="pass"):
        self.service, self.project, self.id = service, service.project(body), next(_numbers)
        self.name = self.project.name
        service.github.installations[self.id] = {"account": "team", "repos": [self.name]}
        service.github.permissions |= {(self.name, "maintainer"): "maintain", (self.name, "reader"): "read"}

    def payload(self, payload=None):
        return about(payload or self.project.push_payload(), self.name, self.service.github.repo_id(self.name), self.id)

    def push(self):
        return as_app(self.service, "push", self.payload())

    def press(self, run, identifier=None, login="maintainer", at=1, **headers):
        check = {"id": 1, "head_sha": self.project.sha, "external_id": run.id, "completed_at": at}
        button = (
            {"action": "requested_action", "requested_action": {"identifier": identifier}}
            if identifier
            else {"action": "rerequested"}
        )
        return as_app(
            self.service,
            "check_run",
            self.payload({"check_run": check, "sender": {"login": login}, **button}),
            **headers,
        )


def news(service, event, action, id, account="team", **lists):
    stubs = {
        key: [{"id": service.github.repo_id(name), "full_name": name, "clone_url": "/etc"} for name in names]
        for key, names in lists.items()
    }
    return as_app(
        service, event, {"action": action, "installation": {"id": id, "account": {"login": account}}, **stubs}
    )


def audited(run, count):
    def entries():
        rows = run.service.call(
            lambda: run.service.parts.engine.database.rows(sa.select(audit).where(audit.c.target == run.id))
        )
        return [(row.actor, row.action, row.outcome) for row in rows] if len(rows) >= count else None

    return wait_for(entries)


@pytest.mark.parametrize(("organization", "path"), [(None, ""), ("team", "/organizations/team")])
def test_the_app_is_created_from_a_manifest(hub, organization, path):
    hub.http.delete("/api/v1/github/app")
    link = hub.http.post("/api/v1/github/app/manifest", json={"organization": organization, "name": '"><b>é'}).json()[
        "url"
    ]

    def browse(url, **params):
        return hub.http.get(url.removeprefix("https://ci.test"), params=params or None, headers={"Authorization": ""})

    page = browse(link).text
    action, manifest = (html.unescape(re.search(f'{name}="([^"]*)"', page)[1]) for name in ("action", "value"))
    manifest, state = json.loads(manifest), httpx.URL(action).params["state"]
    assert action.startswith(f"{WEB}{path}/settings/apps/new?") and manifest["name"] == '"><b>é'
    assert manifest["callback_urls"] == ["https://ci.test/login/github/callback"]
    assert browse(link).status_code == 403

    hub.github.manifest_codes.add("code")
    for wrong in ("guess", httpx.URL(link).params["ticket"]):
        assert browse(manifest["redirect_url"], code="code", state=wrong).status_code == 403
    assert browse(manifest["redirect_url"], code="stale", state=state).status_code == 422
    assert (
        browse(manifest["redirect_url"], code="code", state=state).headers["location"]
        == f"{WEB}/github-apps/dynwf/installations/new"
    )
    assert browse(manifest["redirect_url"], code="code", state=state).status_code == 403
    assert hub.http.post("/api/v1/github/app/manifest").status_code == 409
    assert as_app(hub, "ping", {"zen": "x"}) == "pong" and hub.http.get("/api/v1/github/app").json()["owner"] == "team"
    stored = b"".join(file.read_bytes() for file in hub.data.glob("dynwf.db*"))
    assert not any(secret in stored for secret in (b"PRIVATE KEY", APP_SECRET.encode(), b"app-client-secret"))


def test_credentials_are_proved_and_deleting_them_keeps_the_repos(app):
    keys = app.github.app.credentials
    for wrong, why in (({"id": 1}, "401"), ({"private_key": "x"}, "PEM")):
        response = app.http.put(
            "/api/v1/github/app", json={"id": keys.id, "private_key": keys.private_key, "webhook_secret": "x"} | wrong
        )
        assert response.status_code == 422 and why in response.text
    installed = Installed(app)
    run = installed.push()
    assert app.http.delete("/api/v1/github/app").status_code == 204
    assert deliver(app, "push", installed.payload(), APP_SECRET).status_code == 401
    assert repo(app, installed.name)["installation_id"] is None and runs(app, installed.name)[0]["id"] == run.id
    put_app(app)
    wait_for(lambda: repo(app, installed.name)["installation_id"] == installed.id)


def test_an_installation_that_github_refuses_does_not_hold_up_the_others(app):
    refused, fine = Installed(app), Installed(app)
    app.github.app.uninstalled.add(refused.id)
    put_app(app)
    wait_for(lambda: repo(app, fine.name)["installation_id"] == fine.id, seconds=10)
    del app.github.installations[refused.id]


def test_an_installation_through_its_life(app):
    installed, first, second = Installed(app), unique(), unique()
    id, name = installed.id, installed.name
    app.github.installations[id]["repos"] += [first, second]
    installed.project.secret("KEY", "hidden-value")
    assert installed.push().output() is None  # It has outrun the news of the installation.
    news(app, "installation", "created", id, repositories=[name, first])
    news(app, "installation_repositories", "added", id, repositories_added=[second])
    assert repo(app, first)["clone_url"] == f"{WEB}/{first}.git" and repo(app, name)["clone_url"] == str(
        installed.project.path
    )

    def reached():
        return [
            set(each["repos"])
            for each in app.http.get("/api/v1/github/installations").json()["items"]
            if each["id"] == id
        ]

    assert reached() == [{name, first, second}]
    news(app, "installation_repositories", "removed", id, repositories_removed=[first])
    news(app, "installation", "suspend", id)
    assert "suspended" in installed.push() and reached() == [set()]
    news(app, "installation", "unsuspend", id)
    assert reached() == [{name, second}]
    del app.github.installations[id]
    news(app, "installation", "deleted", id)
    news(app, "installation", "created", id, repositories=[name])
    assert "deleted" in installed.push() and reached() == []
    assert len(runs(app, name)) == len(app.http.get(f"{installed.project.api}/secrets").json()["items"]) == 1


def test_only_allowed_accounts_register_and_only_through_the_app(app):
    theirs, ours = unique("stranger"), Installed(app)
    assert "DYNWF_GITHUB_ACCOUNTS" in news(
        app, "installation", "created", next(_numbers), "stranger", repositories=[theirs]
    )
    assert "not allowed" in as_app(app, "push", about(ours.project.push_payload(), theirs, 9, next(_numbers)))
    forged = {
        "action": "created",
        "installation": {"id": 1, "account": {"login": "team"}},
        "repositories": [{"id": 9, "full_name": theirs}],
    }
    assert "only when the GitHub App" in deliver(app, "installation", forged).json()["reason"]
    assert repo(app, theirs)["status"] == 404
    assert "not allowed" in app.http.get("/api/v1/github/deliveries").json()["items"][0]["reason"]


def test_names_follow_the_apps_word(app):
    id, old, new = next(_numbers), unique(), unique()
    app.github.installations[id] = {"account": "team", "repos": []}
    news(app, "installation", "created", id, repositories=[old])
    renamed = {"action": "renamed", "changes": {"repository": {"name": {"from": old.split("/")[1]}}}}
    as_app(app, "repository", about(renamed, new, app.github.repo_id(old), id))
    assert repo(app, new)["clone_url"] == f"{WEB}/{new}.git"
    for account in ("company", "team"):
        as_app(
            app, "installation_target", {"action": "renamed", "installation": {"id": id}, "account": {"login": account}}
        )
        moved = new.replace("team", account)
        assert (repo(app, moved)["clone_url"], repo(app, moved)["installation_id"]) == (f"{WEB}/{moved}.git", id)


def test_an_id_that_a_webhook_claimed_does_not_get_the_apps_deliveries(app):
    squatter, victim = unique(), Installed(app)
    add(app, squatter, secret="known")
    deliver(app, "ping", about({}, squatter, app.github.repo_id(victim.name)), "known")
    assert victim.push().get()["repo"] == victim.name and runs(app, squatter) == []


def test_a_button_works_once_and_only_for_a_writer(app):
    installed, other = Installed(app, "raise ValueError"), Installed(app)
    run = installed.push()
    run.error()
    forged = installed.payload({"action": "rerequested", "check_run": {"head_sha": "a" * 40, "external_id": run.id}})
    assert "only when the GitHub App" in deliver(app, "check_run", forged).json()["reason"]
    assert "no run of this repo" in other.press(run, "retry") and "no button" in installed.press(run, "terminate")
    installed.press(run, "retry", "reader")
    run.until_logged("@reader could not retry: that takes write permission")
    installed.press(run, "retry", **{"X-GitHub-Delivery": run.id})
    assert audited(run, 2) == [("@reader", "retry", "refused"), ("@maintainer", "retry", "done")]
    run.error()
    assert "come before" in installed.press(run, "retry")
    assert "come before" in installed.press(run, "retry", at=2, **{"X-GitHub-Delivery": run.id})
    installed.press(run, at=3)
    audited(run, 3)
    assert run.log().count("dynwf: retried") == 2


def test_a_suite_is_run_again(app):
    installed = Installed(app)
    run = installed.push()
    run.output()
    suite = {
        "action": "rerequested",
        "check_suite": {"head_sha": installed.project.sha},
        "sender": {"login": "maintainer"},
    }
    as_app(app, "check_suite", installed.payload(suite))
    assert audited(run, 1) == [("@maintainer", "restart", "done")] and "restarted" in run.log()


def test_an_answer_and_missed_deliveries_outlast_an_outage_and_a_restart(app):
    github, installed, hooked = (
        app.github,
        Installed(app, 'return (await step.wait_for_event("go", type="approval")).sender'),
        app.project("pass"),
    )
    approved = installed.push().parked()
    [request] = app.call(lambda: app.parts.engine.database.read(lambda tx: open_requests(tx, approved.id, time.time())))
    github.outages[installed.name] = refusal(503, "Down")
    installed.press(approved, f"approve {request.ticket}")
    wait_for(lambda: any("permission" in request.url.path for request in github.requests_about(installed.name)))
    app.stop()

    del github.outages[installed.name]
    github.hooks[hooked.name] = ["https://elsewhere.test/webhooks/github", "https://ci.test/webhooks/github"]
    hook, missed = (hooked.name, 1), []
    github.attempt("push", hooked.push_payload(), hook, ago=3600)
    github.attempt("push", hooked.push_payload(), (hooked.name, 0))
    github.attempt("push", hooked.push_payload(), hook, guid=github.attempt("push", hooked.push_payload(), hook, 202))
    for status in (0, 502):
        hooked.commit()
        missed.append(github.attempt("push", hooked.push_payload(), hook, status))
    for _ in range(120):
        github.attempt("ping", {}, hook, 202)
    twice = installed.payload()
    github.attempt("push", twice, guid=github.attempt("push", twice))
    app.clock.skip(10)
    app.start()

    assert approved.output() == "@maintainer" and audited(approved, 1) == [("@maintainer", "approve", "done")]
    wait_for(lambda: len(runs(app, hooked.name)) == len(runs(app, installed.name)) == 2)
    later = github.attempt("push", hooked.push_payload(), hook)
    wait_for(lambda: app.clock.skip(1000) or len(runs(app, hooked.name)) == 3)
    assert [(each["guid"], each["caught_up"]) for each in reversed(log(app, hooked.name))] == [
        (guid, True) for guid in (*missed, later)
    ]
    assert Run(app, runs(app, hooked.name)[0]["id"]).output() is None and len(runs(app, installed.name)) == 2
