"""The manual's examples run, and its tables are complete."""

import os
import re
import subprocess
import textwrap
from pathlib import Path

import pytest
from typer.main import get_command

from ci_service.cli.remote.app import commands
from ci_service.settings import Settings
from tests.support.projects import Run, deliver
from tests.support.services import DYNWF, TOKEN, clean_env
from tests.support.waiting import wait_for

ROOT = Path(__file__).parents[2]
PAGES = {path.name: path.read_text() for path in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]}
MAKEFILE = "build:\n\techo built > out\ntest:\n\ttrue\ndeploy:\n\tcat out; echo $$DEPLOY_KEY\n"


def blocks(page, language):
    return [textwrap.dedent(code) for code in re.findall(rf"```{language}\n(.*?) *```", PAGES[page], re.DOTALL)]


PIPELINES = [code for page in PAGES for code in blocks(page, "python") if "class CIPipeline" in code]


@pytest.mark.parametrize("source", PIPELINES, ids=range(len(PIPELINES)))
def test_an_example_pipeline_passes(service, source):
    run = service.project(files={".dynwf/ci.py": source, "Makefile": MAKEFILE}).pull_request()
    run.output()
    assert len(run.statuses()) >= 3 and set(run.statuses().values()) == {"complete"}


def shell(script, cwd, **env):
    env = clean_env(PATH=f"{DYNWF.parent}:{os.environ['PATH']}", **env)
    return subprocess.check_output(["bash", "-ec", script], input="typed in", env=env, cwd=cwd, text=True)


def test_the_readme_connects_a_repo_and_deploys(start):
    service = start(public_url="https://ci.example.com")
    project = service.project(files={".dynwf/ci.py": blocks("README.md", "python")[0], "Makefile": MAKEFILE})
    project.name, origin = "OWNER/NAME", service.folder / "OWNER/NAME.git"
    project.git("clone", "--bare", ".", origin)
    project.git("remote", "add", "origin", origin)
    service.github.hooks[project.name] = []
    connect, follow = (next(code for code in blocks("README.md", "sh") if word in code) for word in ("login", "RUN_ID"))
    env = {"DYNWF_ADMIN_TOKEN": TOKEN, "XDG_CONFIG_HOME": str(service.folder / "config")}

    shell(connect.replace(":8080", f":{service.port}"), project.path, **env)
    secret = service.github.created_hooks[project.name]["config"]["secret"]
    run = Run(service, deliver(service, "push", project.push_payload(), secret).json()["run_id"]).parked()
    assert f"{run.id}  waiting" in shell(follow.replace("RUN_ID", run.id), project.path, **env)
    assert run.log("deploy").endswith("built\n***\n")
    wait_for(lambda: any(status["state"] == "success" for status in service.github.statuses))


def test_the_tenants_example_takes_an_order(service, folder):
    (folder / "shop.py").write_text(blocks("tenants.md", "python")[0])
    script = blocks("api.md", "sh")[0] + blocks("tenants.md", "sh")[0]
    printed = shell(script, folder, DYNWF_URL=f"http://127.0.0.1:{service.port}", DYNWF_TOKEN=TOKEN)
    assert Run(service, re.search(r'"id": "(\w+)"', printed)[1]).output() == {"order": 1, "item": "tea", "paid": 4.5}


def test_every_command_for_a_service_is_listed():
    for name, command in get_command(commands).commands.items():
        for words in [f"{name} {each}" for each in getattr(command, "commands", ())] or [name]:
            assert re.search(rf"(dynwf |`){words}\b", PAGES["cli.md"]), words


def test_every_setting_is_listed():
    listed = set(re.findall(r"`DYNWF_(\w+)`", PAGES["operating.md"]))
    assert listed == {name.upper() for name in Settings.model_fields}


def test_every_route_is_listed(service):
    paths = service.http.get("/api/v1/openapi.json").json()["paths"]
    listed = set(re.findall(r"^\| `([A-Z]+) (/\S+)`", PAGES["api.md"], re.MULTILINE))
    assert listed == {(method.upper(), path) for path, methods in paths.items() for method in methods}
