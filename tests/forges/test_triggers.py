"""The pipeline's class attributes, skip markers, `changed()` and superseding."""

import re
from datetime import datetime
from zoneinfo import ZoneInfo

import pytest
from hypothesis import given
from hypothesis import strategies as st
from wcmatch import glob

from ci_service.ci.triggers.cron import Cron
from dynwf.globs import matches
from tests.support.projects import Run, deliver
from tests.support.waiting import wait_for

WAIT = 'await step.wait_for_event("go", type="go")'


def _project(service, attributes, body="return 'built'"):
    project = service.project()
    project.commit(body, attributes=attributes)
    return project


def _push(project, ref):
    project.git("update-ref", ref, "HEAD")
    return project.push(ref)


def _skipped(run):
    state = run.until("complete")
    assert state["skipped"] == (state["output"] != "built")
    return state["skip_reason"]


def test_branches_and_tags_choose_what_is_built(service):
    project = _project(service, 'branches = ["main", "release/**", "!release/old"]\ntags = "v*"')
    refs = ["heads/main", "heads/release/1/a", "tags/v1", "heads/release/old", "heads/v1", "tags/main"]
    assert [_skipped(_push(project, f"refs/{ref}")) for ref in refs] == [
        *(None, None, None),
        *("`branches` does not cover release/old", "`branches` does not cover v1", "`tags` does not cover main"),
    ]
    assert project.start(ref="refs/heads/v1").output() == project.pull_request().output() == "built"


def test_a_skipped_branch_does_not_turn_a_red_commit_green(service):
    project = _project(service, 'branches = ["main"]', "await step.do('test', lambda: 1 / 0)")
    project.push().error()
    skipped = _push(project, "refs/heads/feature")
    last = wait_for(
        lambda: [
            status
            for status in service.github.statuses_of(project.name)
            if skipped.id in status["target_url"] and status["state"] != "pending"
        ]
    )
    assert [status["state"] for status in last] == ["failure"]


def test_a_branch_with_an_open_pull_request_builds_once(service):
    project = _project(service, "")
    assert _skipped(_push(project, "refs/heads/feature")) is None
    opened = project.pull_request_payload()
    opened["pull_request"]["updated_at"] = "2030-01-01T00:00:00Z"
    assert _skipped(project.send("pull_request", opened)) is None
    assert _skipped(project.push("refs/heads/feature")) == "this branch is built as pull request 7"
    project.pull_request(number=8, branch="main").output()
    assert _skipped(project.push()) is None
    closed = {
        **opened,
        "action": "closed",
        "pull_request": {**opened["pull_request"], "updated_at": "2030-01-02T00:00:00Z"},
    }
    deliver(service, "pull_request", closed)
    project.send("pull_request", {**opened, "action": "opened"}).output()
    assert _skipped(project.push("refs/heads/feature")) is None


@pytest.mark.parametrize(
    ("message", "skips"),
    [
        ("Fix a typo [skip ci]", True),
        ("Fix\r\n\r\n[CI SKIP]\r\n", True),
        ("Fix\n\n\nskip-checks:true\n", True),
        ("Explain\n\nskip-checks: true\nis a trailer", False),
        ("skip ci", False),
    ],
)
def test_a_marker_skips_a_push_and_a_pull_request_but_not_a_tag(service, message, skips):
    project = _project(service, "")
    project.commit(message=message)
    assert [bool(_skipped(run)) for run in (project.push(), project.pull_request())] == [skips, skips]
    assert not _skipped(_push(project, "refs/tags/v1"))


@pytest.mark.parametrize(
    ("attribute", "words"),
    [
        ("branches = [1]", "`branches.0`"),
        ("cancel_superseded = 'yes'", "`cancel_superseded`"),
        ("schedules = {'nightly': '61 2 * * *'}", "`schedules.nightly`: bad minute"),
        ("schedules = {'nightly': ('0 2 * * *', '../Mars')}", "not a time zone"),
        ("inputs = {'n': Input(1, choices=[2, 3])}", "1 is not one of 2, 3"),
        ("inputs = {'n': list}", "`inputs.n.type`"),
        ("tags = '{a,b}' * 30", "over 100 globs"),
        ("tags = print", "cannot store"),
    ],
)
def test_a_wrong_attribute_names_its_line(service, attribute, words):
    error = _project(service, attribute).push().error()
    assert error.startswith(".dynwf/ci.py:7: ") and words in error


