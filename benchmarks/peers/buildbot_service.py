"""A Buildbot master and its worker, driven through the GitHub change hook and the REST API."""

import json
import secrets
import shutil
import subprocess
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import httpx

from benchmarks.driving.server import HOST, checked, connect, free_port, serve
from benchmarks.driving.webhooks import deliver
from benchmarks.inputs.repos import Commands, Push, Repo
from benchmarks.measuring.waiting import BenchmarkError, wait_for
from benchmarks.peers import installing

SUCCESS = 0


def builder(repo: str) -> str:
    return repo.replace("/", "-")


class Buildbot:
    name = "Buildbot"

    def __init__(self, http: httpx.Client, secret: str) -> None:
        self._http = http
        self._secret = secret
        self._builds: Counter[str] = Counter()

    def build(self, push: Push) -> tuple[float, str]:
        # The hook's answer names no build, but each builder numbers its builds from 1.
        self._builds[push.repo] += 1
        route = f"builders/{builder(push.repo)}/builds/{self._builds[push.repo]}"
        sent, _ = deliver(self._http, "/change_hook/github", push, self._secret)
        build = wait_for(f"Buildbot to finish {route}", lambda: self._finished(route))
        if build["results"] != SUCCESS:
            raise BenchmarkError(f"Buildbot's {route} ended with: {build['state_string']}")
        return sent, str(build["buildid"])

    def output(self, run: str, step: str) -> str:
        chunks = self._get(f"builds/{run}/steps/{step}/logs/stdio/contents")["logchunks"]
        lines = "".join(chunk["content"] for chunk in chunks).splitlines(keepends=True)
        # A line's first letter is its stream: header, stdout or stderr.
        return "".join(line[1:] for line in lines if not line.startswith("h"))

    def worker_connected(self) -> bool:
        return any(worker["connected_to"] for worker in self._get("workers")["workers"])

    def _finished(self, route: str) -> dict[str, Any] | None:
        response = self._http.get(f"/api/v2/{route}")
        if response.status_code == 404:
            return None
        return next((build for build in checked(response).json()["builds"] if build["complete"]), None)

    def _get(self, route: str) -> Any:
        return checked(self._http.get(f"/api/v2/{route}")).json()


@contextmanager
def start_buildbot(home: Path, projects: Mapping[Repo, Commands]) -> Iterator[Buildbot]:
    program = installing.install("buildbot") / "buildbot"
    port, secret = free_port(), secrets.token_hex()
    settings = {
        "host": HOST,
        "port": port,
        "secret": secret,
        "projects": [
            {"repo": repo.name, "builder": builder(repo.name), "origin": str(repo.path), "commands": commands}
            for repo, commands in projects.items()
        ],
    }
    home.mkdir(parents=True)
    (home / "settings.json").write_text(json.dumps(settings))
    shutil.copy(Path(__file__).with_name("buildbot_master.cfg"), home / "master.cfg")
    subprocess.run([program, "create-master", "--quiet", "--no-logrotate", home], check=True)
    log = home / "twistd.log"  # where Buildbot logs, even in the foreground
    with (
        connect(port) as http,
        serve([program, "start", "--nodaemon", home], log=log, http=http, health="/api/v2/masters"),
    ):
        buildbot = Buildbot(http, secret)
        wait_for("Buildbot's worker to connect", buildbot.worker_connected, timeout=60)
        yield buildbot
