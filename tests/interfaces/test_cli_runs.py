"""Following and steering runs from the command line."""

import io
import json
import re
import socket
import socketserver
import tarfile
import threading

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ci_service.cli.events import read_events
from ci_service.cli.remote.client import Client
from ci_service.cli.remote.unpacking import unpack
from ci_service.cli.text import Lines
from ci_service.errors import Refusal
from tests.support.command_line import CommandLine
from tests.support.projects import Run

NOISY = r"""await step.run("[red]a", ws, r"printf '\033]0;title\007\033[31mred\033[2J [b]x\n10%%\r99%%\r\nend'")"""
GATED = 'await step.run("deploy", ws, "true", environment=Environment("production", summary="[b]3 new\\x1b[2J tables"))'


@pytest.fixture
def dynwf(service, folder):
    return CommandLine(service, folder)


def test_watch_shows_only_a_failed_log_and_exits_with_the_run(service, dynwf):
    run = service.run('await step.run("a", ws, "echo quiet")\nawait step.run("b", ws, "seq 1000; exit 3")')
    shown = dynwf("watch", run.id, code=1).stdout
    assert re.search(r"a +complete +\d\.\d\d s\n +b +errored", shown) and "The run is errored." in shown
    assert "| 1000\n" in shown and "| 500\n" not in shown and "quiet" not in shown
    assert shown.count("exited with code 3") == 2, "once for the step, and once for the run"
    assert "| quiet\n" in dynwf("logs", "-f", run.id).stdout
    assert "no step 'c'" in dynwf.refusal("logs", "-f", run.id, "--step", "c")
    events = map(json.loads, dynwf("watch", run.id, "--json", code=1).stdout.splitlines())
    assert [each["status"] for each in events if each["event"] == "run"][-1] == "errored"
    assert re.search(r"b +errored +1 ", dynwf("show", run.id[-6:]).stdout)
    assert "whole id" in dynwf.refusal("show", "zzzzzz")


def test_users_text_stays_text(service, dynwf):
    run = service.run(NOISY)
    assert "[red]a     | red [b]x\n" in dynwf("watch", "--logs", run.id).stdout
    for follow in ([], ["-f"]):
        assert dynwf("logs", run.id, *follow, "--step", "[red]a").stdout.endswith("red [b]x\n99%\nend\n")
    code, shown = dynwf.on_terminal("watch", "--logs", run.id)
    assert code == 0 and "\x1b[31mred [b]x\x1b[0m" in shown and "[red]a" in shown
    assert "\x1b[2J" not in shown and "\x1b]" not in shown


@given(st.lists(st.text(alphabet="\x1b\x07\x9b\r\n[]\\;0m2Ja\u202e"), max_size=4), st.booleans())
def test_no_control_but_colour_gets_through_however_a_log_is_cut(pieces, colour):
    def lines_of(pieces):
        lines = Lines(colour)
        return [line for piece in pieces for line in lines.add(piece)] + lines.finish()

    assert lines_of(pieces) == lines_of(["".join(pieces)])
    assert all((re.sub(r"\x1b\[[0-9;]*m", "", line) if colour else line).isprintable() for line in lines_of(pieces))


@given(st.lists(st.text(alphabet="a é\n\r:\u2028\x85"), max_size=3), st.integers(1, 40))
def test_events_are_read_however_the_stream_is_cut(texts, size):
    events = [(id, "log", {"text": text}) for id, text in enumerate(texts)]
    told = "".join(
        f"id: {id}\nevent: log\ndata: {json.dumps(data, ensure_ascii=False)}\n\n:\n\n" for id, _, data in events
    )
    stream = f"{told}id: 9\nevent: log\ndata: {{".encode()
    assert list(read_events(stream[at : at + size] for at in range(0, len(stream), size))) == events


