"""Offers the `ci` fixture. Every pytest run loads this file, so the engine is imported only by a test that uses it."""

from collections.abc import Generator, Iterator
from pathlib import Path
from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from ci_service.testing import CI, Rig

_CI = pytest.StashKey["CI"]()


@pytest.fixture(scope="session")
def ci_rig() -> Iterator["Rig"]:
    """The engine that all tests of pipelines share."""
    from ci_service.testing import Rig

    with Rig() as rig:
        yield rig


@pytest.fixture
def ci_folder(request: pytest.FixtureRequest) -> Path:
    """The nearest folder above the test that has a .dynwf/ci.py."""
    for folder in request.path.parents:
        if (folder / ".dynwf" / "ci.py").is_file():
            return folder
    pytest.fail(f"no folder above {request.path} has a .dynwf/ci.py; define a `ci_folder` fixture", pytrace=False)


@pytest.fixture
def ci_options() -> dict[str, str]:
    """Override it to set `repo` or `default_branch`."""
    return {}


@pytest.fixture
def ci(request: pytest.FixtureRequest, ci_folder: Path, ci_options: dict[str, str], ci_rig: "Rig") -> Iterator["CI"]:
    """A new repo with this project's pipeline, scripted commands and virtual time."""
    from ci_service.testing import CI

    opened = request.node.stash[_CI] = CI(ci_rig, ci_folder, **ci_options).__enter__()
    yield opened
    opened.close()


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item: pytest.Item) -> Generator[None, None, None]:
    """Checked here, since a failure in the fixture's teardown would leave the test itself green."""
    __tracebackhide__ = True
    try:
        yield
        if _CI in item.stash:
            item.stash[_CI].check_scripts()
    except (Exception, pytest.fail.Exception):
        if _CI in item.stash:
            item.add_report_section("call", "dynwf", "\n".join(run.report() for run in item.stash[_CI].runs))
        raise
