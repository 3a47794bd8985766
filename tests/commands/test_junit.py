"""`junit=`: the reports of real runners, broken reports, and flaky tests."""

import subprocess
import sys

import pytest

SECRET = 'hunter2 "and" <more>'

PYTEST = """
import pytest
@pytest.fixture
def broken(): raise RuntimeError("no database")
class TestSums:
    @pytest.mark.parametrize("n", [1, "größe"])
    def test_one(self, n): assert n == 1, "\\x1b[31mnot one\\x1b[0m"
def test_setup(broken): pass
@pytest.mark.skip(reason="not today")
def test_later(): pass
"""
NODE = """
import { describe, it, test } from "node:test";
test("top", () => {});
describe("outer", () => {
  describe("inner", () => {
    it("same", () => { throw new Error(`\\x1b[31mrefused ${process.env.TOKEN}\\x1b[0m`); });
    it.todo("some day", () => { throw new Error("not yet"); });
  });
  it("same", () => {});
});
"""


def results(run, **params):
    return run.service.http.get(f"{run.api}/tests", params=params).raise_for_status().json()


def flaky(run):
    return [item["name"] for item in results(run, status="flaky")["items"]]


def suite(*cases):
    return f"<testsuite>{''.join(cases)}</testsuite>"


def test_a_report_of_pytest(service, tmp_path):
    (tmp_path / "test_sums.py").write_text(PYTEST)
    argv = [sys.executable, "-m", "pytest", "--junitxml=report.xml", "-o", "junit_family=xunit1"]
    subprocess.run(argv, cwd=tmp_path, env={"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}, capture_output=True, check=False)
    run = service.run(
        'await step.run("test", ws, "mkdir out; cp made out/report.xml; touch out/notes.txt; false", junit="out")',
        {"made": (tmp_path / "report.xml").read_bytes()},
    )
    assert "exited with code 1" in run.error() and "test report" not in run.log()
    found = results(run)
    assert found["counts"] == {"passed": 1, "failed": 1, "errored": 1, "skipped": 1, "flaky": 0}
    passed, failed, errored, skipped = found["items"]
    about = {"step": "test", "report": "out/report.xml", "classname": "test_sums.TestSums", "file": "test_sums.py"}
    assert passed.items() >= {**about, "name": "test_one[1]", "line": 5, "message": None}.items()
    assert 0 <= passed["duration"] < 5 and failed["message"].startswith("AssertionError: not one\n")
    assert "no database" in errored["message"] and skipped["message"].startswith("not today")
    assert results(run, status="failed") == {**found, "items": [failed]}
    assert service.http.get(f"{run.api}/tests", params={"status": "green"}).status_code == 422
    assert service.http.get("/api/v1/runs/nope/tests").status_code == 404


def test_a_report_of_node_with_a_secret_in_it(service):
    project = service.project(
        'await step.run("test", ws, "node --test --test-reporter=junit > r.xml", junit=["*.xml"], secrets=["TOKEN"], check=False)',
        {"a.test.mjs": NODE},
    )
    project.secret("TOKEN", SECRET)
    (run := project.push()).output()
    items = results(run)["items"]
    assert [(item["suite"], item["name"], item["status"], item["flaky"]) for item in items] == [
        ("", "top", "passed", False),
        ("outer > inner", "same", "failed", False),
        ("outer > inner", "some day", "skipped", False),
        ("outer", "same", "passed", False),
    ]
    assert items[1]["message"].startswith("refused ***\n") and "hunter2" not in str(items)


def test_encodings_and_odd_values(service):
    body = suite('<testcase name="größe" time="1,234.5" line="x"><failure message="&#27;[1ma&#0;b"/></testcase>')
    declared = '<?xml version="1.0" encoding="{}"?>' + body
    reports = {
        "bom": body.encode("utf-8-sig"),
        "utf-16": declared.format("UTF-16").encode("utf-16"),
        "no-bom": declared.format("UTF-16").encode("utf-16-be"),
        "mislabelled": declared.format("utf-16").encode(),
        "windows": declared.format("windows-1252").encode("cp1252"),
        "chinese": declared.format("gb18030").encode("gb18030"),
    }
    run = service.run('await step.run("test", ws, "true", junit="r/*")', {f"r/{k}": v for k, v in reports.items()})
    run.output()
    found = [(item["name"], item["duration"], item["line"], item["message"]) for item in results(run)["items"]]
    assert found == [("größe", 1234.5, None, "a\ufffdb")] * len(reports)


def test_a_large_report_is_paged_and_a_secret_is_masked_where_a_message_is_cut(service):
    escaped = SECRET.replace("<", "&lt;")
    long = f"<testcase name='{escaped}' time='NaN'><error>{'x' * 7990}{escaped}{'y' * 500_000}</error></testcase>"
    project = service.project(
        'await step.run("test", ws, "true", junit="r.xml", secrets=["TOKEN"])',
        {"r.xml": suite(*(f'<testcase name="{n}"/>' for n in range(1500)), long)},
    )
    project.secret("TOKEN", SECRET)
    (run := project.push()).output()
    first = results(run, limit=1000)
    second = results(run, limit=1000, cursor=first["next"])
    assert [item["name"] for item in first["items"] + second["items"]] == [*map(str, range(1500)), "***"]
    assert second["next"] is None and second["counts"]["passed"] == 1500
    assert second["items"][-1].items() >= {"message": "x" * 7990 + "***yyyyyy…", "duration": None}.items()


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (None, "junit='bad.xml': no report matches"),
        ("", "'bad.xml': it is empty"),
        ("<testsuite>" + "<testcase/>" * 20_000 + "\n<testca", "not well-formed XML: unclosed token, on line 2"),
        (bytes(range(256)), "not well-formed XML"),
        ("<coverage/>", "its root is <coverage>"),
        ('<!DOCTYPE a [<!ENTITY b "c">]><testsuite name="&b;"/>', "declares an XML entity"),
        ('<?xml version="1.0" encoding="zlib"?><testsuite/>', "its encoding, 'zlib', cannot be read"),
        ("<testsuite>" * 200, "nest more than 100 deep"),
        ('<testsuite name="' + "x" * 9_000_000, "a tag of over 8 MiB"),
    ],
    ids=["missing", "empty", "cut off", "binary", "other", "entity", "encoding", "deep", "long"],
)
def test_a_bad_report_fails_only_a_command_that_had_succeeded(service, content, cause):
    files = {"good.xml": suite('<testcase name="good"/>')} | ({} if content is None else {"bad.xml": content})
    body = 'await step.all(**{name: step.run(name, ws, name, junit=["bad.xml", "good.xml"]) for name in ("true", "false")})'
    (run := service.run(body, files)).error()
    assert cause in run.step("true")["error"]
    assert run.step("false")["error"] == "`false` exited with code 1" and cause in run.log("false")
    assert [item["name"] for item in results(run)["items"]] == ["good", "good"]


