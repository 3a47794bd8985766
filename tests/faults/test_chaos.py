"""The short form of `make chaos`."""

from contextlib import suppress

import httpx
import pytest

from tests.faults.chaos.points import DOCKER_POINTS, POINTS
from tests.faults.chaos.run import Chaos
from tests.faults.chaos.victim import Victim
from tests.support.github import FakeGitHub
from tests.support.waiting import wait_for


def test_every_crash_point_is_a_function_of_the_service():
    assert [name for name, point in (POINTS | DOCKER_POINTS).items() if not callable(point.find()[2])] == []


def test_kills_lose_nothing_repeat_nothing_and_leave_nothing(folder):
    chaos = Chaos(folder, seed=1, pipelines=19, kills=6, patience=60).run()
    assert chaos.problems == []
    assert chaos.service.kills.keys() & POINTS.keys()


@pytest.mark.parametrize("fork", [False, True])
def test_a_kill_does_not_save_a_run_from_being_superseded(folder, fork):
    with Victim(folder, FakeGitHub()) as service:
        project = service.project('await step.sleep("long", "1 day")')
        older = project.pull_request(fork=fork).parked()
        before = project.sha
        project.commit()
        service.crash()
        service.start({"admitted, older run not ended": 0})
        with suppress(httpx.TransportError):
            project.send("pull_request", project.pull_request_payload(fork=fork) | {"before": before})
        service.process.communicate()
        service.start()
        older.until("terminated", seconds=10)


def test_a_kill_loses_no_carried_folder_and_leaves_no_trial(folder):
    with Victim(folder, FakeGitHub()) as service:
        project = service.project("""
            return (await step.run("a", ws, "mkdir -p kept; echo ran >> kept/log; cat kept/log", caches=["kept"])).stdout
        """)
        service.crash()
        service.start({"in the trial command": 0})
        service.process.communicate()
        service.start({"carried folder half kept": 0})
        run = project.push()
        service.process.communicate()
        service.start()
        assert run.output() == "ran\n" and project.push().output() == "ran\nran\n"
        wait_for(lambda: not [*service.data.glob("work/trial-*"), *service.data.glob("work/*/trial-*")])