def test_a_followed_log_resumes_after_a_dropped_connection(service, dynwf):
    run = service.run('await step.run("a", ws, "echo one")\nawait step.run("b", ws, "echo two")')
    run.output()
    whole, answers = dynwf("logs", "-f", run.id).stdout, []

    class Dropping(socketserver.StreamRequestHandler):
        def handle(self):
            with socket.create_connection(("127.0.0.1", service.port)) as upstream, upstream.makefile("rb") as answer:
                upstream.sendall(b"".join(iter(self.rfile.readline, b"\r\n")) + b"\r\n")
                answers.append(answer.read())
            self.wfile.write(answers[0][: answers[0].index(b"two")] if len(answers) == 1 else answers[-1])

    with socketserver.TCPServer(("127.0.0.1", 0), Dropping) as proxy:
        threading.Thread(target=proxy.serve_forever, args=[0.01]).start()
        try:
            result = dynwf("logs", "-f", run.id, DYNWF_URL=f"http://127.0.0.1:{proxy.server_address[1]}")
        finally:
            proxy.shutdown()
    assert "trying again" in result.stderr
    assert result.stdout.splitlines()[:7] == whole.splitlines()[:7] and result.stdout.count("| one\n") == 1
    assert result.stdout.count("| two\n") == 1


def test_watching_reads_the_whole_run_only_where_it_may_await_approval(service, dynwf, monkeypatch):
    run = service.tenant("""
        await asyncio.gather(*(step.sleep("nap", 0.3) for _ in range(5)))
        await step.wait_for_event("release", type="approval")
    """).start()
    get, asked = Client.get, []

    def get_then_approve(client, path):
        asked.append(found := get(client, path))
        if found["awaiting"]:
            run.approve()
        return found

    monkeypatch.setattr(Client, "get", get_then_approve)
    assert f"'release' awaits approval: dynwf approve {run.id}" in dynwf("watch", run.id).stdout
    assert len(asked) == 1


def test_an_approval_is_for_the_plan_that_was_shown(service, dynwf):
    project = service.project(GATED)
    project.environment()
    run = project.push().parked()
    assert f"dynwf approve {run.id}" in dynwf("show", run.id).stdout

    code, shown = dynwf.on_terminal("approve", run.id, prompt="Approve?", answer=lambda: "n")
    assert code == 1 and "[b]3 new tables" in shown and project.sha[:12] in shown and run.get()["awaiting"]

    def after_a_restart():
        run.do("restart").parked()
        return "y"

    code, shown = dynwf.on_terminal("approve", run.id, prompt="Approve?", answer=after_a_restart)
    assert code == 1 and "another has taken its place" in shown

    dynwf("reject", run.id, "-m", "not today")
    assert "not today" in run.error()
    dynwf("retry", run.id)
    run.parked()
    assert "The run is complete." in dynwf("approve", run.id, "--rollback", "--watch").stdout
    assert dynwf.json("env", "history", "-R", project.name)[0]["verdicts"][0]["rollback"]
    assert "approved by admin" in dynwf("env", "history", "production", "-R", project.name).stdout
    assert project.sha[:7] in dynwf("env", "list", "-R", project.name).stdout
    assert "nothing in this run waits" in dynwf.refusal("approve", run.id)


def test_inputs_take_their_declared_types(service, dynwf):
    project = service.project()
    project.commit("return change.inputs", attributes='inputs = {"n": 1, "tag": "a", "dry": True, "part": 0.5}')
    project.git("branch", "other")
    trigger = ["trigger", "-R", project.name]
    id = dynwf(*trigger, "--ref", "other", "-in=3", "-itag=10=1", "-idry=false", "-ipart=2").stdout.strip()
    assert Run(service, id).output() == {"n": 3, "tag": "10=1", "dry": False, "part": 2.0}
    assert "'x' is not of type int" in dynwf.refusal(*trigger, "-in=x")
    assert "not of type float" in dynwf.refusal(*trigger, "-ipart=nan")
    assert "no input 'm'" in dynwf.refusal(*trigger, "-im=1")
    assert "NAME=VALUE" in dynwf.refusal(*trigger, "-in", code=2)
    assert "The run is complete." in dynwf(*trigger, "--watch").stdout
    assert re.search(f"{id} +complete .* manual +other", dynwf("runs", "-R", project.name).stdout)
    assert len(dynwf.json("runs", "-R", project.name, "-n", 1)) == 1
    assert dynwf.json("runs", "-R", project.name, "--status", "errored") == []


