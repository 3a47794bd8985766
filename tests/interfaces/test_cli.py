"""`dynwf serve` and `dynwf doctor`, and the data folder."""

import sqlite3
import stat
import subprocess
from contextlib import closing

import pytest
import sqlalchemy as sa
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from sqlmodel import SQLModel

from tests.support.services import DYNWF, Forked, clean_env


def dynwf(*arguments, wrapper=(), **env):
    return subprocess.run(
        [*wrapper, DYNWF, *arguments], env=clean_env(**env), capture_output=True, text=True, check=False
    )


def test_the_admin_token_is_generated_once_and_stored_hashed(start):
    service = start(Forked, DYNWF_ADMIN_TOKEN="")
    token = service.banner.splitlines()[0].split()[-1]
    service.stop()
    service.start()
    assert token not in service.banner
    assert service.http.get("/api/v1/runs").status_code == 401
    assert service.http.get("/api/v1/runs", headers={"Authorization": f"Bearer {token}"}).status_code == 200
    assert not any(token.encode() in path.read_bytes() for path in service.data.iterdir() if path.is_file())
    assert stat.S_IMODE(service.data.stat().st_mode) == 0o700


def test_serve_refuses_what_it_cannot_use(service, folder):
    (folder / "notes.txt").touch()
    for arguments, env, complaint in (
        (["--data", service.data, "--port", "0"], {}, "another dynwf is using"),
        (["--data", folder / "new", "--port", str(service.port)], {}, "cannot listen"),
        (["--data", folder, "--port", "0"], {}, "holds other files"),
        ([], {"DYNWF_SLOTS": "many"}, "DYNWF_SLOTS"),
    ):
        result = dynwf("serve", *arguments, **env)
        assert result.returncode == 1 and complaint in result.stderr and "Traceback" not in result.stderr


def test_a_newer_database_is_refused(start):
    service = start()
    service.stop()
    with closing(sqlite3.connect(service.data / "dynwf.db")) as database, database:
        database.execute("UPDATE alembic_version SET version_num = '999'")
    assert "newer dynwf" in dynwf("serve", "--data", service.data, "--port", "0").stderr


def test_the_migrations_build_the_tables_that_the_code_has(service):
    engine = sa.create_engine(sa.URL.create("sqlite", database=str(service.data / "dynwf.db")))
    with engine.connect() as connection:
        assert compare_metadata(MigrationContext.configure(connection), SQLModel.metadata) == []
    engine.dispose()


def test_doctor_passes_here_and_leaves_nothing(folder):
    result = dynwf("doctor", "--data", folder / "data", DOCKER_HOST=f"unix://{folder}/none")
    assert result.returncode == 0 and "ok    sandbox" in result.stdout, result.stdout
    assert "note  docker: no Docker engine answers" in result.stdout
    assert list(folder.iterdir()) == []


@pytest.mark.parametrize("command", [["doctor"], ["serve", "--port", "0"]])
def test_without_user_namespaces_the_fix_is_named(folder, command):
    script = 'echo 0 > /proc/sys/user/max_user_namespaces; exec setpriv --inh-caps=-all --ambient-caps=-all "$@"'
    wrapper = ["unshare", "--map-user=1000", "--map-group=1000", "--keep-caps", "sh", "-ec", script, "sh"]
    result = dynwf(*command, "--data", folder / "data", wrapper=wrapper)
    assert result.returncode == 1 and "sysctl user.max_user_namespaces" in result.stdout + result.stderr
