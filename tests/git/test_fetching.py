"""Private repos, and fetches that go wrong."""

import os
import socket
import subprocess
from pathlib import Path

import pytest

from tests.support.git_hosts import BASIC, LOGIN, add_again, link, make_key, mirror_of
from tests.support.projects import Run

SHOW = 'return (await step.run("show", ws, "cat file .git/config; env")).stdout'


def test_a_token_fetches_over_https_and_is_never_shown(service, web, tls):
    host, project = web(private=True, tls=tls), service.project(SHOW, {"file": "private text\n"})
    add_again(project, host.serve(project), LOGIN)
    run = Run(service, service.http.post(f"{project.api}/runs").raise_for_status().json()["id"])
    assert run.output().startswith("private text\n")
    assert host.authorizations() == {BASIC}
    view = service.http.get(project.api)
    assert view.json()["has_credentials"]
    # By another process, since closing the database's file here would drop the service's locks on it.
    stored = ["grep", "-rqaF", "-e", LOGIN["token"], "-e", BASIC.split()[1], mirror_of(project).path]
    assert subprocess.run([*stored, *filter(Path.is_file, service.data.iterdir())], check=False).returncode == 1
    seen = run.log() + view.text
    assert LOGIN["token"] not in seen and BASIC.split()[1] not in seen


def test_credentials_can_be_given_changed_and_removed(service, web):
    host, project = web(private=True), service.project("return 1")
    add_again(project, host.serve(project))
    assert "a private repo needs credentials" in project.push().error()
    service.http.put(f"{project.api}/credentials", json=LOGIN | {"token": "expired-token"}).raise_for_status()
    run = project.push()
    assert "refused access" in run.error() and "expired-token" not in run.error() + run.log()
    service.http.put(f"{project.api}/credentials", json=LOGIN).raise_for_status()
    assert project.push().output() == 1
    service.http.delete(f"{project.api}/credentials").raise_for_status()
    assert "refused access" in service.http.post(f"{project.api}/runs").json()["detail"]


def test_a_certificate_that_is_not_trusted_gets_no_token(service, web, tls, monkeypatch):
    host, project = web(private=True, tls=tls), service.project("return 1")
    monkeypatch.delenv("SSL_CERT_FILE")
    add_again(project, host.serve(project), LOGIN)
    assert "certificate" in service.http.post(f"{project.api}/runs").json()["detail"]
    assert not host.requests


def test_a_redirect_keeps_the_token_only_on_its_own_server(service, web):
    host, other, project = web(private=True), web(), service.project("return change.sha")
    add_again(project, f"{host.url}/old.git", LOGIN)
    host.moved["/old.git"] = host.serve(project)
    assert project.push().output() == project.sha
    host.moved["/old.git"] = other.serve(project)
    assert project.commit() == project.push().output()
    other.private = True
    project.commit()
    assert "wants credentials, and none are for that server" in project.push().error()
    assert other.authorizations() == {None}


def test_the_forges_token_does_not_go_to_a_submodule(start, web):
    host = web()
    service = start(github_api_url=f"{host.url}/api/v3")
    library, project = service.project(), service.project(SHOW, {"file": ""})
    link(project, "library", host.serve(library), library.sha)
    add_again(project, host.serve(project)).push().output()
    assert {(project.name in path, bool(sent)) for path, sent in host.requests} == {(True, True), (False, False)}


def test_a_key_fetches_over_ssh(service, ssh):
    project = service.project(SHOW, {"file": "private text\n"})
    pasted = {name: text.replace("\n", " \r\n") for name, text in ssh.credentials.items()}
    add_again(project, ssh.serve(project), pasted)
    run = project.push()
    assert run.output().startswith("private text\n") and ssh.key.splitlines()[2] not in run.log()


def test_ssh_fails_with_the_cause(service, ssh):
    project = service.project("return 1")
    add_again(project, ssh.serve(project), ssh.credentials)
    private, public = make_key(ssh.folder / "another")
    for change, cause in (
        ({"known_hosts": f"[127.0.0.1]:{ssh.port} {public}"}, "the host key of 127.0.0.1 has changed"),
        ({"known_hosts": f"git.test {public}"}, "the host key of 127.0.0.1 is unknown"),
        ({"ssh_key": private}, "refused the repo's SSH key"),
    ):
        service.http.put(f"{project.api}/credentials", json=ssh.credentials | change).raise_for_status()
        assert cause in project.push().error()
    service.http.delete(f"{project.api}/credentials").raise_for_status()
    assert "needs an ssh_key and known_hosts" in project.push().error()


