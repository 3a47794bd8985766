"""What the GitHub App adds: check runs, deployments, and tokens for commands and fetches."""

import base64
import re

import httpx
import pytest

from tests.support.folders import disk_folder
from tests.support.git_hosts import LOGIN, link
from tests.support.github.installing import install_app
from tests.support.projects import WEBHOOK_SECRET
from tests.support.services import InThread
from tests.support.waiting import wait_for

GATE = 'await step.wait_for_event("gate", type="approval")'


@pytest.fixture(scope="module")
def service():
    with disk_folder() as folder, InThread(folder, public_url="https://ci.test") as service:
        yield service


def _installed(service, body, files=None):
    return install_app(service.project(body, files))


def _check(run, state, hurry=0):
    """The newest, once it has this conclusion or status. `hurry` seconds are skipped between looks."""

    def reached():
        run.service.clock.skip(hurry)
        checks = run.service.github.checks_of(run.id)
        return checks and checks[-1].get("conclusion", checks[-1]["status"]) == state and checks[-1]

    return wait_for(
        reached, lambda: f"{state}: {run.service.github.checks_of(run.id)} {run.service.github.violations}", 10
    )


def _buttons(check):
    return [action["identifier"] for action in check["actions"]]


def test_failed_tests_are_annotated_once_though_answers_are_lost(service):
    cases = "".join(
        f'<testcase name="t{n}" file="./a b.py" line="{n}"><failure message="no"/></testcase>' for n in range(60)
    )
    body = 'await step.wait_for_event("go", type="go")\nawait step.run("a|b [x](y)", ws, "false", junit="r.xml")'
    project = _installed(service, body, {"r.xml": f"<testsuite>{cases}</testsuite>"})
    service.github.fail_once("POST", f"{project.name}/check-runs")
    run = project.pull_request().parked()
    _check(run, "in_progress")
    service.github.outages[project.name] = httpx.Response(502)  # So that no refresh takes the next lost answer.
    run.send("go").error()
    service.github.fail_once("PATCH", f"{project.name}/check-runs")
    del service.github.outages[project.name]
    check = _check(run, "failure", hurry=1)
    wait_for(lambda: service.clock.skip(1) or service.github.requests_about(project.name)[-1].method == "GET")
    assert service.github.checks_of(run.id) == [check]
    assert (check["name"], check["head_sha"], _buttons(check)) == ("dynwf", project.sha, ["retry"])
    assert check["details_url"].endswith(run.id) and r"| a\|b \[x\](y) | ❌ failed |" in check["output"]["summary"]
    assert [(each["path"], each["start_line"]) for each in check["annotations"]] == [
        ("a b.py", max(n, 1)) for n in range(50)
    ]
    run.do("retry").error()
    wait_for(lambda: len(service.github.checks_of(run.id)) == 2)
    assert len(_check(run, "failure")["annotations"]) == 50 and not service.github.statuses_of(project.name)


def test_an_approval_has_buttons_even_while_another_branch_runs(service):
    body = 'await asyncio.gather(step.wait_for_event("gate", type="approval"), step.run("long", ws, "sleep 60"))'
    run = _installed(service, body).push()
    approve, reject = _buttons(_check(run, "action_required"))
    assert (approve[:8], reject, run.get()["status"]) == ("approve ", f"reject {approve[8:]}", "running")
    run.approve()
    _check(run, "in_progress")
    run.do("terminate")
    _check(run, "cancelled")
    assert [check["conclusion"] for check in service.github.checks_of(run.id)] == ["action_required", "cancelled"]


def test_a_check_ends_for_a_run_that_is_skipped_broken_or_deleted(service):
    project = _installed(service, "return (")
    assert "SyntaxError" in _check(project.push(), "failure")["output"]["summary"]
    project.commit(files={".dynwf": None})
    _check(project.push(), "skipped")
    project.commit('await step.sleep("nap", "1 day")')
    run = project.push().parked()
    _check(run, "in_progress")
    service.github.outages[project.name] = httpx.Response(503)
    run.do("terminate")
    service.http.delete(run.api).raise_for_status()
    service.http.delete(project.api).raise_for_status()
    del service.github.outages[project.name]
    assert _buttons(_check(run, "cancelled", hurry=5)) == []


