"""The gate that a pipeline cannot edit away."""

import pytest

from tests.support.callers import token
from tests.support.waiting import wait_for

DEPLOY = 'await step.do("deploy", lambda: change.sha, environment="production")'
HOLD = f'{DEPLOY}\nawait step.sleep("soak", "1 hour")'


def _project(service, body=DEPLOY, **rules):
    project = service.project(body)
    project.environment(**rules)
    return project


def _states(project):
    return [deployment["state"] for deployment in reversed(project.items("deployments"))]


def test_a_deploy_waits_and_is_recorded(service):
    project = _project(
        service,
        """
        plan = Environment("production", summary="**2** to add")
        first = await step.run("deploy", ws, "echo ${#KEY}", secrets=["KEY"], environment=plan)
        await step.sleep("soak", "1 hour")
        return first.stdout + await step.do("verify", lambda: "no second approval", environment="production")
        """,
    )
    project.secret("KEY", "12345", environment="production")
    run = project.push().parked()
    assert run.statuses()["deploy"] == "waiting" and "waiting for approval" in run.log("deploy")
    run.approve(comment="go").until_step("soak", "waiting").parked()
    service.clock.skip(3600)
    assert run.output() == "5\nno second approval"
    [deployment] = project.items("deployments")
    assert project.items("environments")[0]["deployed"] == deployment
    assert [deployment[name] for name in ("state", "sha", "run_id", "summary")] == [
        *("deployed", project.sha, run.id, "**2** to add")
    ]
    assert [(verdict["actor"], verdict["comment"]) for verdict in deployment["verdicts"]] == [("admin", "go")]
    service.http.delete(run.api).raise_for_status()
    assert project.items("deployments") == [deployment]


def test_an_unknown_environment_or_ref_is_an_error(service):
    project = service.project(DEPLOY)
    assert "no environment 'production'" in project.push().error()
    project.environment(refs=["refs/tags/v*"])
    assert "not allowed for refs/heads/main, only for refs/tags/v*" in project.push().error()
    assert "only CI pipelines" in service.tenant('await step.do("x", print, environment="a")').start().error()


def test_a_rejection_and_an_expiry_close_the_gate(service):
    twice = f"try:\n    {DEPLOY}\nexcept StepFailed as error:\n    print(type(error).__name__)\n{DEPLOY}"
    project = _project(service, twice, approval_timeout="2 hours")
    rejected, expired = project.push().parked(), project.push().parked()
    assert "(Rejected): rejected by admin: no" in rejected.do("reject", comment="no").error()
    service.clock.skip(7200)
    assert "(EventTimeout): 'production' was not approved within 7200 seconds" in expired.error()
    assert "Rejected\n" in rejected.log() and _states(project) == ["rejected", "expired"]


def test_a_retry_and_a_restart_need_another_approval(service):
    project = _project(service, 'await step.do("deploy", lambda: 1 / 0, environment="production")')
    run = project.push().parked()
    run.approve().error()
    run.do("retry").parked().do("restart").parked().do("terminate")
    assert _states(project) == ["failed", "cancelled", "cancelled"]


def test_an_approval_covers_only_its_own_commit(service):
    project = _project(service)
    first = project.push().parked()
    first.approve().output()
    project.commit()
    assert project.push().parked().statuses() == {"deploy": "waiting"}


def test_one_run_is_in_an_environment_at_a_time(service):
    project = _project(service, HOLD, required_approvals=0)
    first = project.push().until_step("soak", "waiting")
    second, third = project.push().parked(), project.push().parked()
    assert "waiting for another run to leave" in second.log("deploy")
    first.do("terminate")
    second.until_step("soak", "waiting").do("restart")
    third.until_step("soak", "waiting")
    assert second.parked().statuses() == {"deploy": "waiting"}
    service.clock.skip(3600)
    second.until_step("soak", "waiting").do("terminate")


@pytest.mark.parametrize(
    "wait", ['step.wait_for_event("go", type="approval")', 'step.do("next", lambda: 1, environment="later")']
)
def test_a_run_lets_go_while_it_waits_for_people(service, wait):
    project = _project(service, f"{DEPLOY}\nawait {wait}\n{DEPLOY}", required_approvals=0)
    project.environment("later")
    older = project.push().parked()
    project.commit(DEPLOY)
    project.push().output()
    assert "is older than" in older.approve().error()


