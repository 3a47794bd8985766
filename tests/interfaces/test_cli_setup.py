"""Logging in, and setting up repos, secrets, environments and tokens from the command line."""

import re
import socket
import stat
import subprocess
import sys

import pytest

from tests.support.command_line import CommandLine
from tests.support.github import WEB
from tests.support.projects import deliver
from tests.support.services import DYNWF, TOKEN, clean_env

UNSET = {"DYNWF_URL": None, "DYNWF_TOKEN": None}
OURS, OTHER = "https://ci.test/webhooks/github", "https://chat.test/hook"


@pytest.fixture
def dynwf(service, folder):
    return CommandLine(service, folder)


@pytest.fixture
def checkout(folder, monkeypatch):
    def enter(origin):
        subprocess.run(["git", "init", "--quiet", folder], check=True)
        subprocess.run(["git", "-C", folder, "config", "remote.origin.url", origin], check=True)
        monkeypatch.chdir(folder)

    return enter


def test_a_login_is_checked_kept_private_and_sent_nowhere_else(service, dynwf, folder):
    stored = folder / "config/dynwf/logins.json"
    assert "dynwf login" in dynwf.refusal("whoami", code=2, **UNSET)
    assert "does not accept the token" in dynwf.refusal("login", dynwf.url, input="wrong\n", code=4, **UNSET)
    assert not stored.exists()
    dynwf("login", dynwf.url + "/", input=TOKEN + "\r\n", **UNSET)
    assert stat.S_IMODE(stored.stat().st_mode) == 0o600
    assert dynwf.json("whoami", **UNSET) == {"url": dynwf.url, "name": "admin", "role": "admin", "repos": None}
    elsewhere = f"http://localhost:{service.port}"
    assert f"no token for {elsewhere}" in dynwf.refusal("whoami", code=4, DYNWF_URL=elsewhere, DYNWF_TOKEN=None)
    dynwf("logout", **UNSET)
    assert TOKEN not in stored.read_text()


def test_each_fault_is_one_line_with_its_exit_code(service, dynwf):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{closed.getsockname()[1]}"
        for command in (["whoami"], ["watch", "0" * 24]):
            assert dynwf.refusal(*command, code=3, DYNWF_URL=url) == f"dynwf: cannot reach {url}: Connection refused"
    assert "must look like" in dynwf.refusal("whoami", code=2, DYNWF_URL="ci.test")
    assert "line break" in dynwf.refusal("whoami", code=2, DYNWF_TOKEN="a\nb")
    assert "cannot be a name" in dynwf.refusal("tenant", "remove", "a/fetch/b", code=2)
    assert "OWNER/NAME" in dynwf.refusal("repo", "remove", "a/b/secrets/KEY", code=2)

    project = service.project()
    token = dynwf("token", "create", "onlooker", "-R", project.name, "--expires-in", "90 years").stdout.strip()
    assert "needs the role operator" in dynwf.refusal("trigger", "-R", project.name, code=4, DYNWF_TOKEN=token)
    assert f"{project.name} (viewer)" in dynwf("whoami", DYNWF_TOKEN=token).stdout
    assert re.search(rf"onlooker +viewer +{project.name} +admin +\d", dynwf("token", "list").stdout)
    assert re.search("onlooker +start_run", dynwf("audit", "--actor", "onlooker", "--since", "365 days").stdout)
    dynwf("token", "remove", "onlooker")
    assert "does not accept the token" in dynwf.refusal("whoami", code=4, DYNWF_TOKEN=token)


def test_a_repo_is_added_from_its_checkout_with_one_webhook(service, dynwf, checkout):
    github = service.github
    github.hooks["typed/app"] = [OTHER, OURS]
    checkout("git@github.test:typed/app.git")
    assert "not a checkout of" in dynwf.refusal("repo", "add", "typed/else", code=2)
    printed = dynwf("repo", "add").stdout
    hook = github.created_hooks["typed/app"]
    assert github.hooks["typed/app"] == [OTHER, OURS] and "Created its webhook" in printed
    assert hook["config"]["content_type"] == "json" and {"push", "pull_request"} <= set(hook["events"])
    ping = {"repository": {"id": github.repo_id("typed/app"), "full_name": "typed/app"}}
    assert deliver(service, "ping", ping, hook["config"]["secret"]).status_code == 202
    assert hook["config"]["secret"] not in printed
    assert dynwf.json("repo", "show")["clone_url"] == f"{WEB}/typed/app.git"
    assert "typed/app" in dynwf.refusal("repo", "add") and "typed/app" in dynwf("repo", "list").stdout
    assert dynwf("repo", "remove", "typed/app").stdout == "Removed typed/app.\n"
    assert github.hooks["typed/app"] == [OTHER]


