"""The manual's examples run, and its tables are complete."""

import re
import subprocess
import textwrap
from pathlib import Path

import pytest

from ci_service.settings import Settings
from tests.support.projects import Run, deliver
from tests.support.services import TOKEN, clean_env
from tests.support.waiting import wait_for

ROOT = Path(__file__).parents[1]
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


def test_the_readme_connects_a_repo_and_deploys(start):
    service = start()
    project = service.project(files={".dynwf/ci.py": blocks("README.md", "python")[0], "Makefile": MAKEFILE})
    *_, connect, follow = blocks("README.md", "sh")

    def shell(script):
        script = script.replace(":8080", f":{service.port}").replace(
            "https://github.com/OWNER/NAME.git", str(project.path)
        )
        return subprocess.check_output(["bash", "-ec", script], env=clean_env(DYNWF_ADMIN_TOKEN=TOKEN), text=True)

    secret = re.search(r'"webhook_secret":"(\w+)"', shell(connect))[1]
    project.name = "OWNER/NAME"
    run = Run(service, deliver(service, "push", project.push_payload(), secret).json()["run_id"]).parked()
    assert run.id in shell(connect.splitlines()[0] + "\n" + follow.replace("RUN_ID", run.id))
    run.output()
    assert run.log("deploy").endswith("built\n***\n")
    wait_for(lambda: any(status["state"] == "success" for status in service.github.statuses))


def test_the_tenants_example_takes_an_order(service, folder):
    (folder / "shop.py").write_text(blocks("tenants.md", "python")[0])
    api = blocks("README.md", "sh")[-2].splitlines()[0].replace(":8080", f":{service.port}")
    script = f"{api}\n{blocks('tenants.md', 'sh')[0]}"
    printed = subprocess.check_output(
        ["bash", "-ec", script], env=clean_env(DYNWF_ADMIN_TOKEN=TOKEN), cwd=folder, text=True
    )
    assert Run(service, re.search(r'"id": "(\w+)"', printed)[1]).output() == {"order": 1, "item": "tea", "paid": 4.5}


def test_every_setting_is_listed():
    listed = set(re.findall(r"`DYNWF_(\w+)`", PAGES["operating.md"]))
    assert listed == {name.upper() for name in Settings.model_fields}


def test_every_route_is_listed(service):
    paths = service.http.get("/api/v1/openapi.json").json()["paths"]
    listed = set(re.findall(r"^\| `([A-Z]+) (/\S+)`", PAGES["api.md"], re.MULTILINE))
    assert listed == {(method.upper(), path) for path, methods in paths.items() for method in methods}