def test_credentials_that_cannot_work_are_refused(service, folder):
    (key, public), locked = make_key(folder / "key"), make_key(folder / "locked", "a passphrase")[0]
    good = {"ssh_key": key, "known_hosts": f"git.test {public}"}
    for url, credentials, complaint in (
        ("git@git.test:a/b.git", None, "needs credentials"),
        ("git@git.test:a/b.git", {"ssh_key": key}, "known_hosts"),
        ("git@git.test:a/b.git", good | {"ssh_key": public}, "must be a private key"),
        ("git@git.test:a/b.git", good | {"ssh_key": locked}, "no passphrase"),
        ("git@git.test:a/b.git", good | {"known_hosts": public}, "each line of known_hosts"),
        ("ssh://-v@git.test/a/b", good, "must be an https://"),
        ("ssh://git:hunter2@git.test/a/b", good, "must not hold credentials"),
        ("https://git.test/a/b", good, "takes a token"),
        ("https://git.test/a/b", {"token": "hunter2\n"}, "control character"),
        ("https://git.test/a/b", {"tokn": "hunter2"}, "tokn"),
        (str(folder), {"token": "hunter2"}, "only for an https://"),
    ):
        response = service.http.post(
            "/api/v1/repos", json={"name": "a/b", "clone_url": url, "credentials": credentials}
        )
        assert response.status_code == 422 and complaint in response.json()["detail"], response.text
        assert "hunter2" not in response.text and "PRIVATE KEY" not in response.text


@pytest.mark.parametrize("credentials", [None, LOGIN], ids=["public", "private"])
def test_a_first_fetch_that_is_cut_off_harms_no_later_run(service, web, credentials):
    host, project = (
        web(private=bool(credentials)),
        service.project(SHOW, {"file": "whole\n", "noise": os.urandom(200_000)}),
    )
    add_again(project, host.serve(project), credentials)
    host.cut_packs = True
    project.push().until_logged("could not fetch").do("terminate")
    host.cut_packs = False
    mirror = mirror_of(project).path
    (mirror / "refs/heads/main.lock").touch()  # As when it is the service that dies.
    assert project.push().output().startswith("whole\n")
    assert {path.suffix for path in (mirror / "objects/pack").iterdir()} <= {".pack", ".idx", ".rev"}


@pytest.mark.parametrize("credentials", [None, LOGIN], ids=["public", "private"])
def test_a_force_push_whose_before_is_gone_builds(service, web, credentials):
    host, project = web(private=bool(credentials)), service.project(SHOW, {"file": "first\n"})
    add_again(project, host.serve(project), credentials).push().output()
    before = project.commit(files={"file": "never fetched\n"})
    project.git("checkout", "--orphan", "rewritten")
    after = project.commit(files={"file": "rewritten\n"})
    project.git("branch", "--move", "--force", "main")
    project.git("reflog", "expire", "--expire=now", "--all")
    project.git("prune")
    assert (
        project.send("push", project.push_payload() | {"before": before, "forced": True})
        .output()
        .startswith("rewritten\n")
    )
    assert mirror_of(project).changed_paths(before, after) is None


def test_terminating_a_run_ends_its_fetch(service):
    project = service.project("return 1")
    with socket.create_server(("127.0.0.1", 0)) as silent:
        run = add_again(project, f"http://127.0.0.1:{silent.getsockname()[1]}/a.git", LOGIN).push()
        with silent.accept()[0] as connection, connection.makefile("rb") as request:
            connection.settimeout(10)
            assert request.readline().startswith(b"GET /a.git/info/refs")
            run.do("terminate")
            assert request.read().endswith(b"\r\n\r\n")


def test_a_commit_that_a_force_push_has_left_behind_builds(service, web):
    host, project = web(private=True), service.project(SHOW, {"file": "left behind\n"})
    add_again(project, host.serve(project), LOGIN)
    payload = project.push_payload()
    project.git("commit", "--amend", "--message=Amended")
    assert project.send("push", payload).output().startswith("left behind\n")
