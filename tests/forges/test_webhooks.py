"""POST /webhooks/github and /webhooks/gitea."""

import json
import socket
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import urlencode

import pytest

from ci_service.forges.deliveries import sign
from ci_service.intake.delivery_log import KEPT
from tests.support.github import REFERENCE
from tests.support.intake import APP_SECRET, add, as_gitea, build_of, log, put_app, runs, unique
from tests.support.projects import Run, deliver

DESCRIBE = "import dataclasses\nreturn dataclasses.asdict(change)"


def _runs(project):
    return runs(project.service, project.name)


def test_the_signature_is_githubs():
    expected = "sha256=757107ea0eb2509fc211221cce984b8a37570b6d7586c22c46f4379c8b043e17"
    assert sign("It's a Secret to Everybody", b"Hello, World!") == expected


def test_a_push_describes_its_change(service):
    project = service.project(DESCRIBE)
    message = "größe 🎉\n\n" + "x" * 100_000 + "\n"
    sha = project.commit(message=message)
    assert project.push().output() == {
        **{
            "trigger": "push",
            "repo": project.name,
            "sha": sha,
            "ref": "refs/heads/main",
            "branch": "main",
            "tag": None,
        },
        **{"pr": None, "actor": "pusher", "message": message, "default_branch": "main", "inputs": {}, "schedule": None},
        "_changed": None,
    }


def test_a_pull_request_has_no_branch(service):
    project = service.project(DESCRIBE)
    base = project.sha
    project.git("checkout", "--detach")
    sha = project.commit()
    change = project.pull_request(branch="main").output()
    assert [change[name] for name in ("trigger", "branch", "ref", "sha")] == [
        "pull_request",
        None,
        "refs/pull/7/head",
        sha,
    ]
    assert change["pr"] == {
        **{"number": 7, "title": "A title", "author": "author", "draft": False, "labels": ["bug"], "from_fork": False},
        **{"head_branch": "main", "base_branch": "main", "base_sha": base},
    }


def test_a_form_is_read_like_json(service):
    project = service.project("return change.actor")
    payload = project.push_payload() | {"sender": {"login": "a+b &é=%" * 3000}}
    body = urlencode({"payload": json.dumps(payload, ensure_ascii=False)}).encode()
    response = deliver(service, "push", body, **{"Content-Type": "application/x-www-form-urlencoded"})
    assert Run(service, response.json()["run_id"]).output() == "a+b &é=%" * 3000


def test_one_event_is_one_run_however_often_it_comes(service):
    project = service.project("pass")
    payload = project.push_payload()
    with ThreadPoolExecutor(8) as pool:
        ids = set(pool.map(lambda _: project.send("push", payload).id, range(8)))
    assert ids == {run["id"] for run in _runs(project)} and len(ids) == 1


def test_a_bad_signature_and_an_unknown_repo_get_the_same_answer(service):
    project = service.project("pass")
    payload = project.push_payload()
    answers = [
        deliver(service, "push", payload, secret="wrong"),
        deliver(service, "push", payload, **{"X-Hub-Signature-256": ""}),
        deliver(service, "push", payload, **{"X-Hub-Signature-256": b"sha256=\xe9"}),
        deliver(service, "push", payload | {"repository": {"full_name": "nobody/nothing"}}),
        deliver(service, "ping", {"zen": "Keep it logically awesome."}, secret="wrong"),
    ]
    assert {(answer.status_code, answer.text) for answer in answers} == {(401, answers[0].text)}
    assert _runs(project) == []


@pytest.mark.parametrize("body", [b'{"ref": ', b"", b"[]", b"payload=%7B", b'{"a": "\xff', b'{"a":' + b"[" * 100_000])
def test_broken_json_is_400(service, body):
    response = deliver(service, "push", body)
    assert (response.status_code, response.headers["content-type"]) == (400, "application/problem+json")


def test_a_payload_of_the_wrong_shape_names_the_field(service):
    response = deliver(service, "push", service.project().push_payload() | {"after": "--upload-pack=x"})
    assert response.status_code == 400 and "$.after" in response.json()["detail"]


def test_an_oversized_body_is_refused_before_it_is_sent(service):
    with socket.create_connection(("127.0.0.1", service.port)) as connection:
        connection.sendall(b"POST /webhooks/github HTTP/1.1\r\nHost: x\r\nContent-Length: 30000000\r\n\r\n")
        assert connection.recv(1000).startswith(b"HTTP/1.1 413")


def test_an_oversized_body_of_unknown_length_is_refused(start):
    chunks = (b"x" * 1000 for _ in range(20))
    response = start(max_webhook_bytes=10_000).http.post(
        "/webhooks/github", content=chunks, headers={"X-Hub-Signature-256": "x"}
    )
    assert response.status_code == 413 and "DYNWF_MAX_WEBHOOK_BYTES" in response.json()["detail"]


