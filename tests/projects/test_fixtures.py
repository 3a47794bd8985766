"""Real projects with real dependencies, from a signed webhook to a deploy. They need the package registries."""

import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.services import clean_env

ROOT = Path(__file__).parents[2]
SLOW = 200


def _project_from(service, folder, body=None):
    project = service.project()
    shutil.copytree(folder, project.path, dirs_exist_ok=True)
    project.commit(body)
    project.secret("DEPLOY_KEY", "the deploy key")
    return project


def _break(project, path, right, wrong):
    source = (project.path / path).read_text()
    assert right in source
    project.commit(files={path: source.replace(right, wrong)})
    return project.push()


@pytest.mark.parametrize(
    ("name", "breakage", "failure"),
    [
        ("python_project", ("src/eta/__init__.py", "math.ceil", "math.floor"), "assert 4 == 5"),
        ("pnpm_project", ("src/backoff.js", "FACTOR = 2", "FACTOR = 3"), "1s 3s 9s"),
    ],
)
def test_a_fixture_deploys_what_it_built(service, name, breakage, failure):
    project = _project_from(service, ROOT / "repo_fixtures" / name)
    run, pull = project.push(), project.pull_request()
    run.until("waiting", SLOW)
    run.approve().until("complete", SLOW)
    built = re.search(r"^built (\S+ sha256:\w{64})$", run.log("build"), re.MULTILINE)[1]
    assert run.log().count(f"deployed {built}\n") == 1

    pull.until("complete", SLOW)
    assert "deploy" not in pull.statuses()
    assert "| test | ✅ passed |" in service.github.comments_of(project.name)[0]["body"]

    broken = _break(project, *breakage)
    assert "step 'test' failed" in broken.until("errored", SLOW)["error"]
    assert failure in broken.log("test") and "approval" not in broken.statuses()


def test_the_package_runs_the_demo_installed_from_a_wheel_or_from_git(folder):
    checkout, environment = folder.with_name(f"dynwf-install-{folder.name[-8:]}"), {"env": clean_env(), "check": True}
    tracked = subprocess.check_output(
        ["git", "ls-files", "-co", "--exclude-standard"], cwd=ROOT, text=True
    ).splitlines()
    try:  # Not in `folder`, since a virtual environment's path cannot hold a colon.
        for name in tracked:
            if (ROOT / name).exists():
                (checkout / "source" / name).parent.mkdir(parents=True, exist_ok=True)
                shutil.copy(ROOT / name, checkout / "source" / name)
        subprocess.run(
            [sys.executable, "-m", "build", "--installer=uv", "-o", checkout, checkout / "source"], **environment
        )
        script = "git init -q; git add .; git -c user.name=Test -c user.email=test@localhost commit -qm All"
        subprocess.run(script, shell=True, cwd=checkout / "source", **environment)
        subprocess.run(["git", "clone", "-q", "--bare", "source", "source.git"], cwd=checkout, **environment)
        shutil.rmtree(checkout / "source")
        subprocess.run([sys.executable, "-m", "venv", "--without-pip", checkout / "venv"], **environment)
        python = ["--quiet", "--python", checkout / "venv/bin/python"]
        uv, pip = [sys.executable, "-m", "uv", "pip"], [sys.executable, "-m", "pip", *python]
        # uv is far quicker at the dependencies, which pip then finds in place.
        for install in (
            [*uv, "install", *python, *checkout.glob("*.whl")],
            [*pip, "install", "--no-compile", f"git+{(checkout / 'source.git').as_uri()}"],
        ):
            subprocess.run([*install, "-c", ROOT / "requirements-dev.txt"], **environment)
            # Each module is compiled once, and none may come from the checkout.
            env = clean_env(PYTHONDONTWRITEBYTECODE="", PYTHONPATH="")
            env |= {"DYNWF_DATABASE_URL": "a real service's", "DYNWF_BLOB_URL": "its store", "DYNWF_WORKER": "false"}
            demo = subprocess.run(
                [checkout / "venv/bin/dynwf", "demo"], cwd=folder, capture_output=True, text=True, env=env
            )
            assert demo.returncode == 0 and demo.stdout.count("deployed eta-") == 1, demo.stdout + demo.stderr
            subprocess.run([*uv, "uninstall", *python, "dynwf"], **environment)
    finally:
        shutil.rmtree(checkout)
