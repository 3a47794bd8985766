"""What survives the service's death."""

import sqlite3
from contextlib import closing

import psutil

from tests.support.processes import named
from tests.support.services import Forked, InProcess
from tests.support.waiting import wait_for

DEPLOY = """
    await step.run("build", ws, "echo $RANDOM$RANDOM | tee built")
    await step.wait_for_event("approval", type="deploy-approval")
    await step.run("deploy", ws, "echo VERSION $(cat source built) ${#KEY}", secrets=["KEY"])
"""


def _commands(service):
    return named(service, "sleep")


def test_a_parked_run_deploys_its_own_code_and_files_after_a_kill(start):
    service = start(Forked)
    project = service.project(DEPLOY.replace("VERSION", "old"), {"source": "one"})
    project.secret("KEY", "a-secret")
    run = project.push().parked()
    service.crash()
    project.commit(DEPLOY.replace("VERSION", "new"), {"source": "two"})
    service.start()
    newer = project.push().parked()

    run.approve().output()
    assert run.log("deploy") == f"old one{run.log('build').strip()} 8\n"
    assert [step["attempts"] for step in run.get()["steps"]] == [1, 1, 0, 1]

    newer.post("reject").raise_for_status()
    assert "Rejected" in newer.error() and "deploy" not in newer.statuses()


def test_a_parked_run_needs_neither_its_origin_nor_its_base(start):
    service = start(Forked)
    project = service.project(DEPLOY, {"source": "one"})
    project.secret("KEY", "a-secret")
    run = project.push().parked()
    service.stop()
    project.path.rename(project.path.with_name("gone"))
    for marker in service.data.glob("work/repos/*/*.commit"):
        marker.write_text("another-boot " + marker.read_text().split()[1])
        (marker.with_suffix("") / "workspace/source").write_text("torn")
    service.start()
    run.approve().output()
    assert run.log("deploy").startswith("VERSION one")


def test_an_acknowledged_webhook_is_run_after_a_kill(start):
    service = start(Forked)
    project = service.project('return (await step.run("a", ws, "sleep 0.2; echo done")).stdout')
    runs = [project.push() for _ in range(6)]
    service.crash()
    service.start()
    assert [run.output() for run in runs] == ["done\n"] * 6


def test_a_stop_leaves_no_idle_process(start):
    service = start(InProcess)
    service.run('await step.run("a", ws, "true")').output()
    children = psutil.Process(service.process.pid).children(recursive=True)
    service.stop()
    assert service.process.returncode == 0
    assert not psutil.wait_procs(children, timeout=30)[1]


def test_timers_and_events_keep_their_order_across_a_stop(start):
    service = start()
    run = service.run("""
        tasks = [asyncio.create_task(step.sleep(name, f"{hours} hours")) for name, hours in (("late", 2), ("early", 1))]
        done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        return [task in done for task in tasks]
    """).parked()
    service.stop()
    service.clock.skip(86400)
    service.start()
    assert run.output() == [False, True]


def test_a_stretch_whose_token_is_stale_writes_nothing_and_stops_its_command(start):
    service = start(Forked)
    run = service.run('await step.run("a", ws, "while true; do echo tick; sleep 0.1; done")').until_logged("tick")
    with closing(sqlite3.connect(service.data / "dynwf.db")) as database, database:
        database.execute("UPDATE runs SET token = token + 1, worker = 'another'")
    log = run.log()
    wait_for(lambda: not named(service, "bash"))
    assert run.log() == log and run.get()["status"] == "running"


def test_a_missing_layer_fails_the_run(service):
    run = service.run("""
        await step.run("build", ws, "touch built")
        await step.wait_for_event("go", type="go")
        await step.run("deploy", ws, "echo deployed", check=False)
    """).parked()
    [built] = (service.data / "work/runs" / run.id).glob("*/*/workspace/built")
    built.parents[1].rename(service.folder / run.id)
    assert run.send("go").error().startswith("WorkspaceLost")
    assert "deployed" not in run.log()


def test_a_lost_command_with_secrets_is_not_retried(start):
    service = start(Forked)
    project = service.project('await step.run("deploy", ws, "sleep 600", secrets=["KEY"], retries=Retry(1, delay=0))')
    project.secret("KEY", "a-secret")
    run = project.push()
    [command] = wait_for(lambda: _commands(service))
    next(parent for parent in command.parents() if parent.ppid() == service.process.pid).kill()
    assert "Interrupted" in run.error() and run.step("deploy")["attempts"] == 1


def test_a_set_keeps_its_order_across_a_restart(start):
    service = start(InProcess)  # Forked ones would share a hash seed.
    run = service.run("""
        for cell in {(str(version), None) for version in range(12)}:
            await step.do(cell[0], lambda: None)
        await step.wait_for_event("go", type="go")
    """).parked()
    service.stop()
    service.start()
    run.send("go").output()