def test_deliveries_that_start_nothing_say_why(service):
    project = service.project("pass")
    pull, push = project.pull_request_payload(), project.push_payload()

    for event, payload, reason in (
        ("ping", {"repository": push["repository"]}, "pong"),
        ("ping", {"hook_id": 1}, "pong"),
        ("star", push, "start no run"),
        ("push", push | {"after": "0" * 40}, "deleted"),
        ("push", push | {"ref": "refs/notes/commits"}, "neither"),
        ("push", push | {"ref": "refs/heads/gh-readonly-queue/main/pr-1-abc"}, "merge group"),
        ("pull_request", pull | {"action": "closed"}, "closed"),
        ("pull_request", pull | {"action": "edited", "changes": {"title": {"from": "x"}}}, "no new code"),
    ):
        response = deliver(service, event, payload)
        assert response.status_code == 202 and response.json()["run_id"] is None and reason in response.json()["reason"]
    assert _runs(project) == []


def test_code_never_comes_from_a_url_in_the_payload(service):
    project, other = service.project("return 'ours'"), service.project("return 'theirs'")
    payload = project.push_payload()
    payload["repository"] |= {"clone_url": str(other.path), "full_name": project.name.upper()}
    assert project.send("push", payload).output() == "ours"


@pytest.mark.parametrize("head_repo", [None, {"id": 2**40, "full_name": "outside/copy"}])
def test_a_pull_request_from_another_repo_or_from_none_is_a_forks(service, head_repo):
    project = service.project("pass")
    payload = project.pull_request_payload()
    payload["pull_request"]["head"]["repo"] = head_repo
    assert build_of(project.send("pull_request", payload)).from_fork


@pytest.mark.parametrize(("brand", "form"), [("Gitea", True), ("Forgejo", False)])
def test_gitea_signs_the_payload_and_not_the_form(service, brand, form):
    project = service.project("return change.sha")
    payload = project.push_payload()
    assert as_gitea(service, "push", payload, "wrong", brand, form).status_code == 401
    assert (
        Run(service, as_gitea(service, "push", payload, brand=brand, form=form).json()["run_id"]).output()
        == project.sha
    )


def test_the_log_says_what_came_of_each_signed_delivery(service):
    project = service.project("pass")
    run = project.push()
    deliver(service, "push", project.push_payload(), secret="wrong")
    deliver(service, "push", project.push_payload() | {"after": "x"})
    deliver(service, "star", project.push_payload() | {"action": "created"}, **{"X-GitHub-Delivery": "the-guid"})
    star, broken, push = log(service, project.name)
    assert (star["guid"], star["action"], star["reason"]) == ("the-guid", "created", "'star' events start no run")
    assert "$.after" in broken["reason"] and (push["run_id"], push["reason"]) == (run.id, None)


def test_the_log_is_bounded_and_paged(service):
    name = unique()
    add(service, name)
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda _: deliver(service, "ping", {"repository": {"full_name": name}}), range(KEPT + 5)))
    first = service.http.get(f"/api/v1/repos/{name}/deliveries", params={"limit": KEPT - 2}).json()
    rest = service.http.get(f"/api/v1/repos/{name}/deliveries", params={"cursor": first["next"]}).json()
    assert (len(rest["items"]), rest["next"]) == (2, None)


@pytest.mark.skipif(REFERENCE is None, reason="GITHUB_REFERENCE names no folder of GitHub's examples")
def test_githubs_own_examples(start):
    service, started = start(github_accounts=["Codertocat", "Octocoders", "octo-org", "octocat", "github"]), set()
    put_app(service)
    examples = [(path, json.loads(path.read_bytes())) for path in sorted(REFERENCE.glob("payloads/*/*.json"))]
    for name in {payload["repository"]["full_name"] for _, payload in examples if "repository" in payload}:
        add(service, name).raise_for_status()
    for path, payload in examples:
        event = path.parent.name
        by_hook, by_app = (
            deliver(service, event, path.read_bytes()),
            deliver(service, event, path.read_bytes(), APP_SECRET),
        )
        assert by_hook.status_code == by_app.status_code == 202, (path, by_hook.text, by_app.text)
        brings_code = payload.get("action") in (
            "opened",
            "reopened",
            "synchronize",
            "ready_for_review",
            "checks_requested",
        )
        builds = brings_code or (event == "push" and not payload["deleted"])
        for answer in (by_hook.json(), by_app.json()):
            assert (bool(answer["run_id"]), bool(answer["reason"])) == (builds, not builds), (path, answer)
        assert by_hook.json()["run_id"] == by_app.json()["run_id"], path
        started |= {event} if builds else set()
    assert started == {"push", "pull_request", "merge_group"}
