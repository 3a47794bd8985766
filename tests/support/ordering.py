"""Each worker begins with slow tests, so that no long one is left for the end, and one Docker engine serves most."""

import pytest

_LANES = (
    ("tests/projects/test_fixtures",),
    ("tests/docker/", "tests/projects/test_heavy_fixtures"),
    ("tests/operations/", "tests/faults/"),
)


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(config, items):
    """`--dist worksteal` deals the tests out in equal runs, and an idle worker takes from the end of another's."""
    workers = getattr(config, "workerinput", {}).get("workercount", 1)
    lanes = [[item for item in items if item.nodeid.startswith(names)] for names in _LANES]
    slow = {item for lane in lanes for item in lane}
    ordered = [item for item in items if item not in slow]
    for worker in range(workers):
        start = len(items) * worker // workers
        ordered[start:start] = [item for lane in lanes[worker::workers] for item in lane]
    items[:] = ordered
