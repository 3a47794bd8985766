"""Repos are known by id: renames, transfers, and what a forged payload cannot do."""

import pytest

from tests.support.github import WEB, refusal
from tests.support.intake import about, add, as_gitea, log, repo, runs, unique
from tests.support.projects import deliver
from tests.support.waiting import wait_for

GATED = """
await step.wait_for_event("go", type="go")
code = await step.do("checkout", lambda: self.env.artifacts.fork(change.repo, sha=change.sha))
return (await step.run("use", code, 'test "$KEY" = hidden-value', secrets=["KEY"])).ok
"""


def ping(service, name, id, **options):
    return deliver(service, "ping", about({}, name, id), **options)


def hosted(service, **options):
    """Added with a clone URL on the forge. Nothing is fetched from it."""
    name = unique()
    add(service, name, f"{WEB}/{name}.git", **options).raise_for_status()
    assert wait_for(lambda: repo(service, name)["forge_id"]) == service.github.repo_id(name)
    return name, service.github.repo_id(name)


def settled(service):
    """Checks are made in order, so one that is asked for last shows that the others are over."""
    hosted(service)


@pytest.mark.parametrize("owner", ["team", "buyer"])
def test_a_renamed_or_transferred_repo_keeps_its_history_and_secrets(service, owner):
    project, new = service.project(GATED), unique(owner)
    old, id = project.name, service.github.repo_id(project.name)
    project.secret("KEY", "hidden-value")
    under_way = project.send("push", about(project.push_payload(), old, id)).parked()

    service.github.rename(old, new)
    later = project.send("push", about(project.push_payload(), new, id))
    wait_for(lambda: repo(service, new).get("forge_id") == id)
    assert under_way.send("go").output() is True
    assert [run["id"] for run in runs(service, new)] == [later.id, under_way.id]

    assert deliver(service, "push", about(project.push_payload(), old, id + 10**6)).status_code == 401
    assert add(service, old).status_code == 201
    assert runs(service, old) == [] and service.http.get(f"{project.api}/secrets").json()["items"] == []


def test_the_clone_url_follows_with_its_credentials(service):
    (old, id), new = hosted(service, credentials={"token": "its-own"}), unique()
    service.github.rename(old, new)
    ping(service, new, id)
    wait_for(lambda: repo(service, new).get("clone_url") == f"{WEB}/{new}.git")
    moved = service.call(lambda: service.parts.repos.get(new))
    assert moved.open_credentials(service.parts.repos._vault).token == "its-own"


def test_a_forged_payload_moves_nothing(service):
    (name, id), (other, other_id), private = hosted(service, secret="known"), hosted(service), unique()
    fresh = unique()
    add(service, fresh, secret="also known")
    ping(service, other, id, secret="known")
    settled(service)
    ping(service, private, id, secret="known")
    ping(service, fresh, service.github.repo_id(private), secret="also known")
    ping(service, private, service.github.repo_id(private), secret="also known")
    assert ping(service, other, other_id, secret="known").status_code == 401
    settled(service)
    assert repo(service, name)["clone_url"] == f"{WEB}/{name}.git" and repo(service, fresh)["name"] == fresh
    assert ping(service, other, other_id).status_code == 202 and len(log(service, other)) == 1
    assert add(service, private).status_code == 201


def test_a_name_that_went_to_another_repo_is_not_built_and_can_be_added(service):
    name, id = hosted(service)
    before = service.call(lambda: service.parts.repos.get(name))
    assert service.call(lambda: service.parts.intake.identities.check_origin(before)) == before
    del service.github._repo_ids[name]
    response = service.http.post(f"/api/v1/repos/{name}/runs")
    assert response.status_code == 409 and "another repo" in response.text
    assert add(service, name).status_code == 201
    assert repo(service, f"{name}~{before.id}")["forge_id"] == id


def test_a_repo_is_added_during_an_outage_and_learns_its_id_from_a_delivery(service):
    name = unique()
    service.github.outages[name] = refusal(503, "Down")
    assert add(service, name, f"{WEB}/{name}.git").json()["forge_id"] is None
    assert ping(service, name, None).status_code == ping(service, name, 77).status_code == 202
    assert repo(service, name)["forge_id"] == 77
    assert ping(service, name, 78).status_code == 401
    assert "repo 78" in log(service, name)[0]["reason"]
    service.http.delete(f"/api/v1/repos/{name}").raise_for_status()


def test_a_hand_written_payload_needs_no_id_but_the_name_and_its_secret(service):
    project, (other, _) = service.project("pass"), hosted(service, secret="another")
    project.push()
    assert project.send("push", about(project.push_payload(), project.name, None)).output() is None
    assert repo(service, project.name)["forge_id"] == service.github.repo_id(project.name)
    renamed = {"action": "renamed", "changes": {"repository": {"name": {"from": project.name.split("/")[1]}}}}
    assert ping(service, other, None).status_code == 401
    assert deliver(service, "repository", about(renamed, other, None)).status_code == 401


def test_a_schedule_rests_while_its_repos_name_is_anothers(start):
    service = start()
    taken, kept = service.project("pass"), service.project("pass")
    for project in (taken, kept):
        project.commit("pass", attributes="schedules = {'nightly': '0 2 * * *'}")
        project.push().output()
    [before] = taken.items("schedules")
    del service.github._repo_ids[taken.name]
    service.clock.skip(86400)
    wait_for(lambda: len(runs(service, kept.name)) == 2 and taken.items("schedules") != [before])
    assert [run["trigger"] for run in runs(service, taken.name)] == ["push"]


def test_with_no_credentials_the_name_follows_but_blocks_nobody(service):
    old, new, url = unique(), unique(), "https://git.test/a/b.git"
    add(service, old, url, forge="gitea")

    def push(name):
        return as_gitea(service, "create", about({}, name, 5)).status_code

    assert push(old) == push(new) == push(old) == 202
    assert repo(service, new)["clone_url"] == url
    assert add(service, new, secret="another").status_code == 201
    assert repo(service, old)["forge_id"] == 5 and repo(service, new)["forge_id"] is None
