"""Commit statuses and comments."""

import httpx

from tests.support.github import TOKEN
from tests.support.waiting import wait_for

COMMENT = 'await step.do("comment", lambda: self.env.github.comment_on_pr(change.repo, change.pr, change.message))'


def _status(project, text):
    statuses = project.service.github.statuses_of
    return wait_for(lambda: next((s for s in statuses(project.name) if text in s["description"]), None), text)


def test_a_commit_shows_its_runs_progress(service):
    project = service.project('await step.wait_for_event("gate", type="approval")')
    run = project.push()
    assert _status(project, "Waiting for approval")["state"] == "pending"
    run.approve()
    assert (
        _status(project, "Passed")
        == service.github.statuses_of(project.name)[-1]
        == {
            **{
                "repo": project.name,
                "sha": project.sha,
                "state": "success",
                "context": "dynwf/push",
                "description": "Passed",
            },
            "target_url": f"https://ci.test/runs/{run.id}",
        }
    )


def test_a_long_failure_is_cut_to_what_github_takes(service):
    project = service.project('await step.do("test 🎉", lambda: {}["x" * 300])')
    project.pull_request()
    status = _status(project, "step 'test")
    assert (status["state"], status["context"], len(status["description"])) == ("failure", "dynwf", 140)


def test_a_status_outlasts_an_outage_and_a_restart(start):
    service = start()
    project = service.project("return 1")
    service.github.outages[project.name] = httpx.Response(502, text="Bad Gateway")
    assert project.push().output() == 1
    wait_for(lambda: service.github.requests)
    service.stop()
    service.github.outages.clear()
    service.clock.skip(600)
    service.start()
    assert [_status(project, "Passed")] == service.github.statuses_of(project.name)


def test_a_rate_limit_is_obeyed(start):
    service = start()
    project = service.project("return 1")
    service.github.outages[project.name] = httpx.Response(
        429, json={"message": "slow down"}, headers={"retry-after": "900"}
    )
    project.push().output()
    project.push().output()
    assert len(wait_for(lambda: service.github.requests)) == 1
    service.github.outages.clear()
    service.clock.skip(900)
    _status(project, "Passed")


def test_a_refused_status_is_explained_in_the_log_and_sent_once_the_token_works(start):
    run = start(github_token="expired").run("return 1")
    assert run.until_logged("401 Bad credentials; check that DYNWF_GITHUB_TOKEN").output() == 1
    run.service.github.callers["expired"] = run.service.github.callers[TOKEN]
    wait_for(lambda: run.service.clock.skip(300) or any(s["state"] == "success" for s in run.service.github.statuses))


def test_one_comment_per_key_is_updated_in_place(service):
    project = service.project(COMMENT + "\n" + COMMENT.replace("change.message", '"x" * 70000, key="long"'))
    for _ in range(150):
        service.github.plant_comment(project.name, 7, "<!-- dynwf default -->")
    for message in ("first", "second"):
        sha = project.commit(message=message)
        project.pull_request().output()
    *planted, ours, long = service.github.comments_of(project.name)
    assert len(planted) == 150 and {comment["body"] for comment in planted} == {"<!-- dynwf default -->"}
    assert ours["body"].endswith(f"for {sha}</sub>\n\nsecond\n") and len(long["body"]) == 65536


def test_a_comment_outlasts_a_long_outage_and_an_older_commits_does_not_replace_it(start):
    service = start()
    project = service.project(f'if "old" in change.message:\n    await step.wait_for_event("go", type="go")\n{COMMENT}')
    service.github.outages[project.name] = httpx.Response(503)
    project.commit(message="old")
    old = project.pull_request(number=8).parked()
    project.commit(COMMENT.replace("change.pr", "8"), message="new")
    project.push().output()
    old.send("go").output()
    service.clock.skip(3 * 86400)
    service.github.fail_once("POST", "/comments")
    del service.github.outages[project.name]
    wait_for(lambda: service.clock.skip(300) or any(r.method == "PATCH" for r in service.github.requests))
    [comment] = service.github.comments_of(project.name)
    assert comment["body"].endswith("new\n") and "a newer commit's run" in old.log("comment")


def test_without_a_token_reports_go_to_the_log(start):
    service = start(github_token=None)
    run = service.project(COMMENT).pull_request()
    run.output()
    assert "A change" in run.log("comment") and run.log().endswith("dynwf: status dynwf: success (Passed)\n")
    assert service.github.requests == []


def test_an_unreadable_answer_does_not_stop_later_statuses(service):
    odd, fine = service.project("pass"), service.project("pass")
    service.github.outages[odd.name] = httpx.Response(422, json={})
    odd.push().output()
    fine.push()
    _status(fine, "Passed")


def test_a_tags_status_goes_to_its_commit(service):
    project = service.project("pass")
    project.git("tag", "--annotate", "--message=One", "v1")
    project.send("push", project.push_payload("refs/tags/v1") | {"head_commit": None})
    assert _status(project, "Passed")["context"] == "dynwf/tag"
    assert {status["sha"] for status in service.github.statuses_of(project.name)} == {project.sha}
