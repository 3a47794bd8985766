"""Workers that share no disk, on a real PostgreSQL and a real S3 server, while things break."""

import os
import signal
import time
from contextlib import closing

import psycopg
import pytest

from ci_service.database import Transaction
from ci_service.database.stores import Postgres as Store
from tests.support.cluster import TAKEOVER_SECONDS, Cable, Cluster
from tests.support.postgres import Postgres
from tests.support.s3 import running_s3
from tests.support.waiting import wait_for

HELD = "echo began; until [ -e /tmp/go ]; do sleep 0.05; done; echo ended"
BOTH = f"""
    results = await asyncio.gather(
        step.run("test", ws, {HELD!r}), step.run("deploy", ws, {HELD!r}, secrets=["KEY"]), return_exceptions=True
    )
    return [type(result).__name__ for result in results]
"""


@pytest.fixture
def cluster(folder, postgres, s3):
    with Cluster(folder, postgres, s3) as cluster:
        yield cluster


def _project(cluster, body):
    project = cluster.api.project(body, {"old": "tracked"})
    project.secret("KEY", "a-secret")
    project.environment()
    return project


def _began(run, times):
    wait_for(lambda: run.log().count("began\n") == times, run.log)
    return run


def _jobs(postgres, cluster):
    return postgres.execute(cluster.url, "SELECT entrypoint FROM pgqueuer WHERE entrypoint <> 'chores'")


def test_another_worker_deploys_the_files_that_a_lost_one_built(cluster, postgres):
    first = cluster.worker()
    body = """
        built = await step.run("build", ws, "rm old; head -c 9 /dev/urandom | base64 | tee app; chmod 751 app")
        deployed = await step.run("deploy", ws, "cat app; ls; stat -c %a app", environment="production")
        return [built.stdout, deployed.stdout]
    """
    run = _project(cluster, body).push().parked()
    wait_for(lambda: _jobs(postgres, cluster) == [])
    second = cluster.worker()
    first.destroy()
    built, deployed = run.approve().output()
    assert deployed == f"{built}app\n751\n"
    wait_for(
        lambda: (
            {name: item["alive"] for name, item in cluster.workers().items()} == {first.name: False, second.name: True}
        )
    )


def test_a_run_goes_back_to_the_worker_that_has_its_files(cluster):
    workers = [cluster.worker(), cluster.worker(DYNWF_ADMIN_TOKEN="")]
    assert not (workers[1].data / "admin-token.sha256").exists(), "a token that nobody was shown is kept"
    body = 'for _ in range(6):\n    await step.run("write", ws, "date +%N >> file")\n    await step.wait_for_event("go", type="go")'
    run = _project(cluster, body).push()
    for count in range(6):
        wait_for(lambda count=count: len(run.get()["steps"]) == 3 + 2 * count)
        run.parked().send("go")
    run.output()
    assert sorted((worker.data / "work/runs" / run.id).exists() for worker in workers) == [False, True]


def test_a_worker_killed_in_a_step_is_taken_over_within_15_seconds_by_default(folder, postgres, s3):
    with Cluster(folder, postgres, s3, takeover_seconds=None) as cluster:
        first = cluster.worker()
        run, second = _began(_project(cluster, BOTH).push(), 2), cluster.worker()
        [(killed_at,)] = postgres.execute(cluster.url, "SELECT now()")
        first.destroy()
        _began(run, 3)
        second.release()
        assert run.output() == ["CommandResult", "Interrupted"] and run.log("deploy").count("began") == 1
        [(taken_at,)] = postgres.execute(cluster.url, "SELECT max(created) FROM pgqueuer_log WHERE status = 'picked'")
        assert (taken_at - killed_at).total_seconds() < 15


def test_a_frozen_worker_that_thaws_writes_nothing_and_stops_its_commands(cluster, postgres):
    frozen = cluster.worker()
    run, successor = _began(_project(cluster, BOTH).push(), 2), cluster.worker()
    os.kill(frozen.process.pid, signal.SIGSTOP)
    _began(run, 3).until_step("deploy", "errored")
    [finished] = [orders for orders in frozen.commands() if "-1-1-" in orders.parent.name]
    (finished.parent / "tmp/go").touch()
    before = run.log(), postgres.execute(cluster.url, "SELECT token FROM runs")
    os.kill(frozen.process.pid, signal.SIGCONT)
    wait_for(lambda: not frozen.commands() and not frozen.sleepers())
    # Its acknowledgement of the old job has not cost the successor the run.
    wait_for(lambda: len(_jobs(postgres, cluster)) == 1)
    assert (run.log(), postgres.execute(cluster.url, "SELECT token FROM runs")) == before
    successor.release()
    assert run.output() == ["CommandResult", "Interrupted"] and run.log().count("ended") == 1


def test_a_process_that_freezes_inside_a_transaction_holds_up_nobody_for_long(cluster):
    cluster.worker()
    store = Store(cluster.url)
    with store.engine.connect() as connection:
        store.begin_write(tx := Transaction(connection))
        tx.flush()
        assert cluster.api.tenant("return 1").start().output() == 1
        with pytest.raises(psycopg.errors.IdleInTransactionSessionTimeout):
            tx.driver.execute("SELECT 1")
        connection.invalidate()
    store.engine.dispose()


