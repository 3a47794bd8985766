"""Faults that meet: a drain and an outage, a label and a return, a lock and a run that is given up."""

import os
import signal

import psycopg
import pytest

from ci_service.cluster.sweep import tidy
from tests.support.cluster import Cluster
from tests.support.forking import ForkedCommand
from tests.support.processes import children
from tests.support.services import clean_env
from tests.support.waiting import wait_for

HELD = "echo began; until [ -e /tmp/go ]; do sleep 0.05; done"
OTHERS = "FROM pg_stat_activity WHERE datname = current_database() AND pid <> pg_backend_pid()"


@pytest.fixture
def cluster(folder, postgres, s3):
    with Cluster(folder, postgres, s3) as cluster:
        yield cluster


def _begin(cluster, options):
    project = cluster.api.project(f'await step.run("deploy", ws, {HELD!r}, secrets=["KEY"], {options})')
    project.secret("KEY", "a-secret")
    return project.push().until_logged("began\n")


def _shells(worker):
    return children(worker.process.pid, lambda child: HELD in " ".join(child.cmdline()))


def test_a_draining_worker_keeps_its_command_through_a_takeover(cluster, postgres):
    worker = cluster.worker()
    run = _begin(cluster, 'concurrency="key"')
    worker.process.terminate()
    wait_for(lambda: cluster.workers()[worker.name]["draining"])
    postgres.execute(cluster.url, "DELETE FROM pgqueuer WHERE entrypoint <> 'chores'")  # As after an outage.
    wait_for(lambda: "taken up again" in run.log() or (run.get()["status"] == "queued" and not cluster.workers()))
    assert "taken up again" in run.log()
    worker.release()
    worker.process.communicate()
    assert run.step("deploy")["status"] == "complete"


def test_a_deploy_that_its_returning_worker_has_stopped_is_not_retried(cluster):
    prod = cluster.worker("prod")
    run = _begin(cluster, 'runs_on="prod", retries=Retry(1, delay=0)')
    cluster.worker()
    os.kill(prod.process.pid, signal.SIGSTOP)
    run.until_logged("this step waits until one has")
    os.kill(prod.process.pid, signal.SIGCONT)
    wait_for(lambda: run.get()["status"] == "errored" or run.log().count("began\n") > 1)
    assert run.log().count("began\n") == 1 and "Interrupted" in run.error()


def test_a_run_is_given_up_for_deaths_not_outages_and_keeps_its_key_until_its_command_has_stopped(cluster, postgres):
    worker = cluster.worker()
    run = _begin(cluster, 'concurrency="key"')
    shells = _shells(worker)
    postgres.execute(cluster.url, "UPDATE runs SET takeovers = 5")
    postgres.execute(cluster.url, "DELETE FROM pgqueuer WHERE entrypoint <> 'chores'")  # As after an outage.
    assert "taken up again" in wait_for(lambda: run.get()["error"] or ("taken up" in run.log() and run.log()))
    worker.crash()
    worker.start()
    assert "lost its worker 6 times" in run.error()
    wait_for(lambda: not postgres.execute(cluster.url, "SELECT id FROM locks"))
    assert shells and not any(shell.is_running() for shell in shells)


def test_a_reserved_worker_does_not_serve_its_other_labels(cluster):
    project = cluster.api.project('return (await step.run("a", ws, "echo $WHERE", runs_on="gpu")).stdout')
    project.environment()
    reservation = {"repo": project.name, "environment": "production"}
    cluster.api.http.put("/api/v1/labels/prod", json=reservation).raise_for_status()
    cluster.worker("prod", "gpu", DYNWF_COMMAND_ENV='{"WHERE": "prod"}')
    cluster.worker()
    run = project.push().until_logged("label 'gpu'")
    assert "no worker has the label 'gpu'" in run.log()
    cluster.worker("gpu", DYNWF_COMMAND_ENV='{"WHERE": "gpu"}')
    assert run.output() == "gpu\n"


def test_a_worker_outlasts_queries_that_the_server_cancels(cluster, postgres):
    cluster.worker()
    with psycopg.connect(cluster.url) as connection:
        connection.execute("LOCK pgqueuer")
        cancel = f"SELECT pg_cancel_backend(pid) {OTHERS} AND wait_event = 'relation' AND query LIKE '%$1%'"
        cancelled = []
        wait_for(lambda: cancelled.extend(postgres.execute(cluster.url, cancel) or ()) or len(cancelled) >= 4)
    assert cluster.api.tenant("return 1").start().output() == 1


@pytest.mark.parametrize(
    ("password", "key", "cause"),
    [("plain", "", "DYNWF_SECRET_KEY"), ("se%zzcret", "key", "percent-encode"), ("se@zzcret", "key", "percent-encode")],
)
def test_a_worker_that_is_set_up_badly_says_why_and_shows_no_password(folder, postgres, password, key, cause):
    env = clean_env(
        DYNWF_DATABASE_URL=f"postgresql://nobody:{password}@127.0.0.1:{postgres.port}/none",
        DYNWF_BLOB_URL=folder.as_uri(),
        **({"DYNWF_SECRET_KEY": key} if key else {}),
    )
    worker = ForkedCommand(["worker", "--data", folder / "data"], env, join_stderr=True)
    said, _ = worker.communicate()
    assert worker.returncode and cause in said and "zzcret" not in said


def test_old_jobs_are_tidied_unless_their_run_still_waits(cluster, postgres):
    tenant = cluster.api.tenant("return 1")
    kept, ended = tenant.start(), tenant.start()
    ended.do("terminate")
    postgres.execute(cluster.url, "UPDATE pgqueuer SET heartbeat = now() - interval '2 days' WHERE status = 'queued'")
    cluster.api.call(lambda: cluster.api.parts.engine.database.write(tidy))
    jobs = postgres.execute(cluster.url, "SELECT dedupe_key FROM pgqueuer WHERE entrypoint <> 'chores'")
    assert jobs == [(f"{kept.id} 0",)]
