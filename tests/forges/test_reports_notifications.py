"""Posts to a URL when a run fails or awaits approval."""

import json
import re
import threading

import httpx
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ci_service.ci.reports.notifications import slack_text
from tests.support.github.loopback import served
from tests.support.projects import signature
from tests.support.waiting import wait_for

API = "/api/v1/notifications"


def test_a_failure_and_each_request_are_told_once_and_a_stuck_url_holds_up_no_other(service):
    got, answers, unstuck = [], [500], threading.Event()

    def receive(request):
        if request.url.path == "/stuck":
            unstuck.wait()
        elif answers:
            return httpx.Response(answers.pop())
        else:
            got.append(request)
        return httpx.Response(200)

    project = service.project("""
        await asyncio.gather(step.wait_for_event("gate", type="approval"), step.wait_for_event("go", type="go"))
        raise ValueError("<!channel> & more")
    """)
    with served(receive) as url:
        try:
            for name in ("stuck", "chat"):
                made = service.http.put(f"{API}/{name}", json={"url": f"{url}/{name}", "repos": [project.name]}).json()
            service.run("1 / 0").error()
            run = project.push().parked()
            wait_for(lambda: got)
            run.send("go").until_step("go", "complete").parked().approve().error()
            wait_for(lambda: len(got) > 1)
            listed = service.http.get(API).text
            assert project.name in listed and "/chat" not in listed and made["secret"] not in listed
        finally:
            removed = [service.http.delete(f"{API}/{name}").status_code for name in ("stuck", "chat", "chat")]
            unstuck.set()
    assert removed == [204, 204, 404]
    asking, failed = (json.loads(request.content) for request in got)
    assert (asking["request"]["step"], failed["event"], failed["run"]["id"]) == ("gate", "failed", run.id)
    assert "&lt;!channel&gt; &amp; more" in failed["text"] and failed["text"].endswith(f"{run.id}|Open the run>")
    assert all(each.headers["x-dynwf-signature-256"] == signature(each.content, made["secret"]) for each in got)


@pytest.mark.parametrize(
    ("change", "status"),
    [
        ({"url": "ftp://chat.test"}, 422),
        ({"events": ["passed"]}, 422),
        ({"events": []}, 422),
        ({"repos": ["no/such"]}, 404),
    ],
)
def test_a_bad_notification_is_refused(service, change, status):
    assert service.http.put(f"{API}/bad", json={"url": "https://chat.test/x"} | change).status_code == status


@given(st.lists(st.sampled_from(["<", ">", "@", "here", "https", ":", "//", "www", ".", "com", " "])).map("".join))
def test_users_text_can_neither_ping_nor_link(text):
    assert not re.search(r"[<>]|@here|://|\w\.com", slack_text(text))