def test_a_manual_run_takes_typed_inputs(service):
    attributes = "inputs = {'version': str, 'dry': False, 'share': 0.5, 'region': Input('eu', choices=['eu', 'us'])}"
    project = _project(service, attributes, "return change.inputs")
    defaults = {"version": None, "dry": False, "share": 0.5, "region": "eu"}
    assert project.start(inputs={"version": "é", "share": 1}).output() == defaults | {"version": "é", "share": 1}
    assert project.push().output() == defaults
    for inputs, words in (
        ({}, "'version' is required"),
        ({"version": "1", "dry": 0}, "0 is not of type bool"),
        ({"version": "1", "region": "moon"}, "not one of 'eu', 'us'"),
        ({"version": "1", "dri": True}, "no input 'dri'; it has version, dry"),
    ):
        response = service.http.post(f"{project.api}/runs", json={"inputs": inputs})
        assert response.status_code == 422 and words in response.json()["detail"]


CHANGED = """
    found = [change.changed("src"), change.changed("**.md"), change.changed(ignore=["docs/", "*.md"])]
    await step.do("check", lambda: 1 / ("red" not in change.message))
    return found
"""


def test_changed_counts_from_the_last_success(service):
    project = service.project(CHANGED, {"src/a": "1"})
    assert project.push().output() == [True, True, True]
    project.commit(files={"docs/größe.md": "1"})
    assert project.push().output() == [False, True, False]
    project.commit(files={"src/a": None, "moved": "1"}, message="red")
    project.push().error()
    project.commit(message="[skip ci]")
    project.push().output()
    project.commit()
    assert project.push().output() == [True, False, True]


def test_a_dot_stands_for_the_whole_repo(service):
    project = service.project("return [change.changed(glob) for glob in ('.', './', './src/.', './docs')]")
    project.push().output()
    project.commit(files={"src/a": "1"})
    assert project.push().output() == [True, True, True, False]


def test_changed_is_true_after_a_force_push_whose_before_is_gone(service):
    project = service.project(CHANGED)
    project.push().output()
    project.git("commit", "--amend", "--allow-empty", "--message=Reworded")
    assert project.send("push", project.push_payload() | {"before": "1" * 40, "forced": True}).output() == [True] * 3


def test_changed_counts_from_the_merge_base_and_holds_across_a_wake(service):
    project = service.project(f"found = [change.changed('ours'), change.changed('theirs')]\n{WAIT}\nreturn found")
    project.git("branch", "feature")
    project.commit(files={"theirs": "1"})
    project.git("checkout", "feature")
    project.commit(files={"ours": "1"})
    assert project.pull_request().parked().send("go").output() == [True, False]


def test_everything_has_changed_in_a_pull_request_with_a_history_of_its_own(service):
    project = service.project("return change.changed('untouched')")
    project.git("checkout", "--orphan", "feature")
    project.commit(message="A new start")
    assert project.pull_request().output() is True


@given(
    st.lists(st.text("ab", min_size=1, max_size=2), min_size=1, max_size=4),
    st.lists(st.sampled_from(["a", "b*", "*", "**", "?b", "[ab]", "{a,b/{a,bb}}"]), max_size=4),
)
def test_globs_agree_with_a_library(parts, pieces):
    name, pattern = "/".join(parts), "/".join([*pieces, "*"])
    assert matches(name, pattern) == glob.globmatch(name, pattern, flags=glob.GLOBSTAR | glob.BRACE)


def test_a_newer_commit_ends_a_pull_requests_run_but_not_a_branchs(service):
    project = service.project(WAIT)
    pull, push = project.pull_request().parked(), project.push().parked()
    project.commit(message="[skip ci]")
    project.pull_request().output()
    assert pull.get()["status"] == "waiting"
    sha = project.commit()
    newer = project.pull_request().parked()
    project.push().parked()
    pull.until("terminated")
    assert f"superseded by {sha[:12]}" in pull.log() and push.get()["status"] == "waiting"
    wait_for(
        lambda: any(
            status["description"].startswith("Superseded") for status in service.github.statuses_of(project.name)
        )
    )
    pull.do("retry").parked()
    assert newer.get()["status"] == "waiting"


@pytest.mark.parametrize("amend", [False, True])
def test_a_late_delivery_never_ends_the_newer_run(service, amend):
    project = _project(service, "cancel_superseded = True", WAIT)
    project.git("branch", "kept")
    late = project.push_payload()
    project.git("commit", "--allow-empty", "--message=Newer", *["--amend"] * amend)
    newer = project.push().parked()
    project.send("push", late).until("terminated")
    assert newer.get()["status"] == "waiting"


