"""The short form of `make chaos`."""

from contextlib import suppress

import httpx
import pytest

from tests.faults.chaos.points import DOCKER_POINTS, POINTS
from tests.faults.chaos.run import Chaos
from tests.faults.chaos.victim import Victim
from tests.support.github import FakeGitHub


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
