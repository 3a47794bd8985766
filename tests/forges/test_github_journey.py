"""From the App's manifest to a deploy, pressing only what the service itself sent to GitHub."""

import html
import json
import re

import httpx
import pytest

from tests.support.folders import disk_folder
from tests.support.intake import about, as_app, repo
from tests.support.services import InThread
from tests.support.waiting import wait_for

INSTALLATION = 11
PIPELINE = """
await step.run("test", ws, "true")
if change.branch == "main":
    await step.run("deploy", ws, 'test "$KEY" = hidden-value', environment="production", secrets=["KEY"])
"""


@pytest.fixture(scope="module")
def hub():
    with disk_folder() as folder, InThread(folder, public_url="https://ci.test", github_token=None) as service:

        def browse(url, **params):
            path = url.removeprefix("https://ci.test")
            return service.http.get(path, params=params or None, headers={"Authorization": ""})

        page = browse(service.http.post("/api/v1/github/app/manifest").json()["url"]).text
        action, manifest = (html.unescape(re.search(f'{name}="([^"]*)"', page)[1]) for name in ("action", "value"))
        manifest, github = json.loads(manifest), service.github
        github.app.permissions = manifest["default_permissions"]
        github.manifest_codes.add("code")
        github.installations[INSTALLATION] = {"account": "team", "repos": []}
        assert browse(manifest["redirect_url"], code="code", state=httpx.URL(action).params["state"]).is_redirect
        yield service


@pytest.fixture
def project(hub):
    project, github = hub.project(PIPELINE), hub.github
    github.installations[INSTALLATION]["repos"].append(project.name)
    github.permissions |= {(project.name, login): "write" for login in ("maintainer", "releaser")}
    news = {"action": "created", "installation": {"id": INSTALLATION, "account": {"login": "team"}}}
    as_app(
        hub, "installation", news | {"repositories": [{"id": github.repo_id(project.name), "full_name": project.name}]}
    )
    assert repo(hub, project.name)["installation_id"] == INSTALLATION
    return project


def send(project, event, payload):
    service = project.service
    return as_app(service, event, about(payload, project.name, service.github.repo_id(project.name), INSTALLATION))


def from_fork(project, **changes):
    return send(project, "pull_request", project.pull_request_payload(fork=True) | changes)


def shown(run, conclusion):
    """The run's newest check, once it has this conclusion and none of its checks is unfinished."""

    def reached():
        checks = run.service.github.checks_of(run.id)
        return checks and checks[-1].get("conclusion") == conclusion and checks

    checks = wait_for(reached, lambda: f"{conclusion}: {run.service.github.checks_of(run.id)} {run.log()}")
    assert {check["status"] for check in checks} == {"completed"}
    return checks[-1]


def press(project, check, label, login):
    [identifier] = [action["identifier"] for action in check["actions"] if action["label"] == label]
    pressed = {"action": "requested_action", "requested_action": {"identifier": identifier}}
    check_run = check | {"completed_at": "2027-01-01T00:00:00Z"}
    send(project, "check_run", pressed | {"check_run": check_run, "sender": {"login": login}})


def test_a_fork_is_rejected_and_approved_and_then_deployed_by_buttons(project):
    run = from_fork(project)
    held = shown(run, "action_required")
    press(project, held, "Approve", "stranger")
    run.until_logged("@stranger could not approve")
    press(project, held, "Reject", "maintainer")
    assert "rejected by @maintainer" in run.error() and run.statuses() == {}
    press(project, shown(run, "failure"), "Retry", "maintainer")
    asked_again = shown(run, "action_required")
    press(project, held, "Approve", "releaser")
    run.until_logged("@releaser could not approve: that request for approval is over")
    press(project, asked_again, "Approve", "maintainer")
    assert shown(run, "success")["name"] == "dynwf" and run.step("test")["status"] == "complete"

    project.environment(approvers=["releaser"])
    project.secret("KEY", "hidden-value", environment="production")
    run, deployments = send(project, "push", project.push_payload()), project.service.github.deployments_of
    gate = shown(run, "action_required")
    for label in ("Approve", "Reject"):
        press(project, gate, label, "maintainer")
        run.until_logged(f"@maintainer could not {label.lower()}: @maintainer is not among the approvers")
    assert run.parked().step("deploy")["status"] == "waiting" and deployments(project.name) == []
    press(project, gate, "Approve", "releaser")
    assert shown(run, "success")["name"] == "dynwf/push" and run.step("deploy")["status"] == "complete"
    wait_for(lambda: [each["states"][-1:] for each in deployments(project.name)] == [["success"]])
    assert [verdict["actor"] for verdict in project.items("deployments")[0]["verdicts"]] == ["@releaser"]


def test_the_end_of_an_older_run_of_a_commit_does_not_hide_the_newer_runs_check(project):
    older = from_fork(project, action="opened")
    held = shown(older, "action_required")
    newer = from_fork(project, action="ready_for_review")
    press(project, shown(newer, "action_required"), "Approve", "maintainer")
    shown(newer, "success")
    older.do("terminate")
    project.commit()
    shown(from_fork(project), "action_required")  # A repo's reports leave in order.
    assert project.service.github.checks_of(older.id) == [held]