def test_fifty_steps_over_hours_cost_ten_requests_at_most(service):
    body = 'for n in range(25):\n    await step.do("work", lambda: 1)\n    await step.sleep("nap", 240)'
    before, project = len(service.github.requests), _installed(service, body)
    run = project.push().parked()
    _check(run, "in_progress")
    wait_for(lambda: _check(run, "in_progress", hurry=30)["output"]["summary"].count("✅") > 1)
    wait_for(lambda: service.clock.skip(240) or run.get()["status"] == "complete")
    assert _check(run, "success")["output"]["summary"].count("✅") == 50
    assert len(service.github.requests) - before < 10  # A fetch from GitHub would take one more token.


def test_a_check_counts_as_late_when_github_is_down_and_not_between_its_refreshes(start):
    def outbox():
        return [float(value) for value in re.findall(r"(?m)^dynwf_outbox_\w+ (.+)", service.http.get("/metrics").text)]

    service = start()
    run = _installed(service, 'await step.wait_for_event("long", type="go")').push().parked()
    _check(run, "in_progress")
    service.clock.skip(700)
    wait_for(lambda: outbox() == [0, 0], outbox, 5)
    service.github.outages["*"] = httpx.Response(502)
    run.send("go").output()
    service.clock.skip(700)
    depth, age = outbox()
    assert depth == 1 and 700 <= age < 800


def test_a_commands_token_is_narrow_masked_and_revoked(service):
    body = f"""
        await step.run("use", ws, "echo $GITHUB_TOKEN | tee kept", github_token={{"contents": "read"}})
        {GATE}
        return (await step.run("later", ws, "cat kept")).stdout
    """
    project = _installed(service, body)
    run = project.push().parked()
    asked = {"permissions": {"contents": "read"}, "repository_ids": [service.github.repo_id(project.name)]}
    [token] = [token for token, each in service.github.app.minted.items() if each == asked]
    wait_for(lambda: service.github.callers[token].expires_at == 0)
    service.stop()
    service.start()
    assert run.approve().output() == "***\n" and token not in run.log()
    assert not any(token.encode() in path.read_bytes() for path in service.data.glob("dynwf.db*"))


def test_writing_takes_a_rule_for_the_ref_and_its_caches_stay_there(service):
    body = 'return (await step.run("use", ws, "test $GITHUB_TOKEN", inputs=["a"], github_token={"pull-requests": "write"})).cached'
    project = _installed(service, body, {"a": "1"})
    rules = f"{project.api}/github-token-rules"
    assert "may not write pull_requests for refs/heads/main" in project.push().error()
    assert service.http.put(f"{rules}/release", json={"permissions": {}}).status_code == 422
    service.http.put(f"{rules}/release", json={"permissions": {"pull_requests": "write"}}).raise_for_status()
    assert [project.commit() and project.push().output() for _ in range(2)] == [False, True]
    project.git("branch", "other")
    assert "may not write" in project.push("refs/heads/other").error()
    assert [rule["name"] for rule in service.http.get(rules).json()["items"]] == ["release"]
    assert [service.http.delete(f"{rules}/release").status_code for _ in range(2)] == [204, 404]


def test_a_rule_for_an_environment_holds_only_behind_its_gate(service):
    body = 'for where in ("production", None):\n    await step.run(f"in {where}", ws, "true", environment=where, github_token={"contents": "write"})'
    project = _installed(service, body)
    project.environment(required_approvals=1)
    rule = {"permissions": {"contents": "write"}, "environment": "production"}
    service.http.put(f"{project.api}/github-token-rules/release", json=rule).raise_for_status()
    run = project.push().parked().approve()
    assert "may not write contents" in run.error() and run.step("in production")["status"] == "complete"


@pytest.mark.parametrize(("asked", "error"), [("{}", "github_token"), ('{"packages": "read"}', "not granted")])
def test_a_token_that_cannot_be_had_fails_its_step(service, asked, error):
    assert error in _installed(service, f'await step.run("use", ws, "true", github_token={asked})').push().error()


def test_the_operators_token_is_never_handed_out(service):
    assert (
        "needs the GitHub App"
        in service.run('await step.run("use", ws, "true", github_token={"contents": "read"})').error()
    )