def test_runs_outlast_the_database_the_store_and_a_cut_cable(folder, monkeypatch):
    body = f"""
        await step.run("build", ws, "echo built > app")
        await step.run("deploy", ws, {HELD + "; touch deployed"!r}, secrets=["KEY"])
        return (await step.run("verify", ws, "ls; cat app")).stdout
    """
    with Postgres() as postgres, running_s3() as s3, closing(Cable(postgres.port)) as cable:
        for name, value in s3.variables.items():
            monkeypatch.setenv(name, value)
        with Cluster(folder, postgres, s3) as cluster:
            far = cluster.worker(DYNWF_DATABASE_URL=cluster.url.replace(str(postgres.port), str(cable.port)))
            project = _project(cluster, body)
            cut_off, near = _began(project.push(), 1), cluster.worker()
            cable.pull()
            assert "Interrupted" in cut_off.error()
            others = [_began(project.push(), 1) for _ in range(3)]
            cable.is_pulled = False
            wait_for(lambda: not far.commands())

            postgres.crash()
            assert cluster.api.http.get(cut_off.api).status_code == 503
            s3.stop()
            time.sleep(TAKEOVER_SECONDS + 0.5)  # Until every heartbeat is stale.
            postgres.start()
            near.release()
            for run in others:
                run.until_logged("store")
            s3.start()
            assert [run.output() for run in others] == ["app\ndeployed\nold\nbuilt\n"] * 3
            assert [run.log().count("began") for run in (cut_off, *others)] == [1] * 4
            near.destroy()
            assert cluster.api.tenant("return 1").start().output() == 1


def test_a_rolling_restart_fails_no_run(cluster):
    body = f"""
        await step.run("first", ws, {HELD + "; echo made > app"!r}, secrets=["KEY"])
        return (await step.run("second", ws, "cat app", secrets=["KEY"])).stdout
    """
    old, project = cluster.worker(), _project(cluster, body)
    busy = [_began(project.push(), 1) for _ in range(2)]
    old.process.terminate()
    wait_for(lambda: (item := cluster.workers()[old.name])["draining"] and item["runs"] == 2)
    late = project.push()
    old.release()
    old.process.communicate()
    assert old.process.returncode == 0 and cluster.workers() == {}
    assert [(run.get()["status"], run.step("second")["status"]) for run in (*busy, late)] == [("queued", None)] * 3
    new = cluster.worker()
    _began(late, 1)
    new.release()
    assert [(run.output(), run.log().count("began")) for run in (*busy, late)] == [("made\n", 1)] * 3


def test_a_worker_that_is_restarted_at_once_keeps_its_commands(cluster):
    worker = cluster.worker()
    run = _began(_project(cluster, BOTH).push(), 2)
    worker.crash()
    worker.start()
    worker.release()
    assert run.output() == ["CommandResult"] * 2 and run.log().count("began") == 2


def test_a_run_that_keeps_losing_its_worker_is_stopped(cluster, postgres):
    worker = cluster.worker()
    run = _began(_project(cluster, f'await step.run("a", ws, {HELD!r}, concurrency="key")').push(), 1)
    postgres.execute(cluster.url, "UPDATE runs SET takeovers = 5")
    worker.destroy()
    assert "lost its worker 6 times" in run.error()
    wait_for(lambda: postgres.execute(cluster.url, "SELECT FROM locks") in ([], None))


def test_a_timer_and_a_lock_outlive_the_worker_that_set_them(cluster):
    first = cluster.worker()
    project = _project(cluster, f'await step.run("a", ws, {HELD!r}, concurrency="key")')
    holder = _began(project.push(), 1)
    waiter, sleeper = project.push().parked(), cluster.api.tenant('await step.sleep("nap", 2)').start().parked()
    first.destroy()
    second = cluster.worker()
    holder.do("terminate")
    _began(waiter, 1)
    second.release()
    assert waiter.output() is sleeper.output() is None


def test_labels_move_a_run_and_a_reserved_one_serves_only_its_environment(cluster):
    body = """
        async def where(name, **options):
            return (await step.run(name, ws, f"echo {name} $WHERE >> trail; cat trail", **options)).stdout
        await where("build")
        await asyncio.gather(where("train", runs_on="gpu"), step.run("beside", ws, "true"))
        try:
            await where("sneak", runs_on="prod")
        except NonRetryableError as error:
            print(error)
        await where("deploy", runs_on="prod", environment="production")
        return await where("after", runs_on=None)
    """
    project = _project(cluster, body)
    cluster.api.http.put(
        "/api/v1/labels/prod", json={"repo": project.name, "environment": "production"}
    ).raise_for_status()
    cluster.worker("prod", DYNWF_COMMAND_ENV='{"WHERE": "prod"}')
    plain = cluster.worker(DYNWF_COMMAND_ENV='{"WHERE": "plain"}')
    run = project.push().until_logged("no worker has the label 'gpu'")
    assert run.step("train")["status"] == "waiting"
    cluster.worker("gpu", DYNWF_COMMAND_ENV='{"WHERE": "gpu"}')
    run.until_step("deploy", "waiting").parked()
    plain.process.terminate()
    plain.process.communicate()
    assert run.approve().output() == "build plain\ntrain gpu\ndeploy prod\nafter gpu\n"
    assert "reserved for steps with environment='production'" in run.log() and run.step("train")["attempts"] == 1
    other = _project(cluster, 'await step.run("a", ws, "true", runs_on="prod", environment="production")')
    assert "reserved for steps with another repo" in other.push().parked().approve().error()


def test_one_machine_says_which_label_it_lacks(start):
    service = start(labels=["gpu"])
    assert service.run('return (await step.run("a", ws, "true", runs_on="gpu")).ok').output()
    assert "no worker has the label 'arm'" in service.run('await step.run("a", ws, "true", runs_on="arm")').error()
    assert service.http.get("/api/v1/workers").json()["items"][0]["labels"] == ["gpu"]