def test_an_older_commit_needs_an_approval_that_says_rollback(service):
    project = _project(service)
    older, old_sha = project.push().parked(), project.sha
    project.commit()
    project.push().parked().approve().output()
    assert f"{old_sha[:12]} is older than {project.sha[:12]}" in older.approve().error()
    project.environment(required_approvals=0)
    older.do("retry").parked().approve(rollback=True).output()
    assert _states(project) == ["refused", "deployed", "deployed"]
    assert project.items("environments")[0]["deployed"]["sha"] == old_sha


def test_a_rollback_runs_in_its_steps_environment(service):
    project = _project(
        service,
        """
        undo = lambda _: run_in_sandbox(ws, "echo ${#KEY}", secrets=["KEY"])
        await step.do("deploy", lambda: 1, environment="production", rollback=undo)
        raise ValueError
        """,
    )
    project.secret("KEY", "123", environment="production")
    run = project.push().parked().approve()
    run.error()
    assert run.log("rollback deploy") == "3\n" and _states(project) == ["rolled_back"]
    assert project.items("environments")[0]["deployed"] is None


def test_a_cancelled_step_withdraws_its_request(service):
    project = _project(
        service,
        """
        task = asyncio.create_task(step.do("first", lambda: 1, environment=Environment("production", "harmless")))
        await step.wait_for_event("go", type="go")
        task.cancel()
        await step.sleep("pause", 0)
        await step.do("second", lambda: 2, environment=Environment("production", "drastic"))
        """,
    )
    project.push().parked().send("go").until_step("second", "waiting")
    assert [(item["summary"], item["state"]) for item in project.items("deployments")] == [
        ("drastic", "waiting"),
        ("harmless", "cancelled"),
    ]


def test_a_gate_opens_while_other_steps_run(service):
    project = _project(
        service, f'await asyncio.gather(step.run("slow", ws, "sleep 600"), {DEPLOY.removeprefix("await ")})'
    )
    project.push().until_step("deploy", "waiting").approve().until_step("deploy", "complete").do("terminate")
    assert _states(project) == ["deployed"]


def test_changing_the_rules_reaches_a_waiting_run(service):
    project = _project(service)
    project.secret("KEY", "123", environment="production")
    run = project.push().parked()
    service.http.delete(f"{project.api}/environments/production").raise_for_status()
    assert "no environment" in run.error()
    assert project.items("environments") == project.items("secrets") == []


def test_each_environment_has_its_own_value_of_a_secret(service):
    project = service.project("""
        async def length(environment):
            return (await step.run("use", ws, "echo ${#KEY}", secrets=["KEY"], environment=environment)).stdout
        return [await length(environment) for environment in (None, "staging", "production", "other")]
    """)
    project.secret("KEY", "z")
    for name, value in (("staging", "yy"), ("production", "xxx"), ("other", None)):
        project.environment(name, required_approvals=0)
        if value:
            project.secret("KEY", value, environment=name)
    assert project.push().output() == ["1\n", "2\n", "3\n", "1\n"]
    project.secret("KEY", "z", environment="other")
    assert "only for steps with environment=" in project.push().error()
    assert service.http.delete(f"{project.api}/secrets/KEY").status_code == 409
    service.http.delete(f"{project.api}/secrets/KEY?environment=staging").raise_for_status()
    assert [secret["environment"] for secret in project.items("secrets")] == ["other", "production"]


@pytest.mark.parametrize(
    ("rules", "words"),
    [
        ({"refs": ["main"]}, "refs/heads/main"),
        ({"approvers": ["lead", "LEAD"], "required_approvals": 2}, "cannot come from 1"),
        ({"approval_timeout": "3 fortnights"}, "fortnights"),
        ({"approval_timeout": "2 years"}, "DYNWF_MAX_WAIT_SECONDS"),
    ],
)
def test_rules_that_cannot_work_are_refused(service, rules, words):
    response = service.http.put(f"{service.project().api}/environments/production", json=rules)
    assert response.status_code == 422 and words in response.json()["detail"]