def test_a_lone_service_is_its_own_worker(service, dynwf):
    [worker] = dynwf.json("workers")
    assert (worker["id"], worker["slots"], worker["alive"]) == ("local", service.settings.slots, True)


def test_a_repo_that_wants_no_webhook_is_told_only_the_secret(service, dynwf, folder):
    printed = dynwf("repo", "add", "typed/local", folder, "--no-webhook").stdout
    assert "dynwf trigger" in printed and OURS not in printed
    assert (
        deliver(service, "ping", {"repository": {"full_name": "typed/local"}}, printed.split()[-1]).status_code == 202
    )


def test_a_webhook_that_cannot_be_created_is_spelt_out(service, dynwf, checkout):
    checkout("https://maintainer:password@github.test/typed/locked")
    printed = dynwf("repo", "add").stdout
    assert "manage this repo's webhooks" in printed and OURS in printed and "password" not in printed
    ping = {"repository": {"id": service.github.repo_id("typed/locked"), "full_name": "typed/locked"}}
    assert deliver(service, "ping", ping, re.search(r"secret +(\w{64})", printed)[1]).status_code == 202
    assert "by hand" in dynwf("repo", "remove", "typed/locked").stdout
    assert "no DYNWF_GITEA_TOKEN" in dynwf("repo", "add", "--forge", "gitea").stdout
    dynwf("repo", "remove", "typed/locked")


def test_secrets_come_from_a_prompt_the_input_or_a_file(service, dynwf, folder):
    project = service.project("""
        return (await step.run("a", ws, 'echo ${#TYPED} ${#PIPED} ${#KEY}', secrets=["TYPED", "PIPED", "KEY"])).stdout
    """)
    repo = ["-R", project.name]
    code, shown = dynwf.on_terminal("secret", "set", "TYPED", *repo, prompt="Value: ", answer=lambda: "unseen")
    assert code == 0 and "unseen" not in shown
    dynwf("secret", "set", "PIPED", *repo, "--ref", "refs/heads/*", input="\ufeffpiped\r\n")
    (folder / "key").write_text("first\nsecond\n")
    dynwf("secret", "set", "KEY", *repo, "--file", folder / "key")
    assert project.push().output() == "6 5 13\n"
    dynwf("secret", "set", "KEY", "value", *repo, code=2)
    assert "empty" in dynwf.refusal("secret", "set", "KEY", *repo, code=2)
    assert "not UTF-8" in dynwf.refusal("secret", "set", "KEY", *repo, input=b"\xff", code=2)
    dynwf("secret", "remove", "KEY", *repo)
    assert re.search(
        r"FOR\nPIPED .* refs/heads/\*\nTYPED .* the default branch\n", dynwf("secret", "list", *repo).stdout
    )


def test_changing_one_rule_of_an_environment_keeps_the_others(service, dynwf):
    repo = ["-R", service.project().name]
    dynwf("env", "set", "production", *repo, "--approver", "admin")
    rules = dynwf.json("env", "set", "production", *repo, "--timeout", "1 hour")
    assert (rules["approvers"], rules["approval_timeout"]) == (["admin"], 3600)
    assert dynwf.json("env", "set", "production", *repo, "--reset")["approvers"] == []
    dynwf("env", "remove", "production", *repo)
    assert dynwf.json("env", "list", *repo) == []


def test_app_create_prints_a_link_that_works(service, dynwf):
    link = dynwf("app", "create", "--org", "team").stdout.split()[-1]
    assert "/organizations/team/" in service.http.get(link.removeprefix("https://ci.test")).text


def test_help_imports_nothing_slow():
    argv = [sys.executable, "-X", "importtime", "-m", "ci_service", "--help"]
    imported = set(re.findall(r"\| +([\w.]+)$", subprocess.run(argv, capture_output=True, text=True).stderr, re.M))
    assert "typer" in imported
    assert not imported & {"rich", "httpx", "pydantic", "sqlalchemy", "asyncio", "ssl", "dynwf"}


def test_the_shell_completes_commands():
    env = clean_env(_DYNWF_COMPLETE="complete_bash", COMP_WORDS="dynwf secret li", COMP_CWORD="2")
    assert subprocess.check_output([DYNWF], env=env, text=True) == "list\n"