def test_a_test_that_fails_and_passes_across_attempts_is_flaky(service):
    twins = '<testcase name="twin"/><testcase name="twin"><failure/></testcase>'
    files = {
        "1.xml": suite(
            '<testcase name="shaky"><error/></testcase>', twins, '<testcase name="off"><skipped/></testcase>'
        ),
        "2.xml": suite(
            '<testcase name="shaky"/>', twins, '<testcase name="off"/><testcase name="rerun"><flakyFailure/></testcase>'
        ),
    }
    body = """
        def test(context):
            return run_in_sandbox(ws, f"test {context.attempt} = 2", junit=f"{context.attempt}.xml")
        await step.do("test", test, retries=Retry(1, delay=0))
    """
    (run := service.run(body, files)).output()
    assert flaky(run) == ["shaky", "rerun"]
    assert results(run)["counts"] == {"passed": 4, "failed": 1, "errored": 0, "skipped": 0, "flaky": 2}


def test_flakiness_spans_runs_and_restarts_but_not_commits_repos_or_step_names(service):
    files = {"pass": suite('<testcase name="t"/>'), "fail": suite('<testcase name="t"><failure/></testcase>')}
    body = """
        name, report = (await step.wait_for_event("plan", type="plan")).payload
        await step.run(name, ws, "true", junit=report)
    """

    def finish(run, name, report):
        run.send("plan", [name, report]).output()
        return run

    project = service.project(body, files)
    failed = finish(project.push(), "test", "fail")
    other_step = finish(project.push(), "other", "pass")
    twin = service.project()
    twin.git("fetch", str(project.path), "main")
    twin.git("reset", "--hard", "FETCH_HEAD")
    finish(twin.push(), "test", "pass")
    project.commit()
    later = finish(project.push(), "test", "pass")
    assert flaky(failed) == flaky(other_step) == flaky(later) == []

    finish(other_step.do("restart"), "test", "pass")
    assert flaky(failed) == flaky(other_step) == ["t"] and flaky(later) == []
    finish(later.do("restart"), "test", "fail")
    assert [(item["status"], item["flaky"]) for item in results(later)["items"]] == [("failed", True)]
