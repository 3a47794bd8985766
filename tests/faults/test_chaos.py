"""The short form of `make chaos`."""

from tests.faults.chaos.points import DOCKER_POINTS, POINTS
from tests.faults.chaos.run import Chaos


def test_every_crash_point_is_a_function_of_the_service():
    assert [name for name, point in (POINTS | DOCKER_POINTS).items() if not callable(point.find()[2])] == []


def test_kills_lose_nothing_repeat_nothing_and_leave_nothing(folder):
    chaos = Chaos(folder, seed=1, pipelines=19, kills=6, patience=60).run()
    assert chaos.problems == []
    assert chaos.service.kills.keys() & POINTS.keys()
