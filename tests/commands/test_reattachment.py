"""A command outlives the service."""

import time

import psutil
import pytest

from tests.support.processes import children, named
from tests.support.services import Forked
from tests.support.waiting import wait_for

# It counts until the test makes the file that it waits for, in the command's own /tmp.
COUNT = (
    "echo began; n=0; until [ -e /tmp/go ]; do echo é $((n += 1)) $KEY; sleep 0.01; done; echo ended; echo $n > count"
)


def release(service):
    for folder in service.data.glob("work/commands/*/tmp"):
        (folder / "go").touch()


def supervisors(service):
    busy = children(service.process.pid, lambda child: len(child.children(recursive=True)) > 3, recursive=False)
    return [process for process in busy if "supervisor" in " ".join(process.cmdline())]


@pytest.mark.parametrize("ends_meanwhile", [False, True], ids=["still running", "ended meanwhile"])
@pytest.mark.parametrize("how", ["crash", "stop"])
def test_a_command_is_neither_killed_nor_repeated_and_loses_no_log(start, how, ends_meanwhile):
    service = start(Forked)
    project = service.project(f"""
        async def deploy():
            first = await run_in_sandbox(ws, "echo $RANDOM$RANDOM | tee first")
            await run_in_sandbox(ws, {COUNT!r}, secrets=["KEY"])
            return first.stdout
        first = await step.do("deploy", deploy)
        return [first, *(await step.run("after", ws, "cat first count")).stdout.splitlines(keepends=True)]
    """)
    project.secret("KEY", "a-secret")
    run = project.push().until_logged("é 3 ")
    [supervisor] = supervisors(service)
    getattr(service, how)()
    if ends_meanwhile:
        release(service)
        assert not psutil.wait_procs([supervisor], timeout=30)[1]
    service.start()
    run.until_logged("taken up again")
    release(service)
    first, kept, count = run.output()
    assert first == kept
    assert run.log("deploy") == f"{first}began\n" + "".join(f"é {n + 1} ***\n" for n in range(int(count))) + "ended\n"
    wait_for(lambda: not list(service.data.glob("work/commands/*")))


def test_a_base_stays_pinned_across_a_restart(start):
    service = start(Forked)
    project = service.project(
        """return (await step.run("a", ws, "echo up; until [ -e /tmp/go ]; do sleep 0.01; done; cat v")).stdout""",
        {"v": "1"},
    )
    run = project.push().until_logged("up").do("pause")
    service.crash()
    project.commit('return (await step.run("a", ws, "cat v")).stdout', {"v": "2"})
    service.start()
    run.until("paused")
    assert project.push().output() == "2"
    release(service)
    assert run.do("resume").output() == "up\n1"


def test_a_lost_command_runs_again_unless_it_may_have_been_a_deploy(start):
    service = start(Forked)
    project = service.project(f"""
        results = await asyncio.gather(
            step.run("test", ws, "test ! -e partial; touch partial; " + {COUNT!r}),
            step.run("deploy", ws, {COUNT!r}, secrets=["KEY"], retries=Retry(3, delay=0)),
            step.run("gated", ws, {COUNT!r}, environment="production"),
            return_exceptions=True,
        )
        return [type(result).__name__ for result in results]
    """)
    project.secret("KEY", "a-secret")
    project.environment(required_approvals=0)
    run = project.push()
    wait_for(lambda: run.log().count("began") == 3)
    lost = supervisors(service)
    service.crash()
    for supervisor in lost:
        supervisor.kill()
    service.start()
    wait_for(lambda: run.log("test").count("began") == 2)
    release(service)
    assert run.output() == ["CommandResult", "Interrupted", "Interrupted"] and run.log().count("began") == 4


def test_a_command_whose_run_is_terminated_before_it_is_attached_to_is_stopped(start):
    service = start(Forked)
    run = service.run('await step.run("a", ws, "echo up; sleep 600")').until_logged("up").do("pause")
    [supervisor] = supervisors(service)
    service.crash()
    service.start()
    run.until("paused")
    run.do("terminate")
    assert not psutil.wait_procs([supervisor], timeout=30)[1]


@pytest.mark.parametrize("option", ['concurrency="key"', 'environment="production"'])
def test_the_next_holder_waits_for_a_terminated_command_that_has_outlived_the_service(start, option):
    service = start(Forked)
    project = service.project(f"""await step.run("a", ws, "trap '' TERM; echo began; sleep 600", {option})""")
    project.environment(required_approvals=0)
    holder = project.push().until_logged("began\n")
    [command], waiter = wait_for(lambda: named(service, "sleep")), project.push().parked()
    holder.do("terminate")
    service.crash()
    service.start()
    wait_for(lambda: "began" in waiter.log() or "to stop" in waiter.log())
    assert "began" not in waiter.log()
    command.kill()
    waiter.until_logged("began\n")


def test_a_timeout_counts_the_time_that_the_service_was_down(start):
    service = start(Forked)
    run = service.run('await step.run("a", ws, "echo up; sleep 600", timeout=7)').until_logged("up")
    began = time.monotonic()
    service.crash()
    wait_for(lambda: time.monotonic() > began + 5)
    service.start()
    assert "StepTimeout" in run.until("errored", seconds=6)["error"]


def test_a_command_that_ended_in_time_while_the_service_was_down_has_not_timed_out(start):
    service = start(Forked)
    run = service.run(f'await step.run("a", ws, {COUNT!r}, timeout=3, retries=Retry(1, delay=0))').until_logged("began")
    [supervisor], began = supervisors(service), time.monotonic()
    service.crash()
    release(service)
    wait_for(lambda: not supervisor.is_running() and time.monotonic() > began + 3)
    service.start()
    run.output()
    assert run.step("a")["attempts"] == 1 and run.log("a").endswith("ended\n")


def test_a_commits_layer_above_a_busy_base_is_left_alone_after_a_restart(start):
    service = start(Forked)
    body = """return (await step.run("a", ws, "echo up; until [ -e /tmp/go ]; do sleep 0.01; done; cat d/v")).stdout"""
    project = service.project(body, {"d/v": "1"})
    runs = [project.push().until_logged("up")]
    project.commit(files={"d/v": "2"})
    runs.append(project.push().until_logged("up"))
    service.crash()
    service.start()
    runs.append(project.push().until_logged("up"))
    release(service)
    assert [run.output() for run in runs] == ["up\n1", "up\n2", "up\n2"]
