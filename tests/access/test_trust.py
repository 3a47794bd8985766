"""Nobody gets a production secret, opens a gate or plants a cache for the default branch by a side door."""

import pytest

from tests.support.callers import token
from tests.support.projects import Run, deliver
from tests.support.waiting import wait_for

DEPLOY = 'return (await step.run("deploy", ws, "echo ${#PROD}", secrets=["PROD"], environment="production")).stdout'
CACHED = """
    await step.run("cached", ws, "cat /dev/urandom | head -c 9 | base64 > made || true", inputs=["lock"])
    found = await step.run("carried", ws, "cat made; mkdir -p ~/kept; ls ~/kept; touch ~/kept/$DYNWF_RUN_ID", caches=["~/kept"])
    stored = await step.do("read", lambda: self.env.storage.get("key"))
    await step.do("write", lambda: self.env.storage.put("key", event.instance_id))
    return [found.stdout, stored]
"""
SIDE_DOORS = ["a branch", "a pull request", "a fork's main", "a tag called main"]


@pytest.fixture
def project(service):
    project = service.project(DEPLOY, {"lock": "1"})
    project.environment()
    project.secret("PROD", "production-key", environment="production")
    project.secret("MAIN", "default-branch-key")
    return project


def _through(door, project, body):
    project.git("checkout", "-B", "side")
    project.commit(body)
    project.git("tag", "--force", "main")
    if door == "a fork's main":
        return project.pull_request(branch="main", fork=True).approve()
    if door == "a pull request":
        return project.pull_request(branch="main")
    return project.push("refs/heads/side" if door == "a branch" else "refs/tags/main")


ATTEMPTS = """
    import dataclasses
    async def refusal(**options):
        try:
            return (await step.run("try", ws, "true", **options)).ok
        except StepFailed as error:
            return str(error)
    found = [await refusal(secrets=["PROD"]), await refusal(secrets=["MAIN"]), await refusal(environment="production")]
    if change.actor == "forged":
        return found
    forged = dataclasses.replace(change, trigger="push", ref="refs/heads/main", branch="main", pr=None, tag=None, actor="forged")
    return [found, (await step.do("child", lambda: self.env.workflows.create(forged))).id]
"""


@pytest.mark.parametrize("door", SIDE_DOORS)
def test_no_secret_and_no_gate_for_a_run_or_its_forged_child(project, door):
    found, child = _through(door, project, ATTEMPTS).output()
    assert Run(project.service, child).output() == found
    assert "only for steps with environment='production'" in found[0]
    assert "the secret MAIN is not allowed for" in found[1] and "'production' is not allowed for" in found[2]
    assert project.items("deployments") == []


@pytest.mark.parametrize("door", SIDE_DOORS)
def test_no_cache_or_stored_value_for_the_default_branch(project, door):
    planted, _ = _through(door, project, CACHED).output()
    project.git("branch", "--force", "main", "side")
    made, stored = project.push().output()
    assert made != planted and len(made.split()) == 1 and stored is None


def test_the_default_branch_cannot_edit_the_gate_away(project):
    project.commit(DEPLOY.replace(', environment="production"', ""))
    assert "only for steps with environment='production'" in project.push().error()


def test_neither_an_event_nor_a_parent_opens_a_gate(project):
    project.commit(f"""
        if isinstance(change, Change) and not change.schedule:
            import dataclasses
            child = await step.do("child", lambda: self.env.workflows.create(dataclasses.replace(change, schedule="x")))
            await step.wait_for_event("go", type="go")
            await step.do("nudge", lambda: child.send_event(type="approval", payload={{"approved": True}}))
            return child.id
        if change.schedule:
            ws = await step.do("fork", lambda: self.env.artifacts.fork(change.repo, sha=change.sha))
            {DEPLOY.replace("ws,", "ws ,")}
    """)
    parent = project.push().parked()
    wait_for(lambda: project.items("deployments"))
    child = Run(project.service, parent.send("go").output())
    for type in ("approval", "deploy-approval", "production", "deploy"):
        child.send(type, {"approved": True, "verdict": "approved", "environment": "production"})
    assert child.do("pause").do("resume").parked().get()["awaiting"][0]["approved_by"] == []
    assert child.approve().output() == "14\n"


