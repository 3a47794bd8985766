"""Who gets a secret, and where it never shows."""

import pytest

from ci_service.errors import SetupError
from tests.support.services import InThread

USE = 'return (await step.run("use", ws, "echo ${#KEY}", secrets=["KEY"])).stdout'
VALUE = 'hunter2/+ &"é-0123456789'


def test_by_default_only_the_default_branch_gets_a_secret(service):
    project = service.project(USE)
    project.secret("KEY", "12345")
    project.git("branch", "feature")
    project.git("tag", "main")
    assert project.push().output() == "5\n"
    for run in (
        project.push("refs/heads/feature"),
        project.push("refs/tags/main"),
        project.pull_request(branch="main"),
    ):
        assert "the secret KEY is not allowed for refs/" in run.error()


def test_refs_widen_a_secret(service):
    project = service.project(USE)
    project.secret("KEY", "12345", refs=["refs/tags/v*", "refs/heads/release-*"])
    for ref in ("refs/tags/v1", "refs/heads/release-1", "refs/heads/v1", "refs/heads/release-2/mine"):
        project.git("update-ref", ref, "HEAD")
    assert project.push("refs/tags/v1").output() == project.push("refs/heads/release-1").output() == "5\n"
    for ref in ("refs/heads/main", "refs/heads/v1", "refs/heads/release-2/mine"):
        assert "not allowed" in project.push(ref).error()


def test_another_repos_secret_is_missing(service):
    service.project().secret("KEY", "12345")
    assert "the repo has no secret KEY" in service.run(USE).error()


def test_a_secret_is_masked_and_stored_nowhere_in_the_clear(service):
    project = service.project("""
        script = '''echo "$KEY"; printf %s "${KEY:0:5}" >&2; sleep 0.1; echo "${KEY:5}" >&2; echo "$KEY" | base64
        echo "$KEY" > left'''
        first = await step.run("use", ws, script, secrets=["KEY"])
        later = await step.run("later", ws, "cat left; echo ${KEY-unset}")
        return [first.stdout, first.tail, later.stdout]
    """)
    project.secret("KEY", VALUE)
    run = project.push()
    assert run.output() == ["***\n***\n", "***\n***\n***\n", "***\nunset\n"]
    assert run.log("use") == "***\n***\n***\n"
    assert "hunter2" not in service.http.get(f"{project.api}/secrets").text
    for path in service.data.glob("dynwf.db*"):
        assert b"hunter2" not in path.read_bytes() and b"Secret to Everybody" not in path.read_bytes()


def test_another_key_stops_the_start(folder):
    with InThread(folder, secret_key="the first key") as service:
        service.project()
    service = InThread(folder, secret_key="another key")
    with pytest.raises(SetupError, match="another key"), service.http:
        service.start()


def test_a_replaced_secret_stays_masked_in_a_run_that_had_it(service):
    project = service.project("""
        await step.run("login", ws, "echo $KEY > ~/.token", secrets=["KEY"])
        await step.wait_for_event("go", type="go")
        return (await step.run("show", ws, "cat ~/.token")).stdout
    """)
    project.secret("KEY", "the-old-value")
    run = project.push().parked()
    project.secret("KEY", "the-new-value")
    assert run.send("go").output() == "***\n"
