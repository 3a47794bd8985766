"""Changing the secret key, and the admin token."""

import asyncio
import sqlite3
from contextlib import closing

import pytest
from sqlmodel import SQLModel

from ci_service import migrations
from ci_service.ci.builds import find_build
from ci_service.ci.secrets.vault import Cipher
from ci_service.clock import Clock
from ci_service.database import Database
from ci_service.errors import SetupError
from ci_service.service.keys import unlock_vault
from ci_service.settings import Settings
from tests.support.callers import Client, on_github, signed_in
from tests.support.services import TOKEN


def sealed_values(data):
    with closing(sqlite3.connect(data / "dynwf.db")) as database:
        database.row_factory = sqlite3.Row
        return [
            (table.name, row[column.name], column.info["sealed"].format_map(row))
            for table in SQLModel.metadata.tables.values()
            for column in table.c
            if "sealed" in column.info
            for row in database.execute(f"SELECT * FROM {table.name} WHERE {column.name} IS NOT NULL")
        ]


def unlock(data, **settings):
    async def start():
        with closing(Database(data / "dynwf.db")) as database:
            await database.write(migrations.upgrade)
            return await unlock_vault(Settings(data=data, **settings), database, Clock())

    return asyncio.run(start())


def test_a_new_key_leaves_the_old_one_nothing_and_runs_go_on(start):
    service = start()
    service.parts.forges.app = service.github.app.credentials
    project = service.project("""
        await step.run("login", ws, "echo $KEY > ~/.token", secrets=["KEY"])
        await step.wait_for_event("go", type="go")
        return (await step.run("deploy", ws, "cat ~/.token; echo ${#KEY}", secrets=["KEY"])).stdout
    """)
    project.secret("KEY", "hunter2")
    project.secret("GONE", "a deleted value " * 1000)
    service.http.put(f"{project.api}/registries/registry.test", json={"username": "u", "password": "p"})
    repo = {"name": "team/private", "clone_url": "https://github.test/a/b.git", "credentials": {"token": "t"}}
    service.http.post("/api/v1/repos", json=repo).raise_for_status()
    person = signed_in(service, service.github.people.add("maintainer", {on_github(project).name: "push"}))
    admin, run = Client(service, TOKEN).in_a_browser(), project.push().parked()
    before = sealed_values(service.data)
    assert len({table for table, _, _ in before}) >= 6
    service.http.delete(f"{project.api}/secrets/GONE").raise_for_status()
    versions = grant(service, run)
    service.stop()

    (service.data / "secret-key").rename(service.data / "secret-key.old")
    service.settings = Settings(**dict(service.settings) | {"admin_token": "another"})
    service.http.headers["Authorization"] = "Bearer another"
    service.start()
    stored = b"".join(path.read_bytes() for path in service.data.glob("dynwf.db*"))
    assert not any(value[13:45] in stored for _, value, _ in before)
    new = Cipher((service.data / "secret-key").read_text().strip())
    assert len([new.open(value, place) for _, value, place in sealed_values(service.data)]) == len(before) - 1
    assert not (service.data / "secret-key.old").exists() and grant(service, run) == versions

    assert run.send("go").output() == "***\n7\n"
    service.clock.skip(120)
    service.parts.forges.app = service.github.app.credentials
    assert [client.get("/api/v1/whoami").status_code for client in (person, admin)] == [200, 401]
    assert len(service.http.get("/api/v1/audit", params={"action": "rotate_key"}).json()["items"]) == 1


def grant(service, run):
    async def ask():
        build = await service.parts.engine.database.read(lambda tx: find_build(tx, run.id))
        return await service.parts.secrets.grant(build, [])

    return service.call(ask)


def test_a_wrong_key_stops_the_start_with_no_repos(folder):
    mark = unlock(folder, secret_key="first").fingerprint("a comment")
    with pytest.raises(SetupError, match="another key"):
        unlock(folder, secret_key="second", old_secret_key="not the first")
    for _ in range(2):
        assert unlock(folder, secret_key="second", old_secret_key="first").fingerprint("a comment") == mark
    with pytest.raises(SetupError, match="another key"):
        unlock(folder, secret_key="first")


def test_a_change_of_key_that_fails_midway_changes_nothing(folder):
    unlock(folder, secret_key="first")
    with closing(sqlite3.connect(folder / "dynwf.db")) as database, database:
        for name, value in (("A", Cipher("first").seal("a", "secret 1 A")), ("B", b"damaged")):
            database.execute(
                "INSERT INTO secrets (repo_id, name, environment, updated_at, value) VALUES (1, ?, '', 0, ?)",
                (name, value),
            )
    before = sealed_values(folder)
    with pytest.raises(SetupError, match=r"damaged value \(secret 1 B\)"):
        unlock(folder, secret_key="second", old_secret_key="first")
    assert sealed_values(folder) == before


def test_a_change_of_key_is_finished_after_a_crash(folder, monkeypatch):
    mark, compact, compacted = unlock(folder).fingerprint("a comment"), Database.compact, []
    (folder / "secret-key").rename(folder / "secret-key.old")

    def crash_once(database):
        compacted.append(database)
        if len(compacted) == 1:
            raise OSError("the power failed")
        return compact(database)

    monkeypatch.setattr(Database, "compact", crash_once)
    with pytest.raises(OSError, match="power"):
        unlock(folder)
    assert [unlock(folder).fingerprint("a comment") for _ in range(2)] == [mark, mark]
    assert len(compacted) == 2 and not (folder / "secret-key.old").exists()