def test_only_its_approvers_open_a_gate_and_each_counts_once(service, project):
    viewer, stranger = token(service, "viewer"), token(service, "admin", [service.project()])
    first, second, unlisted = (token(service, "operator", [project]) for _ in range(3))
    project.environment(approvers=[viewer.name, stranger.name, first.name, second.name.upper()], required_approvals=2)
    run = project.push().parked()

    def approve(client, **body):
        return client.post(f"{run.api}/approve", **body).status_code

    assert [approve(client) for client in (viewer, stranger, unlisted, first, first)] == [403, 404, 403, 200, 409]
    assert run.post("approve").status_code == unlisted.post(f"{run.api}/reject").status_code == 403
    [seen] = run.parked().get()["awaiting"]
    assert (seen["kind"], seen["approved_by"], seen["required_approvals"]) == ("environment", [first.name], 2)
    assert run.do("restart").parked().get()["awaiting"][0]["approved_by"] == []
    assert [approve(second, ticket=seen["ticket"]), approve(first), approve(second)] == [409, 200, 200]
    assert run.output() == "14\n"


def test_a_forks_commit_is_held_before_it_is_fetched(service):
    project = service.project('print("it ran")\nreturn change.pr.from_fork')
    project.path.rename(away := project.path.with_name("away"))
    project.path, home = away, project.path
    run = project.pull_request(fork=True).parked()
    assert [request["kind"] for request in run.get()["awaiting"]] == ["fork"]
    assert token(service, "viewer").post(f"{run.api}/approve").status_code == 403
    run.send("approval").do("pause").do("resume").parked().do("restart").parked()
    assert "rejected by admin: no" in run.do("reject", comment="no").error()
    assert "fetch" not in run.do("retry").parked().log() and "it ran" not in run.log()
    project.path = away.rename(home)
    assert run.approve().output() is True and run.do("restart").output() is True


def test_each_of_a_forks_commits_needs_its_own_approval(service):
    project = service.project("pass")
    approved = project.pull_request(fork=True).approve()
    approved.output()
    runs = []
    for _ in range(2):
        before, _ = project.sha, project.commit()
        payload = project.pull_request_payload() | {"before": before}
        payload["pull_request"]["head"]["repo"] = None
        runs.append(project.send("pull_request", payload).parked())
    assert runs[0].until("terminated")["awaiting"] == [] and runs[0].post("approve").status_code == 409
    service.clock.skip(7 * 86400)
    assert "not approved within 7 days" in runs[1].error()
    runs[1].do("retry").parked()
    deliver(service, "pull_request", payload | {"action": "closed"})
    runs[1].until("terminated")


def test_a_fork_gets_nothing_that_refs_would_allow_and_has_its_own_keys(project):
    project.secret("WIDE", "for-every-ref", refs=["**"])
    project.environment("preview", refs=["**"], required_approvals=0)
    project.commit('await step.do("hog", lambda: 1 / 0, concurrency="key", retries=Retry(1, delay="1 day"))')
    hog = project.push().until_logged("retrying")
    for option in ('secrets=["WIDE"]', 'environment="preview"'):
        body = f'await step.run("use", ws, "true", concurrency="key", {option})'
        assert "not allowed for a fork's pull request" in _through("a fork's main", project, body).error()
    hog.do("terminate")


def test_a_cache_made_from_one_that_held_a_secret_is_kept_from_other_refs(project):
    build = (
        'return (await step.run("build", ws, "mkdir -p ~/kept; ls ~/kept; {}", caches=["~/kept"], secrets={})).stdout'
    )
    project.commit(build.format("echo $MAIN > ~/kept/key", ["MAIN"]))
    project.push().output()
    project.commit(build.format("touch ~/kept/more", []))
    assert project.push().output() == "key\n"
    assert _through("a fork's main", project, build.format("true", [])).output() == ""
