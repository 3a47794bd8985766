"""Services that use the test process's Docker engine, and what they have made there."""

import os
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path
from unittest.mock import patch

from tests.support.docker import shared_engine
from tests.support.servers import free_port
from tests.support.services import InThread
from tests.support.waiting import wait_for

USER, PASSWORD = "ci", "registry password"
_BCRYPT = "$2b$04$abcdefghijklmnopqrstuuqH5N5hbFC/R1VGZr1C96c8QHUfsM0Uy"


class WithDocker(InThread):
    def __init__(self, folder, host=None, **settings):
        super().__init__(folder, **settings)
        self._host = host or shared_engine().host

    def start(self):
        with patch.dict(os.environ, DOCKER_HOST=self._host):
            super().start()


def containers_of(service, *labels):
    filters = {"label": [f"dynwf.service={service.data}", *labels]}
    return shared_engine().client.api.containers(all=True, filters=filters)


def leftovers(service):
    """What belongs to commands, and so not the spare networks."""
    volumes = shared_engine().client.api.volumes({"label": f"dynwf.service={service.data}"})["Volumes"]
    return containers_of(service, "dynwf.folder") + (volumes or [])


@contextmanager
def private_registry(folder):
    """On the engine's loopback. Yields its host."""
    host = f"127.0.0.1:{free_port()}"
    (folder / "users").write_text(f"{USER}:{_BCRYPT}\n")
    (folder / "config.yml").write_text(
        f"version: 0.1\nstorage: {{inmemory: {{}}}}\nhttp: {{addr: '{host}'}}\n"
        "auth: {htpasswd: {realm: test, path: users}}\n"
    )
    argv = [*shared_engine().enter, "docker-registry", "serve", "config.yml"]
    with open(folder / "log", "wb") as log, subprocess.Popen(argv, cwd=folder, stdout=log, stderr=log) as process:
        try:
            wait_for(lambda: "listening on" in (folder / "log").read_text(), (folder / "log").read_text)
            yield host
        finally:
            process.terminate()


@contextmanager
def false_registry(address, log):
    """In the engine's network namespace. Yields its host."""
    argv = [*shared_engine().enter, sys.executable, Path(__file__).with_name("false_registry.py"), address]
    with open(log, "wb") as requests, subprocess.Popen(argv, stdout=subprocess.PIPE, stderr=requests) as process:
        try:
            yield f"{address}:{int(process.stdout.readline())}"
        finally:
            process.terminate()


def fork_run(project, body, files=None):
    """The run of an approved pull request from a fork."""
    project.commit(body, files)
    return project.pull_request(fork=True).approve()
