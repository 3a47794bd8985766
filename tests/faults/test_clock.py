"""The system's clock jumps."""

from datetime import UTC, datetime

import httpx
import pytest

from tests.support.folders import disk_folder
from tests.support.services import InThread
from tests.support.waiting import wait_for

HOUR, DAY, YEAR = 3600, 86400, 365 * 86400


@pytest.fixture(scope="module")
def service():
    with disk_folder() as folder, InThread(folder) as service:
        yield service


def listed(project):
    return [
        run["id"] for run in project.service.http.get("/api/v1/runs", params={"repo": project.name}).json()["items"]
    ]


def test_a_jump_forwards_ends_the_waits_that_are_due_and_no_attempt(service):
    project = service.project('await step.do("deploy", lambda: 1, environment="production")')
    project.environment(refs=["refs/heads/main"], required_approvals=1)
    gated = project.push().parked()
    busy = service.tenant('await step.do("a", lambda: asyncio.sleep(0.5), timeout="1 minute")').start()
    busy.until_step("a", "running")
    sleeper = service.tenant('await step.sleep("nap", params)')
    short, long = sleeper.start("7 days").parked(), sleeper.start("9 days").parked()
    service.clock.skip(8 * DAY)
    assert "was not approved within" in gated.error() and gated.post("approve").status_code == 409
    busy.output(), short.output()
    assert long.get()["status"] == "waiting"


def test_a_wait_that_began_before_a_jump_back_lasts_its_own_length(service):
    date = datetime.fromtimestamp(service.clock.now() + HOUR, UTC).isoformat()
    dated = service.tenant(
        f'from datetime import datetime\nawait step.sleep_until("a", datetime.fromisoformat("{date}"))'
    )
    retries = 'await step.do("a", lambda about: 1 / (about.attempt - 1), retries=Retry(1, delay=600))'
    retried, dated = service.tenant(retries).start().parked(), dated.start().parked()
    sleeps = service.tenant('await step.sleep("a", "1 hour")').start().parked()
    waits = service.tenant('await step.wait_for_event("a", type="go", timeout="1 hour")').start().parked()
    service.clock.skip(-YEAR)
    retried.output()
    service.clock.skip(HOUR - 60)
    sleeps.parked(), waits.parked()
    service.clock.skip(60)
    sleeps.output()
    assert "EventTimeout" in waits.error() and dated.parked()


def test_an_event_sent_before_a_jump_back_is_received(service):
    run = service.tenant("""
        await step.wait_for_event("first", type="first", timeout="300 days")
        return (await step.wait_for_event("second", type="second", timeout="1 hour")).payload
    """).start()
    run.parked().send("second", "early")
    service.clock.skip(-DAY)
    assert run.send("first").output() == "early"


def test_what_came_later_stays_later_after_a_jump_back(service):
    project = service.project('await step.do("deploy", lambda: 1, environment="production")')
    project.environment(refs=["refs/heads/main"], required_approvals=0)
    (first := project.push()).output()
    service.clock.skip(-DAY)
    project.commit()
    (second := project.push()).output()
    assert listed(project) == [second.id, first.id]
    assert "is older than" in first.do("restart").error()


def test_a_schedule_fires_once_for_a_jump_forwards_and_goes_on_when_that_is_undone(service):
    service.clock.skip(HOUR - service.clock.now() % DAY + DAY)
    project = service.project()
    project.commit("pass", attributes='schedules = {"nightly": "0 2 * * *"}')
    project.push().output()

    def next_time():
        return datetime.fromisoformat(project.items("schedules")[0]["next_at"]).timestamp()

    service.clock.skip(20 * DAY)
    wait_for(lambda: len(listed(project)) == 2)
    service.clock.skip(-20 * DAY)
    wait_for(lambda: next_time() < service.clock.now() + DAY)
    service.clock.skip(DAY)
    wait_for(lambda: next_time() > service.clock.now())
    assert len(listed(project)) == 2  # That night's run was the one which the jump started.
    service.clock.skip(DAY)
    wait_for(lambda: len(listed(project)) == 3)
    service.http.delete(project.api)


def test_a_delayed_report_and_the_hourly_chores_go_on_after_a_jump_back(service):
    project = service.project("pass")
    service.github.outages[project.name] = httpx.Response(502)
    project.push().output()
    wait_for(lambda: "/statuses/" in str(service.github.requests_about(project.name)))
    service.clock.skip(-YEAR)
    service.github.outages.clear()
    wait_for(lambda: service.clock.skip(10) or "success" in str(service.github.statuses_of(project.name)))
    run = service.tenant("pass").start()
    run.output()
    service.clock.skip(31 * DAY)
    wait_for(lambda: service.http.get(run.api).status_code == 404)
