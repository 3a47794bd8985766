"""The manual's examples run, its links lead somewhere, and its tables are complete."""

import os
import re
import subprocess
import textwrap
from functools import cache, partial
from itertools import pairwise
from pathlib import Path

import pytest
from markdown_it import MarkdownIt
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
# Each recipe needs a project of its own, and has a test of its own.
FOR_ANY_PROJECT = [code for code in PIPELINES if code not in blocks("recipes.md", "python")]


@pytest.mark.parametrize("source", FOR_ANY_PROJECT, ids=range(len(FOR_ANY_PROJECT)))
def test_an_example_pipeline_passes(service, source):
    run = service.project(files={".dynwf/ci.py": source, "Makefile": MAKEFILE}).pull_request()
    run.output()
    assert len(run.statuses()) >= 3 and set(run.statuses().values()) == {"complete"}


def shell(script, cwd, typed="", **env):
    env = clean_env(PATH=f"{DYNWF.parent}:{os.environ['PATH']}", **env)
    return subprocess.check_output(["bash", "-ec", script], input=typed, env=env, cwd=cwd, text=True)


def quickstart(service, words):
    (code,) = (code for code in blocks("quickstart.md", "sh") if words in code)
    return code.replace(":8080", f":{service.port}")


def test_the_quickstart_runs_a_pipeline_and_deploys_it(service, folder):
    (folder / ".gitconfig").write_text("[user]\nname = maintainer\nemail = maintainer@example.com\n")
    env = {"HOME": str(folder), "XDG_CONFIG_HOME": "", "XDG_CACHE_HOME": ""}
    shell(quickstart(service, "git init"), folder, **env)
    follow = partial(shell, cwd=folder / "hello", **env)
    (folder / "hello/.dynwf/ci.py").write_text(blocks("quickstart.md", "python")[0])
    assert re.search(r"sending hello from \w{40} with \*\*\*", follow(quickstart(service, "dynwf run ")))

    follow(quickstart(service, "dynwf login"), typed=TOKEN)
    run = Run(service, follow(quickstart(service, "dynwf trigger")).split()[-1]).parked()
    assert follow(quickstart(service, "dynwf approve").replace("RUN", run.id)).endswith(" with ***\n")


def test_the_quickstart_connects_a_repo_to_the_readmes_pipeline(start):
    service = start(public_url="https://ci.example.com")
    project = service.project(files={".dynwf/ci.py": blocks("README.md", "python")[0], "Makefile": MAKEFILE})
    project.name, origin = "OWNER/NAME", service.folder / "OWNER/NAME.git"
    project.git("clone", "--bare", ".", origin)
    project.git("remote", "add", "origin", origin)
    service.github.hooks[project.name] = []

    env = {"DYNWF_URL": str(service.http.base_url), "DYNWF_TOKEN": TOKEN}
    shell(quickstart(service, "dynwf repo add\n"), project.path, typed="typed in", **env)
    secret = service.github.created_hooks[project.name]["config"]["secret"]
    run = Run(service, deliver(service, "push", project.push_payload(), secret).json()["run_id"]).parked()
    service.http.post(f"/api/v1/runs/{run.id}/approve", json={}).raise_for_status()
    run.output()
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


def parsed(page):
    return MarkdownIt().enable("table").parse(page.read_text())


def anchors(page):
    """As GitHub spells them. It numbers a repeated heading, which no link here relies on."""
    titles = [title.content for token, title in pairwise(parsed(page)) if token.type == "heading_open"]
    return [re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles]


def links(page):
    inline = (child for token in parsed(page) for child in token.children or ())
    targets = (child.attrs.get("href") or child.attrs.get("src") for child in inline)
    return [target for target in targets if target and "://" not in target]


def test_every_link_leads_to_one_place():
    tracked = subprocess.check_output(["git", "ls-files", "*.md"], cwd=ROOT, text=True).splitlines()
    found = [(ROOT / page, link) for page in tracked for link in links(ROOT / page)]
    mentions = ["git", "grep", "-ohIE", r"docs/[a-z-]+\.md(#[a-z-]+)?", "--", ":!*.md", ":!tests"]
    found += [(ROOT / "README.md", link) for link in subprocess.check_output(mentions, cwd=ROOT, text=True).split()]
    anchors_of, broken = cache(anchors), []
    for page, link in found:
        name, _, anchor = link.partition("#")
        target = page.parent / name if name else page
        if not (link != "#" and target.exists() and (not anchor or anchors_of(target).count(anchor) == 1)):
            broken.append(f"{page.name}: {link}")
    assert found and not broken


def test_the_readme_lists_every_page():
    assert {f"docs/{name}" for name in PAGES if name != "README.md"} <= set(links(ROOT / "README.md"))


def test_the_architecture_shows_every_package_and_names_real_files():
    page, service = PAGES["architecture.md"], ROOT / "ci_service"
    packages = {path.parent.name for depth in ("*", "*/*") for path in service.glob(f"{depth}/__init__.py")}
    assert packages - set(re.findall(r"(\w+)/[ ,\n]", page)) == {"versions"}
    assert not [name for name in re.findall(r"`(\w+/[\w/]+\.py)`", page) if not (service / name).exists()]
