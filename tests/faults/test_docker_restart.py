"""Only root has an engine of its own to restart."""

import os
import socket
from types import SimpleNamespace

from docker.transport import unixconn

from tests.support.containers import WithDocker
from tests.support.docker import BUSYBOX, DockerEngine
from tests.support.waiting import wait_for

# It exits with 0 when the engine stops it, which must not pass for success.
SCRIPT = "trap 'exit 0' TERM; echo began; sleep 600 & wait"
COMMAND = f'await step.run("a", ws, "{SCRIPT}", image="{BUSYBOX}", network=False, grace=0, secrets=%r)'
DOCKERFILE = f"FROM {BUSYBOX}\nRUN trap 'exit 1' TERM; echo be''gan; sleep 600 & wait"


class ClosedIfRefused(socket.socket):
    """Docker's SDK leaves that to the garbage collector, whose warning would fail whichever test runs then."""

    def connect(self, address):
        try:
            super().connect(address)
        except OSError:
            self.close()
            raise


if os.geteuid() == 0:

    def test_what_a_restart_cuts_off_runs_again_unless_it_may_have_been_a_deploy(folder, monkeypatch):
        monkeypatch.setattr(unixconn, "socket", SimpleNamespace(**vars(socket) | {"socket": ClosedIfRefused}))
        with DockerEngine() as engine, WithDocker(folder, host=engine.host, slots=3) as service:

            async def restart_unseen():
                """It blocks the service, which so meets no refused connection, as where systemd holds the socket."""
                engine.stop()
                engine.launch()

            project = service.project(COMMAND % ["KEY"])
            project.secret("KEY", "a-secret")
            deploy, command = project.push(), service.run(COMMAND % [])
            build = service.run('await step.do("a", lambda: build_image(ws, tag="a"))', {"Dockerfile": DOCKERFILE})
            for run in (deploy, command, build):
                run.until_logged("began\n")
            service.call(restart_unseen)
            assert "Interrupted" in deploy.error() and deploy.log().count("began\n") == 1
            for run in (command, build):
                wait_for(lambda run=run: run.log().count("began\n") == 2, run.log)
                assert "attempt 1 failed: " in run.log("a") and "Docker engine" in run.log("a")
                run.do("terminate")
            wait_for(lambda: not os.listdir(service.data / "work/commands"))
