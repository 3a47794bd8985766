import hashlib
from contextlib import ExitStack

import pytest
from typer.testing import CliRunner

from ci_service.cli.main import app
from ci_service.workspaces.disk import remove_tree
from tests.support.folders import disk_folder
from tests.support.projects import Run
from tests.support.services import InThread
from tests.support.waiting import wait_for

KEY = "the key of the tests"

PARKS = """
    await step.run("tools", ws, "echo tool > tool", inputs=["notes"])
    await step.run("build", ws, "head -c 9 /dev/urandom | base64 | tee out; chmod 750 out; rm notes", artifacts=["out"])
    deploy = "cat out tool; stat -c %a out; ls; git log --format=%s -1; echo ${#KEY}"
    return (await step.run("deploy", ws, deploy, environment="production", secrets=["KEY"])).stdout
"""
DEPLOYS = """
    await step.run("deploy", ws, "echo began; sleep 600", secrets=["KEY"], retries=2, grace=0.1)
"""
BUSY = """
    for n in range(10_000):
        await step.run("more", ws, f"echo {n} > file{n % 3}")
"""


def dynwf(*arguments, **env):
    return CliRunner().invoke(app, list(map(str, arguments)), env=env, catch_exceptions=False)


@pytest.fixture
def machine(postgres, s3):
    """A service that has not started, with nothing of any other."""
    with ExitStack() as stack:

        def new(kind):
            stores = {"database_url": postgres.new_database(), "blob_url": s3.new_url()} if kind == "cluster" else {}
            service = InThread(stack.enter_context(disk_folder()), secret_key=KEY, **stores)
            service.env = {
                f"DYNWF_{name.upper()}": str(value)
                for name, value in {"data": service.data, "secret_key": KEY, **stores}.items()
            }
            return service

        yield new


def parked_run(service):
    project = service.project(PARKS, {"notes": "some"})
    project.environment(required_approvals=1)
    project.secret("KEY", "twelve chars")
    return project, project.push().parked()


def check_deploys(service, run, built):
    run = Run(service, run.id)
    assert run.get()["status"] == "waiting"
    assert service.http.get(f"{run.api}/artifacts/out").text == built
    assert run.approve().output() == f"{built}tool\n750\nout\ntool\nA change\n12\n"


@pytest.mark.parametrize("kind", ["alone", "cluster"])
def test_a_backup_taken_under_load_restores_on_an_empty_machine(machine, folder, kind):
    file = folder / "the backup"
    with machine(kind) as old:
        project, parked = parked_run(old)
        built, other = parked.log("build"), old.project(DEPLOYS)
        other.secret("KEY", "twelve chars")
        deploying, busy = other.push().until_logged("began"), old.run(BUSY).until_step("more", "complete")
        gone = old.project("pass")
        old.http.delete(gone.api).raise_for_status()
        taken = dynwf("backup", file, **old.env)
        assert (taken.exit_code, taken.stderr) == (0, "") and "secret key" in taken.stdout
        assert busy.get()["status"] == "running"
        assert parked.approve().output().startswith(built)
    assert file.stat().st_mode & 0o777 == 0o600 and list(folder.iterdir()) == [file]
    remove_tree(old.data)
    remove_tree(project.path)

    new = machine(kind)
    restored = dynwf("restore", file, **new.env)
    assert restored.exit_code == 0, restored.stderr
    assert restored.stdout.split()[-2:] == [deploying.id, busy.id]
    with new:
        deploying, busy = Run(new, deploying.id), Run(new, busy.id)
        assert "may have deployed since" in Run(new, parked.id).log()
        check_deploys(new, parked, built)
        assert deploying.get()["status"] == busy.get()["status"] == "paused"
        assert "Interrupted" in deploying.do("resume").error() and deploying.log().count("began") == 1
        steps = len(busy.get()["steps"])
        busy.do("resume")
        wait_for(lambda: len(busy.get()["steps"]) > steps + 1)
        busy.do("terminate")
        assert new.run("return 1").output() == 1
        assert sorted(path.name for path in new.data.glob("work/repos/*"))[-1] == "5"  # The deleted repo was 4.
    assert "overwrites" in dynwf("restore", file, **new.env).stderr
    if kind == "cluster":
        for used in ("DYNWF_DATABASE_URL", "DYNWF_BLOB_URL"):
            assert "overwrites" in dynwf("restore", file, **machine(kind).env | {used: new.env[used]}).stderr


def test_a_service_moves_to_postgresql_and_back_with_its_parked_runs(machine, folder):
    with machine("alone") as service:
        project, first = parked_run(service)
        second = project.start().parked()
        built = {run: run.log("build") for run in (first, second)}
    remove_tree(project.path)
    for kind, run in (("cluster", first), ("alone", second)):
        assert dynwf("backup", folder / kind, **service.env).exit_code == 0
        service = machine(kind)
        restored = dynwf("restore", folder / kind, "--resume", **service.env)
        assert restored.exit_code == 0, restored.stderr
        if kind == "cluster":
            remove_tree(service.data)  # As on a worker elsewhere.
        with service:
            check_deploys(service, run, built[run])


def test_what_is_refused_restores_nothing(start, folder):
    old, file, data = start(), folder / "backup", folder / "data"
    _, run = parked_run(old)
    old.clock.skip(-7200)
    due, _ = (old.run(f'await step.sleep("first", "{hours} hours")').parked() for hours in (1, 3))
    assert "holds no database" in dynwf("backup", file, "--data", data).stderr
    assert str(old.data / "secret-key") in dynwf("backup", file, "--data", old.data).stdout
    whole, key = file.read_bytes(), ("--key-file", old.data / "secret-key")
    assert "never overwrites" in dynwf("backup", file, "--data", old.data).stderr and file.read_bytes() == whole

    def refusal(content, *options, **env):
        (folder / "other").write_bytes(content)
        done = dynwf("restore", folder / "other", "--data", data, *options, **env)
        assert done.exit_code == 1 and {path.name for path in data.glob("*")} <= {"lock"}
        return done.stderr

    assert "checksum" in refusal(whole[:-512], *key)
    assert "checksum" in refusal(whole[:600] + bytes([whole[600] ^ 1]) + whole[601:], *key)
    assert "--key-file" in refusal(whole)
    assert "not the secret key" in refusal(whole, DYNWF_SECRET_KEY="another")
    late_fault = whole[:-32].replace(b"dynwf-1\n", b"dynwf-0\n")
    assert "is damaged" in refusal(late_fault + hashlib.sha256(late_fault).digest(), *key)

    assert dynwf("restore", file, "--data", data, *key).stdout.endswith(f"cancel them:\n  {due.id}\n")
    with InThread(folder) as new:
        check_deploys(new, run, run.log("build"))