def test_a_force_push_back_ends_the_run_that_it_drops(service):
    project = _project(service, "cancel_superseded = True", WAIT)
    dropped = project.commit()
    run = project.push().parked()
    project.git("reset", "--hard", "HEAD~")
    project.send("push", project.push_payload() | {"before": dropped}).parked()
    run.until("terminated")


def test_a_branch_and_a_tag_pushed_together_both_run(service):
    project = _project(service, "cancel_superseded = True", WAIT)
    branch = project.push().parked()
    project.commit()
    tag = _push(project, "refs/tags/main").parked()
    assert branch.get()["status"] == tag.get()["status"] == "waiting"


@pytest.mark.parametrize(
    "deploy",
    [
        'await step.do("go", lambda: 1, environment="production")\nawait step.sleep("middle", "1 day")',
        'await step.wait_for_event("go", type="approval")\nawait step.sleep("middle", "1 day")',
        'await step.wait_for_event("go", type="approval")\nawait step.run("middle", ws, "sleep 600", secrets=["KEY"])',
    ],
)
def test_a_deploy_is_not_superseded_once_it_has_begun(service, deploy):
    project = _project(service, "cancel_superseded = True", deploy)
    project.environment()
    project.secret("KEY", "value")
    unapproved = project.push().parked()
    project.commit()
    deploying = project.push().parked().approve()
    wait_for(lambda: deploying.step("middle")["status"] in ("waiting", "running"))
    project.commit()
    project.push().parked()
    assert unapproved.get()["status"] == "terminated"
    deploying.do("terminate")


def test_schedules_come_from_the_default_branchs_newest_commit(start):
    service = start()
    body = "return [change.trigger, change.schedule, change.branch, change.ref, change.sha]"
    project = _project(service, "schedules = {'stale': '* * * * *'}", body)
    late = project.push_payload()
    project.commit(body, attributes="schedules = {'nightly': '30 2 * * * Europe/Berlin'}", message="[skip ci]")
    project.push().output()
    project.send("push", late).output()
    sha = project.commit()
    project.push().output()
    project.git("checkout", "-b", "feature")
    project.commit(body, attributes="schedules = {'planted': '* * * * *'}")
    project.push("refs/heads/feature").output()
    assert [(item["name"], item["timezone"]) for item in project.items("schedules")] == [("nightly", "Europe/Berlin")]

    def fired():
        return [run for run in service.http.get("/api/v1/runs").json()["items"] if run["trigger"] == "schedule"]

    service.stop()
    service.clock.skip(3 * 86400)
    service.start()
    assert Run(service, wait_for(fired)[0]["id"]).output() == ["schedule", "nightly", None, "refs/heads/main", sha]
    project.git("checkout", "main")
    project.commit(body)
    project.push().output()
    assert len(fired()) == 1 and project.items("schedules") == []


@pytest.mark.parametrize("first_day", ["2027-03-26", "2027-10-29"])
def test_a_daily_schedule_fires_once_a_day_across_a_clock_change(first_day):
    zone, cron = ZoneInfo("Europe/Berlin"), Cron.parse("30 2 * * * Europe/Berlin")
    start = datetime.fromisoformat(first_day).replace(tzinfo=zone).timestamp()
    # From every quarter of an hour, since the service may start or fall behind at any of them.
    times = sorted({cron.after(start + 900 * quarter) for quarter in range(4 * 24 * 4)})
    days = [datetime.fromtimestamp(time, zone).toordinal() for time in times]
    assert days == list(range(days[0], days[0] + 5))


@given(
    st.lists(
        st.sampled_from(["*", "0", "*/0", "31", "2", "L", "1-", "MON#9", "é", "UTC", "\0", "/", "Europe"]), max_size=7
    )
)
def test_any_schedule_is_read_or_refused(words):
    try:
        cron = Cron.parse(" ".join(words))
    except ValueError as error:
        assert re.search("bad|takes|time zone|no date", str(error))
    else:
        assert cron.after(2e9) > 2e9


def test_a_manual_run_of_an_empty_repo_says_that_it_has_no_branch(service):
    project = service.project()
    project.git("update-ref", "-d", "refs/heads/main")
    answer = service.http.post(f"{project.api}/runs", json={})
    assert answer.status_code == 422 and "has no default branch" in answer.json()["detail"]