def test_a_fetch_mints_a_reading_token_and_a_wake_does_not(service, web, monkeypatch):
    host = web()
    project = service.project(GATE)
    install_app(project, clone_url=host.serve(project))
    monkeypatch.setattr(service.parts.forges.github, "web_url", host.url)
    run = project.push().parked()
    service.clock.skip(7200)
    run.approve().output()
    asked = {"permissions": {"contents": "read"}, "repository_ids": [service.github.repo_id(project.name)]}
    [token] = [token for token, each in service.github.app.minted.items() if each == asked]
    assert host.authorizations() == {"Basic " + base64.b64encode(f"x-access-token:{token}".encode()).decode()}
    service.github.outages["*"] = httpx.Response(503)
    project.commit("return 1")
    try:
        assert project.push().output() == 1
    finally:
        del service.github.outages["*"]


def test_a_deployment_shows_once_it_has_passed_its_gate(service):
    project = _installed(
        service, 'for _ in range(3):\n    await step.do("deploy", lambda: 1, environment="production")'
    )
    project.environment(required_approvals=1)
    service.github.fail_once("POST", f"{project.name}/deployments$")
    run = project.push().parked()
    assert "to deploy to production" in _check(run, "action_required")["output"]["summary"]
    assert service.github.deployments_of(project.name) == []
    service.clock.skip(600)
    run.approve().output()
    times = re.findall(r"\| deploy \|.*\| ([\d.]+) s", _check(run, "success", hurry=1)["output"]["summary"])
    assert len(times) == 3 and max(map(float, times)) < 600
    shown = service.github.deployments_of
    wait_for(lambda: service.clock.skip(1) or any("success" in each["states"] for each in shown(project.name)))
    [deployment] = shown(project.name)
    assert (deployment["ref"], deployment["environment"]) == (project.sha, "production")
    assert deployment["states"] in (["success"], ["in_progress", "success"])


def _from_fork(project):
    return project.pull_request(fork=True).parked()


@pytest.mark.parametrize(
    ("body", "error"),
    [
        ('await step.run("use", ws, "true", github_token={"contents": "read"})', "gets no `github_token`"),
        ('await step.do("c", lambda: self.env.github.comment_on_pr(change.repo, 8, "x"))', "only on its own"),
    ],
)
def test_a_fork_is_held_and_then_has_few_rights(service, body, error):
    run = _from_fork(_installed(service, body))
    assert "from a fork" in _check(run, "action_required")["output"]["summary"]
    assert error in run.approve().error()


def test_a_forks_submodule_gets_no_credentials_nor_what_they_fetched_nor_a_local_path(service, web):
    host, library, project = (
        web(private=True),
        service.project("pass"),
        service.project('await step.run("a", ws, "true")'),
    )
    link(project, "library", f"../../../{library.name}/the répo", library.sha)
    assert "which a fork's pull request may not name" in _from_fork(project).approve().error()
    service.http.delete(project.api).raise_for_status()
    repo = {"name": project.name, "clone_url": host.serve(project), "webhook_secret": WEBHOOK_SECRET}
    service.http.post("/api/v1/repos", json=repo).raise_for_status()
    service.http.put(f"{project.api}/credentials", json=LOGIN).raise_for_status()
    link(project, "library", host.serve(library), library.sha)
    project.push().output()
    host.requests.clear()
    assert "refused access" in _from_fork(project).approve().error()
    assert {login for path, login in host.requests if library.name in path} == {None}


def test_a_run_that_wakes_after_its_token_has_expired_gets_a_fresh_one(service):
    use = 'await step.run("use", ws, "test $GITHUB_TOKEN", github_token={"contents": "read"})'
    project = _installed(service, f'{use}\nawait step.wait_for_event("go", type="go")\n{use}')
    asked = {"permissions": {"contents": "read"}, "repository_ids": [service.github.repo_id(project.name)]}
    run = project.push().until_step("go", "waiting").parked()
    service.clock.skip(7200)
    run.send("go").output()
    tokens = [token for token, each in service.github.app.minted.items() if each == asked]
    stored = b"".join(path.read_bytes() for path in service.data.glob("*.db*"))
    assert len(tokens) == 2 and run.id.encode() in stored
    assert not any(token.encode() in stored for token in tokens)
    _check(run, "success", hurry=5)
