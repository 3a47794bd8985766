"""Each pipeline of docs/recipes.md does what the page says."""

import re
from contextlib import ExitStack

import pytest

from ci_service.testing import CI, Result, Rig
from tests.interfaces.test_docs import PAGES

RECIPES = {
    text.partition("\n")[0]: re.findall(r"```python\n(.*?)```", text, re.DOTALL)
    for text in PAGES["recipes.md"].split("\n## ")[1:]
}
FAILS = Result(exit_code=1)


@pytest.fixture(scope="module")
def rig():
    with Rig(patience=20) as rig:
        yield rig


@pytest.fixture
def recipe(rig, tmp_path):
    def load(words):
        ((*modules, main),) = (sources for title, sources in RECIPES.items() if words in title)
        (tmp_path / ".dynwf").mkdir()
        files = {".dynwf/ci.py": main, ".dynwf/jobs.py": "".join(modules), "package.json": "", "package-lock.json": ""}
        for name, text in files.items():
            (tmp_path / name).write_text(text)
        return stack.enter_context(CI(rig, tmp_path))

    with ExitStack() as stack:
        yield load


def test_coverage_follows_every_cell_and_a_red_cell_stops_no_other(recipe):
    ci = recipe("merged coverage")
    *cells, last = ci.push().commands
    assert sorted(cell.tools["python"] for cell in cells) == ["3.11", "3.12", "3.13"] and last.step == "coverage"
    ci.script("test *", Result(duration=60))
    ci.script("test 3.11", FAILS)
    assert list(ci.push().finish().steps.values()) == ["complete", "errored", "complete", "complete"]


def test_two_cells_run_at_once_and_a_failure_stops_the_rest(recipe):
    ci = recipe("stops early")
    ci.script("*", Result(duration=60))
    run = ci.push()
    assert len(run.commands) == 2 and len(run.finish().commands) == 4
    ci.script("gcc debug", FAILS)
    run = ci.push()
    assert run.status == "errored" and run.steps["gcc release"] == "terminated" and "clang release" not in run.steps


@pytest.mark.parametrize(
    ("path", "tested"),
    [
        ("packages/core/a.js", "core cli"),
        ("packages/site/a.js", "site"),
        ("package.json", "core cli site"),
        ("A.md", ""),
    ],
)
def test_a_monorepo_tests_what_a_change_can_affect(recipe, path, tested):
    run = recipe("monorepo").pull_request(changed=[path])
    assert run.status == "complete"
    assert [name.removeprefix("test ") for name in run.steps if name.startswith("test ")] == tested.split()


def test_a_compiled_part_is_tested_once_built(recipe):
    assert recipe("compiled").push().steps == dict.fromkeys(["checkout", "build", "test"], "complete")


def test_only_an_approved_tag_is_published(recipe):
    ci = recipe("release")
    ci.environment("release", refs=["refs/tags/v*"])
    ci.secret("RELEASE_TOKEN", environment="release")
    ci.script("notes", Result(stdout="- A fix"))
    assert list(ci.push().steps) == ["checkout", "test"] and ci.tag("nightly").skipped
    run = ci.tag("v1.2")
    assert [request.summary for request in run.approvals] == ["- A fix"] and run.commands[1].env == {"VERSION": "1.2"}
    assert run.approve().commands[-1].secrets == ["RELEASE_TOKEN"]


def test_the_night_and_an_input_upgrade_but_a_push_does_not(recipe):
    ci = recipe("Nightly")
    ci.push()
    ci.advance("4 hours")
    ci.manual({"newest": True})
    assert ["upgrade" in run.steps for run in ci.runs] == [False, True, True]


def test_clean_up_follows_a_pass_and_a_timeout_and_hides_neither(recipe):
    ci = recipe("Clean-up")
    assert list(ci.push().steps) == ["checkout", "up", "test", "down"]
    ci.script("test", Result(duration="1 hour"))
    assert "down" not in ci.push().terminate().steps
    ci.script("down", FAILS)
    run = ci.push().finish()
    assert list(run.steps) == ["checkout", "up", "test", "logs", "down"]
    assert re.search(r"'test' failed \(StepTimeout\).*\nand then .*'down' failed", run.error)


def test_hooks_get_a_pull_requests_files_and_links_may_fail(recipe):
    ci = recipe("Hooks")
    ci.script("links", FAILS)
    for run, flag in ((ci.pull_request(), "--from-ref"), (ci.push(), "--all-files")):
        assert run.status == "complete" and any(flag in each.argv for each in run.commands if each.step == "hooks")


def test_functions_make_the_cells_and_a_red_run_comments(recipe):
    ci = recipe("Reusable")
    ci.file("services.json", '["api", "web"]')
    assert ci.pull_request().comments[0].body.count("✅") == 2
    ci.script("build web", FAILS)
    run = ci.pull_request()
    assert run.status == "errored" and "| api | ✅" in run.comments[0].body and "| web | ❌" in run.comments[0].body