def test_a_tenant_is_uploaded_run_and_steered(service, dynwf):
    source = "\ufefffrom dynwf import *\r\nclass TenantWorkflow(WorkflowEntrypoint):\r\n async def run(self, event, step):\r\n"
    assert "3" in dynwf.refusal("tenant", "put", "typed", "-", input=source)
    dynwf(
        "tenant",
        "put",
        "typed",
        "-",
        input=source + '  return [event.payload, (await step.wait_for_event("w", type="go")).payload]',
    )
    assert "typed" in dynwf("tenant", "list").stdout and "class Tenant" in dynwf("tenant", "show", "typed").stdout
    assert "must be JSON" in dynwf.refusal("tenant", "run", "typed", "{", code=2)
    run = Run(service, dynwf.json("tenant", "run", "typed", '{"a": 1}')["id"]).parked()
    assert dynwf.json("pause", run.id)["status"] == "paused"
    dynwf("resume", run.id)
    assert dynwf.json("cancel", run.id)["status"] == "terminated"
    dynwf("watch", run.id, code=1)
    assert "nope" in dynwf.refusal("restart", run.id, "--from", "nope")
    dynwf("restart", run.id, "--from", "w")
    dynwf("event", run.id, "go", "@-", input="2")
    assert run.output() == [{"a": 1}, 2]
    assert [each["id"] for each in dynwf.json("runs", "--tenant", "typed")] == [run.id]
    dynwf("tenant", "remove", "typed")
    assert "typed" in dynwf.refusal("tenant", "show", "typed")


def test_a_watched_retry_does_not_replay_the_earlier_failure(service, dynwf):
    run = service.run('await step.run("flop", ws, "exit 1")')
    run.error()
    events = list(map(json.loads, dynwf("retry", run.id, "--watch", "--json", code=1).stdout.splitlines()))
    failures = [event["event"] for event in events[1:] if event.get("status") == "errored"]
    assert failures == ["step", "run"]


def test_artifacts_and_test_results(service, dynwf, folder):
    report = '<testsuite><testcase name="good"/><testcase name="bad"><failure message="1 != 2"/></testcase></testsuite>'
    body = """await step.run("b", ws, "mkdir d; echo hi > 'd/é #1'; chmod +x d/*; ln -s 'é #1' d/l", artifacts=["d/*"], junit="r.xml")"""
    run = service.run(body, {"r.xml": report})
    run.output()
    assert re.search(r"failed +b +bad +1 != 2\n1 passed, 1 failed\n", dynwf("tests", run.id).stdout)
    assert [test["name"] for test in dynwf.json("tests", run.id, "-s", "passed")["items"]] == ["good"]
    assert "d/é #1" in dynwf("artifacts", "list", run.id).stdout
    for _ in range(2):
        dynwf("artifacts", "get", run.id, "--to", folder / "all")
    assert (folder / "all/b/d/l").read_text() == "hi\n" and (folder / "all/b/d/é #1").stat().st_mode & 0o100

    (folder / "mine").write_text("mine")
    (folder / "all/é #1").symlink_to(folder / "mine")
    dynwf("artifacts", "get", run.id, "d/é #1", "--to", folder / "all")
    assert (folder / "all/é #1").read_text() == "hi\n" and (folder / "mine").read_text() == "mine"
    assert (folder / "all/é #1").stat().st_mode & 0o100
    (folder / "all/d").symlink_to(folder)
    assert "leads outside" in dynwf.refusal("artifacts", "get", run.id, "--step", "b", "--to", folder / "all")
    assert "cannot write" in dynwf.refusal("artifacts", "get", run.id, "--to", folder / "mine")


@pytest.mark.parametrize(("name", "link"), [("../out", ""), ("{folder}/out", ""), ("up", ".."), ("up", "{folder}")])
def test_nothing_is_unpacked_outside_the_folder(folder, name, link):
    stream, member = io.BytesIO(), tarfile.TarInfo(name.format(folder=folder))
    member.type, member.linkname = tarfile.SYMTYPE if link else tarfile.REGTYPE, link.format(folder=folder)
    with tarfile.open(fileobj=stream, mode="w") as archive:
        archive.addfile(member)
    with pytest.raises(Refusal, match="leads outside"):
        unpack(io.BytesIO(stream.getvalue()), folder / "in")
    assert list(folder.iterdir()) == []
