"""Something else fills the data folder's disk, and later gives the room back. Only root can mount a small one."""

import os
import random
import subprocess
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest

from tests.support.folders import disk_folder
from tests.support.processes import named
from tests.support.projects import deliver
from tests.support.services import DYNWF, InProcess
from tests.support.waiting import wait_for

MB = 1_000_000
DEPLOY = 'return (await step.run("a", ws, "echo began; echo made > made; {}", secrets=["KEY"])).stdout'


class OnSmallDisk(InProcess):
    def __init__(self, folder, holder):
        super().__init__(folder, ["nsenter", "--mount", f"--target={holder}"], DYNWF_MIN_FREE_BYTES=str(5 * MB))
        self.disk = Path(f"/proc/{holder}/root{self.data}")

    @contextmanager
    def full(self, but=0):
        with open(self.disk / "filler", "wb", buffering=0) as filler:
            with suppress(OSError):
                while True:
                    filler.write(bytes(MB))
            filler.truncate(filler.tell() - but)
        try:
            yield
        finally:
            (self.disk / "filler").unlink()

    @contextmanager
    def out_of_inodes(self):
        (self.disk / "filler").mkdir()
        with suppress(OSError):
            for number in range(10_000):
                (self.disk / f"filler/{number}").touch()
        try:
            yield
        finally:
            subprocess.run(["rm", "-r", self.disk / "filler"], check=True)


@pytest.fixture(scope="module")
def service():
    script = 'mkdir "$0"; mount -t tmpfs -o size=40m,nr_inodes=2000 tmpfs "$0"; echo; read _'
    with disk_folder() as folder:
        argv = ["unshare", "--mount", "sh", "-c", script, folder / "data"]
        with subprocess.Popen(argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
            holder.stdout.readline()
            with OnSmallDisk(folder, holder.pid) as service:
                yield service


def deploying(service, script="sleep 600 || true"):
    project = service.project(DEPLOY.format(script))
    project.secret("KEY", "a-secret")
    return project.push().until_logged("began\n"), wait_for(lambda: named(service, "sleep"))[0]


def refusal(service, project):
    """SQLite's log may have some room left."""

    def push():
        project.commit()
        answer = deliver(service, "push", project.push_payload())
        return answer.status_code != 202 and answer

    return wait_for(push)


if os.geteuid() == 0:

    def test_a_webhook_is_refused_and_a_deploy_that_ends_meanwhile_is_recorded_later(service):
        other = service.project()
        run, command = deploying(service, "sleep 600 || echo then; sleep 0.3")
        with service.full():
            answer = refusal(service, other)
            assert answer.status_code == 503 and "the disk is full" in answer.text
            assert service.http.get("/readyz").status_code == 503
            command.kill()
            wait_for(lambda: not named(service, "bash"))
            assert run.get()["status"] == "running"
        assert run.output() == "began\nthen\n" and run.step("a")["attempts"] == 1
        other.push().output()

    def test_a_seal_waits_for_room(service):
        run, command = deploying(service)
        with service.out_of_inodes():
            command.kill()
            run.until_logged("the disk is full; the run waits")
        assert run.output() == "began\n" and run.step("a")["attempts"] == 1

    def test_a_fetch_and_a_base_wait_for_room(service):
        projects = [
            service.project('return (await step.run("a", ws, "wc -c < large")).stdout', {"large": ""}) for _ in "ab"
        ]
        projects[1].push().output()
        projects[0].commit(files={"large": random.Random(0).randbytes(4 * MB)})
        projects[1].commit(files={"large": bytes(4 * MB)})
        with service.full(but=3 * MB):
            runs = [project.push().until_logged("the disk is full; the run waits") for project in projects]
        assert [run.output() for run in runs] == [f"{4 * MB}\n"] * 2

    def test_a_start_names_the_cause_and_harms_nothing(service):
        run = service.run('await step.wait_for_event("go", type="go")').parked()
        service.stop()
        with service.full():
            argv = [*service.wrapper, DYNWF, "serve", "--data", service.data, "--port", "0"]
            failed = subprocess.run(argv, env=service.env, capture_output=True, text=True, timeout=30, check=False)
        service.start()
        assert failed.returncode == 1 and failed.stderr.startswith("dynwf: the disk is full"), failed.stderr
        run.send("go").output()
