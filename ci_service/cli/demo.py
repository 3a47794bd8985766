"""`dynwf demo`: a push, a build, an approval and a deploy, through the same routes that GitHub and a team use."""

import json
import os
import secrets
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.resources import files
from pathlib import Path

import httpx

from ci_service.cli.events import read_events
from ci_service.cli.output import say
from ci_service.cli.steps_view import StepsView
from ci_service.errors import Refusal, SetupError
from ci_service.forges.deliveries import sign
from ci_service.jail.helper import find_program
from ci_service.local.platform import NOT_A_SERVICES
from ci_service.workspaces.disk import remove_tree

_REPO = "demo/eta"


def run() -> None:
    # /tmp is often in memory, and cannot hold overlays before Linux 6.6.
    folder = Path(tempfile.mkdtemp(prefix="dynwf-demo-", dir=os.environ.get("TMPDIR", "/var/tmp")))
    try:
        with _service(folder / "data") as api:
            say(f"Started a service on SQLite at {api.base_url}")
            _push_to_deploy(api, folder)
    finally:
        remove_tree(folder)


def _push_to_deploy(api: httpx.Client, folder: Path) -> None:
    sha = _push_project(folder)
    added = api.post("/api/v1/repos", json={"name": _REPO, "clone_url": str(folder / "origin.git")}).json()
    api.put(f"/api/v1/repos/{_REPO}/secrets/DEPLOY_KEY", json={"value": secrets.token_hex(16)})
    say(f"Added the repo {_REPO} and its secret DEPLOY_KEY, and pushed {sha[:7]} to main")

    repository = {"full_name": _REPO, "default_branch": "main"}
    body = json.dumps({"ref": "refs/heads/main", "after": sha, "repository": repository}).encode()
    headers = {"X-GitHub-Event": "push", "X-Hub-Signature-256": sign(added["webhook_secret"], body)}
    path = f"/api/v1/runs/{api.post('/webhooks/github', content=body, headers=headers).json()['run_id']}"
    say(f"Sent its signed webhook. Watching GET {path}\n")

    with StepsView() as view, api.stream("GET", f"{path}/stream") as stream:
        for _, kind, data in read_events(stream.iter_bytes()):
            view.show(kind, data)
            if kind == "run" and view.status == "waiting":
                view.say(f"\nThe run is parked, and holds no process. Approving it: POST {path}/approve\n")
                api.post(f"{path}/approve", json={"comment": "from the demo"})
    if view.status != "complete":
        raise Refusal("the demo's run failed")
    say(f"\n{api.get(f'{path}/logs', params={'step': 'deploy'}).text.rstrip()}")


@contextmanager
def _service(data: Path) -> Iterator[httpx.Client]:
    token = secrets.token_hex(16)
    own = {f"DYNWF_{name.upper()}": str(value or "") for name, value in NOT_A_SERVICES.items()}
    env = {**os.environ, **own, "DYNWF_ADMIN_TOKEN": token, "DYNWF_LOG_LEVEL": "warning"}
    argv = [sys.executable, "-Pm", "ci_service", "serve", "--data", str(data), "--host", "127.0.0.1", "--port", "0"]
    with subprocess.Popen(argv, env=env, stdout=subprocess.PIPE, text=True) as process:
        try:
            assert process.stdout
            if not (banner := process.stdout.readline()):
                raise SetupError("the service did not start; `dynwf doctor` checks this machine")
            with httpx.Client(
                base_url=banner.split()[-1],
                headers={"Authorization": f"Bearer {token}"},
                event_hooks={"response": [httpx.Response.raise_for_status]},
                timeout=30,
                trust_env=False,
            ) as api:
                yield api
        finally:
            process.terminate()


def _push_project(folder: Path) -> str:
    project = folder / "project"
    shutil.copytree(
        Path(str(files("dynwf_demo") / "pyproject.toml")).parent, project, ignore=shutil.ignore_patterns("__pycache__")
    )

    def git(*arguments: str) -> str:
        argv = [find_program("git"), "-c", "user.name=dynwf demo", "-c", "user.email=demo@localhost", *arguments]
        return subprocess.run(argv, cwd=project, env={}, check=True, capture_output=True, text=True).stdout.strip()

    git("init", "--initial-branch=main", "--bare", "../origin.git")
    git("init", "--initial-branch=main")
    git("add", ".")
    git("commit", "--message", "Add the project")
    git("push", "../origin.git", "main")
    return git("rev-parse", "HEAD")
