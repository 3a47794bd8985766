"""The fixtures that need more than a checkout: an image and a database, and a build that is carried over."""

import re
import shutil
from pathlib import Path

from tests.support.containers import WithDocker
from tests.support.docker import shared_engine
from tests.support.images import import_postgres

FIXTURES = Path(__file__).parents[2] / "repo_fixtures"
SLOW = 120


def _project_from(service, name):
    project = service.project()
    shutil.copytree(FIXTURES / name, project.path, dirs_exist_ok=True)
    project.commit()
    return project


def _push_edit(project, path, old, new):
    source = (project.path / path).read_text()
    assert old in source
    project.commit(files={path: source.replace(old, new)})
    return project.push()


def _compiled(run):
    """What a green run compiled, in any of its steps."""
    run.until("complete", SLOW)
    return sorted(re.findall(r" -c (\S+\.c)$", run.log(), re.MULTILINE))


def test_the_c_fixture_compiles_only_what_changed_and_never_runs_old_code(service):
    project = _project_from(service, "c_project")
    everything = ["src/format.c", "src/main.c", "src/parse.c", "tests/test_roman.c"]
    first, first_sha = project.push(), project.sha
    assert _compiled(first) == everything
    assert "1994 is MCMXCIV" in first.log("test")

    second = _push_edit(project, "src/main.c", "%ld is %s", "%ld reads %s")
    assert _compiled(second) == ["src/main.c"]
    assert "1994 reads MCMXCIV" in second.log("test")

    # This commit is older than everything in the cache, which make alone would take as up to date.
    project.git("branch", "old", first_sha)
    old = project.push("refs/heads/old")
    assert _compiled(old) == ["src/main.c"]
    assert "1994 is MCMXCIV" in old.log("test")

    header = _push_edit(project, "src/roman.h", "ROMAN_MAX 3999", "ROMAN_MAX 2999")
    assert _compiled(header) == everything
    assert "2999 numerals read back" in header.log("test")

    broken = _push_edit(project, "src/format.c", '"XC"', '"LC"')
    assert "step 'test' failed" in broken.until("errored", SLOW)["error"]
    assert "Assertion" in broken.log("test")


def test_the_postgres_fixture_tests_the_image_that_it_built(start):
    import_postgres(shared_engine(), "postgres:17")
    project = _project_from(start(WithDocker), "postgres_project")
    run = project.push()
    run.until("complete", SLOW)
    assert re.findall(r"^applied (\d+)_", run.log("test"), re.MULTILINE) == ["001", "002"]
    assert "the bookings tests passed" in run.log("test")

    # The migrations reach the database only through the image, so this fails only if that is built again.
    broken = _push_edit(project, "migrations/002_no_double_booking.sql", "during WITH &&", "during WITH =")
    assert "step 'test' failed" in broken.until("errored", SLOW)["error"]
    assert "a room was booked twice" in broken.log("test")