def test_the_lock_and_the_approval_outlast_the_service(start):
    service = start()
    project = _project(service, HOLD)
    first = project.push().parked().approve().until_step("soak", "waiting")
    second = project.push().parked().approve().until_logged("another run")
    service.stop()
    service.start()
    assert second.step("deploy")["status"] == "waiting"
    service.clock.skip(3600)
    first.output()
    wait_for(lambda: _states(project) == ["deployed", "deployed"])


def test_a_rejection_holds_for_a_step_that_had_begun_before_a_restart(service):
    project = _project(
        service,
        """
        other = asyncio.create_task(step.do("other", lambda: 1))
        try:
            await step.do("deploy", lambda: 1 / 0, environment="production", retries=Retry(1, delay="1 day"))
        except Rejected:
            await step.do("tidy", lambda: 1, environment="production")
        """,
    )
    run = project.push().parked().approve().until_logged("retrying").parked()
    assert "rejected by admin" in run.do("restart", from_step="other").parked().do("reject").error()
    assert _states(project) == ["failed", "rejected"]


def test_an_outcome_kept_through_a_restart_opens_no_gate(service):
    project = _project(
        service,
        """
        ready = asyncio.Event()
        async def optional():
            await ready.wait()
            await asyncio.gather(step.do("optional", lambda: 1 / 0, environment="production"), return_exceptions=True)
        async def release():
            await step.wait_for_event("go", type="go")
            ready.set()
        await asyncio.gather(optional(), release(), step.do("deploy", lambda: 1, environment="production"))
        """,
    )
    run = project.push().parked().approve().until_step("deploy", "complete").send("go")
    run.output()
    run.do("restart", from_step="deploy").parked().do("restart", from_step="go").parked().send("go")
    assert run.until_step("go", "complete").parked().step("deploy")["status"] == "waiting"


def test_a_rollback_after_a_retry_takes_back_the_earlier_deployment(service):
    body = 'await step.do("deploy", lambda: 1, environment="production", rollback=print)'
    project = _project(service, f'{body}\nawait step.wait_for_event("go", type="go")\n1 / 0', required_approvals=0)
    project.push().until_step("go", "waiting").do("terminate").do("retry").send("go").error()
    assert _states(project) == ["rolled_back", "rolled_back"]


def test_a_smaller_quorum_lets_in_a_run_that_has_it(service):
    project = _project(service, required_approvals=2)
    run = project.push().parked().approve().parked()
    project.environment(required_approvals=1)
    run.until("complete", seconds=10)


def test_an_approval_counts_only_while_its_giver_is_an_approver(service):
    project = _project(service, required_approvals=2)
    first, second = (token(service, "operator", [project]) for _ in range(2))
    run = project.push().parked().approve().parked()
    project.environment(approvers=[first.name], required_approvals=1)
    assert run.parked().get()["awaiting"][0]["approved_by"] == []
    project.environment(approvers=[first.name, second.name], required_approvals=2)
    assert first.post(f"{run.api}/approve").status_code == 200 and _states(project) == ["waiting"]
    assert second.post(f"{run.api}/approve").status_code == 200
    run.output()


def test_a_cached_command_is_not_given_what_another_value_of_its_secret_made(service):
    project = service.project(
        """
        async def length(name):
            return (await step.run("use", ws, "echo ${#KEY}", secrets=["KEY"], inputs=["a"], environment=name)).stdout
        return [await length("staging"), await length("production")]
        """,
        {"a": "1"},
    )
    for name in ("staging", "production"):
        project.environment(name, required_approvals=0)
    project.secret("KEY", "z")
    project.secret("KEY", "xxx", environment="production")
    assert project.push().output() == ["1\n", "3\n"]


def test_a_deploy_that_outlasts_the_service_is_followed_whatever_the_rules_say_by_then(start):
    service = start()
    body = 'await step.run("deploy", ws, "echo begun; sleep 600", environment="production")'
    project = _project(service, body, required_approvals=0)
    run = project.push().until_logged("begun")
    project.environment(refs=["refs/tags/v*"])
    service.stop()
    service.start()
    wait_for(lambda: "taken up again" in run.log() or run.get()["error"])
    assert run.step("deploy")["status"] == "running"
    run.do("terminate")
