"""`python -m tests.stored.saving VERSION` saves a data folder as this code writes it. A saved one never changes."""

import json
import shutil
import sqlite3
import sys
import tarfile
import time
from contextlib import closing
from pathlib import Path

from tests.conftest import disk_folder
from tests.support.services import InThread

HERE = Path(__file__).parent
SECRET = "the-deploy-key"

_PIPELINE = """
    await step.run("install", ws, "mkdir deps && cp lock deps/", inputs=["lock"])
    await asyncio.gather(
        step.run("build", ws, "echo building; rm old; echo 'echo built' > app; chmod +x app; ln -s app link", artifacts=["app"]),
        step.run("edit", ws, "echo edited >> notes"),
    )
    script = "./link; cat deps/lock notes; test ! -e old; git log -1 --format=%s; echo $KEY; echo ${#KEY}"
    return (await step.run("deploy", ws, script, secrets=["KEY"], environment="production")).stdout
"""
_WORKFLOW = """
    kept = await step.do("keep", lambda: {"bytes": b"\\x00\\xff", "text": params})
    await step.do("store", lambda: env.storage.put("key", "stored"))
    event = await step.wait_for_event("go", type="go")
    return [kept["bytes"].hex(), kept["text"], await step.do("read", lambda: env.storage.get("key")), event.payload]
"""
# The service makes these again or never reads them, and some name the machine that made them.
_LEFT_OUT = (
    *("work/commands/*", "work/scratch/*", "work/repos/*/base*", "work/runs/*/*/git*"),
    *(f"work/repos/*/mirror/{name}" for name in ("FETCH_HEAD", "description", "hooks", "info")),
)


def fill(service):
    project = service.project(_PIPELINE, {"lock": "locked\n", "old": "", "notes": "written\n"})
    project.environment()
    project.secret("KEY", SECRET, environment="production")
    first = project.push().until_step("deploy", "waiting").do("terminate")
    project.commit(message="The second commit")
    parked = project.push().until_step("deploy", "waiting").parked()
    assert parked.step("install")["cached"]
    token = service.http.post("/api/v1/tokens", json={"name": "deployer", "role": "operator"}).json()["token"]
    tenants = service.tenant(_WORKFLOW).start("é").parked()
    return {"ended": first.id, "parked": parked.id, "tenants": tenants.id, "token": token, "saved_at": time.time()}


def save(archive):
    with disk_folder() as folder:
        with InThread(folder, github_token=None) as service:
            (service.data / "about.json").write_text(json.dumps(fill(service)))
        with closing(sqlite3.connect(service.data / "dynwf.db")) as database:
            database.executescript("UPDATE repos SET clone_url = '/gone'; VACUUM")
        for path in [path for pattern in _LEFT_OUT for path in service.data.glob(pattern)]:
            shutil.rmtree(path) if path.is_dir() else path.unlink()
        for path in service.data.rglob("*"):
            assert not path.is_file() or folder.name.encode() not in path.read_bytes(), path
        with tarfile.open(archive, "x:xz") as tar:
            tar.add(service.data, "data")


if __name__ == "__main__":
    save(HERE / f"{sys.argv[1]}.tar.xz")
