"""`ci_service.testing`, as the author of a pipeline uses it."""

import os
import subprocess
import sys
from datetime import timedelta

import pytest

from ci_service.errors import Conflict, Forbidden, Invalid
from ci_service.testing import CI, Result, Rig
from tests.support.manual import blocks
from tests.support.projects import pipeline


@pytest.fixture(scope="module")
def rig():
    with Rig(patience=20) as rig:
        yield rig


@pytest.fixture
def load(rig, tmp_path):
    opened = []

    def load(body, attributes=""):
        path = tmp_path / "my projéct" / ".dynwf" / "ci.py"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(pipeline(body, attributes), encoding="utf-8-sig", newline="\r\n")
        if not opened:
            opened.append(CI(rig, path.parents[1]).__enter__())
        return opened[0]

    yield load
    for ci in opened:
        ci.close()


def test_the_manuals_tests_pass_and_wrong_ones_say_why(tmp_path):
    source, tests = blocks("testing.md", "python")
    (tmp_path / ".dynwf").mkdir()
    (tmp_path / ".dynwf/ci.py").write_text(source)
    wrong = """
def test_typo(ci):
    ci.script("tset", Result(1))
    ci.push()
def test_red(ci):
    ci.script("test", Result(3, stderr="no such fixture"))
    assert ci.push().finish().status == "complete"
"""
    first = "import sys\ndef test_light():\n    assert 'sqlalchemy' not in sys.modules\n"
    (tmp_path / "test_ci.py").write_text(tests + wrong)
    env = os.environ | {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1", "DYNWF_MAX_STEPS": "1"}

    def run(name):
        argv = [sys.executable, "-m", "pytest", "-p", "ci_service.pytest_plugin", "-W", "error", "--durations=9", name]
        return subprocess.run(argv, cwd=tmp_path, env=env, capture_output=True, text=True).stdout

    printed = run("test_ci.py")
    assert "2 failed, 4 passed in" in printed, printed
    assert "nothing matched the script for step 'tset'" in printed
    assert "exited with code 3" in printed and "==> test\nno such fixture" in printed
    (tmp_path / "test_other.py").write_text(first)
    assert "1 passed" in run("test_other.py")


def test_durations_race_in_virtual_time(load):
    ci = load("""
        order = []
        async def one(name):
            await step.run(name, ws, ["make", name])
            await step.sleep("a moment", 0.1)
            order.append(name)
        await asyncio.gather(one("slow"), one("quick"))
        return order
    """)
    ci.script("slow", Result(duration="10 minutes"))
    ci.script(None, Result(duration="1 minute"), command="make q*")
    began, run = ci.now, ci.push()
    assert run.steps == {"checkout": "complete", "slow": "running", "quick": "running"}
    ci.advance("5 minutes")
    assert (run.steps["slow"], run.steps["quick"]) == ("running", "complete")
    assert run.finish().output == ["quick", "slow"]
    assert ci.now - began == timedelta(seconds=600.1)


def test_retries_wait_their_delays(load):
    ci = load('await step.run("test", ws, "t", retries=Retry(3, delay="1 minute"), env={"A": "b"})')
    ci.script("test", Result(1), Result(1), Result())
    run = ci.push()
    ci.advance(179)
    assert [(command.attempt, command.env) for command in run.commands] == [(1, {"A": "b"}), (2, {"A": "b"})]
    ci.advance(1)
    assert run.status == "complete"


def test_gates_and_secrets_follow_the_services_rules(load):
    ci = load(
        'return (await step.run("deploy", ws, "d", secrets=["KEY"], environment=Environment("live", "a plan"))).stdout'
    )
    ci.environment("live", approvers=["owner"])
    ci.secret("KEY", "a long value", environment="live")
    ci.script("deploy", Result(stdout="with a long value"))
    assert "not allowed for refs/heads/topic" in ci.push("topic").error
    assert "rejected by owner: no" in ci.push().reject(by="owner", comment="no").error
    assert "not approved within 604800 seconds" in ci.push().finish().error
    run = ci.push()
    assert [request.summary for request in run.approvals] == ["a plan"]
    with pytest.raises(Forbidden):
        run.approve()
    assert run.approve(by="owner").output == "with ***"
    assert (run.commands[0].secrets, run.commands[0].environment) == (["KEY"], "live")
    with pytest.raises(Conflict):
        run.approve()


def test_a_fork_is_held_and_gets_no_secret(load):
    ci = load('await step.run("test", ws, "t", secrets=["KEY"])')
    ci.secret("KEY", refs=["**"])
    run = ci.pull_request(from_fork=True)
    assert (run.status, run.steps) == ("waiting", {})
    assert "not allowed for a fork" in run.approve().error and not run.commands


def test_filters_changes_and_inputs(load):
    ci = load('return [change.changed("src"), change.inputs["n"]]', 'branches = ["main"]\ninputs = {"n": 1}')
    assert ci.push("topic").skipped and ci.tag("v1").output == [True, 1]
    for start in (ci.push, ci.pull_request, ci.merge_group):
        assert [start(changed=paths).output[0] for paths in (["a.md"], ["src/a"], None)] == [False, True, True]
    assert ci.manual({"n": 2}).output == [True, 2]
    with pytest.raises(Invalid, match="not of type int"):
        ci.manual({"n": "2"})


def test_a_newer_commit_ends_a_command_and_frees_its_key(load):
    ci = load('await step.run("test", ws, "t", concurrency="one")')
    ci.script("test", Result(duration=60), Result())
    old, other = ci.pull_request(), ci.push()
    assert (old.status, other.status) == ("running", "waiting")
    new = ci.pull_request()
    assert [run.status for run in (old, other, new)] == ["terminated", "complete", "complete"]


def test_files_follow_what_a_step_awaited(load):
    ci = load("""
        read = lambda path: step.do("read", lambda: read_file(ws, path))
        _, beside = await asyncio.gather(step.run("build", ws, "b"), read("VERSION"))
        return [beside, await read("VERSION"), (await read(".dynwf/ci.py"))[:6]]
    """)
    ci.file("VERSION", "1")
    ci.script("build", Result(files={"./VERSION": "2"}))
    assert ci.push().output == ["1", "2", "import"]


def test_images_and_tokens_need_their_rules(load):
    ci = load("""
        image = await step.do("image", lambda: build_image(ws, tag="images.test/app:1", push=True))
        await step.run("release", ws, "r", image=image, github_token={"contents": "write"})
    """)
    run = ci.push()
    assert "images.test" in run.error and not run.images
    ci.registry("images.test")
    assert "may not write contents" in run.retry().error
    ci.allow_token("contents")
    assert run.retry().status == "complete" and run.images[0].push
    assert (run.commands[0].image, run.commands[0].secrets) == ("images.test/app:1", ["GITHUB_TOKEN"])
    ci.script("image", Result(1))
    assert "could not be built" in ci.push().error


def test_children_events_and_schedules(load):
    body = """
        if change == "child":
            return (await step.wait_for_event("go", type="go")).payload
        if change.schedule:
            await step.do("spawn", lambda: self.env.workflows.create("child"))
    """
    ci = load(body, 'schedules = {"nightly": "0 3 * * *"}')
    ci.push()
    ci.advance("4 hours")
    _, nightly, _ = ci.runs
    assert nightly.children[0].send_event("go", 5).output == 5


@pytest.mark.parametrize("turn", range(2))
def test_tests_share_nothing(load, turn):
    ci = load("""
        count = await step.do("count", lambda: self.env.storage.increment("runs"))
        await step.run("hang", ws, "h", env={"COUNT": str(count)}, concurrency="one")
    """)
    ci.script("hang", Result(duration=100))
    assert ci.push().commands[0].env == {"COUNT": "1"} and len(ci.runs) == 1 and ci.now.second == 0
    ci.advance(5)


def test_mistakes_are_named(load):
    ci = load('await step.run("a", ws, "a", cwd="../out")')
    with pytest.raises(AssertionError, match="inside the workspace"):
        _ = ci.push().output
    assert "ci.py:6" in load("await step.sleep(").push().error
    with pytest.raises(AssertionError, match="would not end within 1 day"):
        load('await step.sleep("long", "2 days")').push().finish("1 day")
    inputs = 'await step.run("a", ws, "a", inputs=[".dynwf/*.py", "pakage.json"])'
    assert "the input 'pakage.json' matches no tracked file" in load(inputs).push().error
    with pytest.raises(TypeError, match="list of paths"):
        ci.push(changed="src")
