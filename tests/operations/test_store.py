"""A service whose work folder is deleted between two starts stands for another machine."""

import io
import os
import subprocess
import tarfile

import pytest

from ci_service.errors import SetupError
from ci_service.workspaces.disk import remove_tree
from tests.support.containers import WithDocker
from tests.support.docker import BUSYBOX, shared_engine
from tests.support.folders import disk_folder
from tests.support.git_hosts import LFS_ATTRIBUTES, large, link
from tests.support.s3 import KEY_ID, SECRET
from tests.support.services import DYNWF, InThread, clean_env
from tests.support.waiting import wait_for

PARK = 'await step.wait_for_event("go", type="go")'


@pytest.fixture
def shared(folder):
    (folder / "store").mkdir()
    return folder / "store"


@pytest.fixture
def stored(start, shared):
    return start(blob_url=shared.as_uri())


def move(service):
    service.stop()
    remove_tree(service.data / "work")
    service.start()


def blobs(shared, area=""):
    return sorted(os.path.join(top, name) for top, _, names in os.walk(shared / area) for name in names)


def test_a_parked_run_goes_on_with_its_files_on_another_machine(start, s3):
    service = start(blob_url=s3.new_url())
    look = "find . -name .git -prune -o -type f -printf '%p %m %T@\\n' -o -printf '%p %m %l\\n' | sort; git status -s"
    look += "; test out/app -ef out/twin"
    build = """
        rm gone; rm -r old; mkdir old out; echo new > old/new; touch touched
        echo built > out/app; ln out/app out/twin; ln -s app out/link; touch closed; chmod 0 closed
    """
    project = service.project(
        f"""
        await step.run("build", ws, {build!r}, artifacts=["out"])
        await step.run("cached", ws, "cp touched copy", inputs=["touched"])
        await asyncio.gather(step.run("a", ws, "echo a > both"), step.run("b", ws, "echo b > both"))
        before = await step.run("before", ws, {look!r})
        {PARK}
        after = await asyncio.gather(*(step.run(name, ws, {look!r}) for name in "xyz"))
        return before.stdout, [result.stdout for result in after]
        """,
        {"gone": "1", "old/file": "2", "touched": "3", "library/a": ""},
    )
    run = project.push().parked()
    move(service)
    before, after = run.send("go").output()
    assert after == [before] * 3 and "./closed 0 " in before and " D gone" in before and "./copy" in before
    assert service.http.get(f"{run.api}/artifacts/out/app").text == "built\n"
    remove_tree(service.data / "work/artifacts" / run.id)
    with tarfile.open(fileobj=io.BytesIO(service.http.get(f"{run.api}/artifacts?format=tar").content)) as tar:
        assert tar.extractfile("build/out/twin").read() == b"built\n"


def test_a_store_that_is_down_fails_no_step_and_repeats_no_command(start, s3):
    service = start(blob_url=s3.new_url())
    run = service.run(
        f"""
        {PARK}
        await step.run("deploy", ws, "echo deployed | tee out", timeout=1.5, retries=2, artifacts=["out"])
        """
    ).parked()
    s3.stop()
    try:
        run.send("go").until_logged("this step waits for it")
    finally:
        s3.start()  # It takes longer than the step's timeout.
    run.output()
    log = run.log("deploy")
    assert log.splitlines().count("deployed") == log.count("out of reach") == run.step("deploy")["attempts"] == 1


def test_a_store_that_cannot_be_used_stops_the_start(folder, s3, shared, monkeypatch):
    def refusal(url):
        service = InThread(folder, blob_url=url)
        with service.http, pytest.raises(SetupError) as raised:
            service.start()
        assert not any(secret in str(raised.value) for secret in (SECRET, KEY_ID, "wrong-secret"))
        return str(raised.value)

    assert "must be s3://" in refusal(f"s3://{KEY_ID}:{SECRET}@dynwf") and "must be s3://" in refusal("/a/folder")
    assert "is not a folder" in refusal((shared / "missing").as_uri())
    (shared / "owner").write_text("someone else")
    assert "another database" in refusal(shared.as_uri())
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "wrong-secret")
    assert "403 SignatureDoesNotMatch" in refusal(s3.new_url())


def test_caches_come_from_the_store_and_one_that_is_gone_is_a_miss(stored, shared):
    project = stored.project(
        """
        made = await step.run("make", ws, "cp source made", inputs=["source"])
        count = await step.run("count", ws, "mkdir -p kept; cat made >> kept/all; cat kept/all", caches=["kept"])
        return made.cached, count.stdout
        """,
        {"source": "x"},
    )
    assert project.push().output() == [False, "x"]
    move(stored)
    assert project.start().output() == [True, "xx"]
    move(stored)
    remove_tree(shared / "cache")
    assert project.start().output() == [False, "x"]


def test_an_absent_disk_is_waited_for_and_a_damaged_layer_is_lost(stored, shared):
    body = f"""
        await step.run("a", ws, "echo made > f", artifacts=["f"])
        {PARK}
        return (await step.run("b", ws, "cat f")).stdout
    """
    whole, damaged = (stored.run(body).parked() for _ in range(2))
    move(stored)
    os.truncate(next(path for path in blobs(shared, f"runs/{damaged.id}") if "/commits/" not in path), 60)
    shared.rename(shared.with_name("away"))
    whole.send("go").until_logged("this step waits for it")
    assert stored.http.get(f"{whole.api}/artifacts/f").status_code == 503
    shared.with_name("away").rename(shared)
    assert whole.output() == "made\n"
    assert "WorkspaceLost" in str(damaged.send("go").error())


def test_commits_and_submodules_follow_a_run_even_after_a_forced_push(stored, shared):
    project = stored.project("pass", {"file": "base\n"})
    base, library = project.sha, stored.project(files={"file": "library\n"})
    library.path = library.path.rename(project.path.with_name("library"))
    project.git("checkout", "-b", "other")
    other = project.commit(files={"file": "other\n"})
    project.git("checkout", "main")
    link(project, "library", "../library", library.sha)
    project.commit(
        f"""
        second = await step.do("second", lambda: self.env.artifacts.fork(change.repo, sha="{other}"))
        {PARK}
        own = await step.run("own", ws, "cat big.bin; git status -s; git -C library show HEAD:file")
        return own.stdout + (await step.run("other", second, "cat file")).stdout
        """,
        {".gitattributes": LFS_ATTRIBUTES, "big.bin": large(project, b"large\n")},
    )
    link(project, "library", "../library", library.sha)
    run = project.push().parked()
    wait_for(lambda: len([path for path in blobs(shared) if "/commits/" in path and "#" not in path]) == 2)
    for command in (f"reset --hard {base}", "branch -D other", "reflog expire --expire=now --all", "gc --prune=now"):
        project.git(*command.split())
    move(stored)
    assert run.send("go").output() == "large\nlibrary\nother\n"


def test_blobs_go_with_what_names_them(start, shared):
    service = start(blob_url=shared.as_uri(), max_cache_bytes=150_000)
    project = service.project(
        """
        await step.run("make", ws, "head -c 100000 /dev/urandom > made", inputs=["source"])
        await step.run("keep", ws, "echo kept > out", artifacts=["out"])
        await step.run("nothing", ws, "true")
        """,
        {"source": "1"},
    )
    (first := project.push()).output()
    (entry,) = blobs(shared, "cache")
    assert len([path for path in blobs(shared, "runs") if "/commits/" not in path]) == 1
    move(service)
    project.commit(files={"source": "2"})
    (second := project.push()).output()
    wait_for(lambda: not os.path.exists(entry) and not blobs(shared, f"runs/{first.id}"), "the eviction")
    assert service.http.get(f"{first.api}/artifacts/out").text == "kept\n"
    service.http.delete(first.api).raise_for_status()
    wait_for(lambda: not blobs(shared, f"artifacts/{first.id}"), "the deletion")

    needed = blobs(shared)
    strays = [
        shared / "runs/deleted/ws/layer",
        shared / "cache/unrecorded",
        shared / f"artifacts/{second.id}/unrecorded",
    ]
    others = [shared / "cache/in-flight", shared / "elsewhere/file"]
    local = [service.data / "work" / path for path in ("artifacts/deleted", "repos/999", "runs/deleted")]
    for path in strays + others:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch()
    for path in local:
        path.mkdir()
    os.utime(others[0], (service.clock.now() + 3700,) * 2)
    service.clock.skip(3700)
    wait_for(lambda: not any(path.exists() for path in strays + local), "the sweep")
    assert blobs(shared) == sorted([*needed, *map(str, others)])

    service.http.delete(project.api).raise_for_status()
    service.clock.skip(3700)
    wait_for(lambda: blobs(shared) == [str(others[1]), str(shared / "owner")], lambda: blobs(shared))


def test_a_store_that_comes_later_gets_what_is_there_and_a_shell_fetches_from_it(start, shared):
    service = start()
    run = service.run(
        """
        await step.run("make", ws, "cp source made", inputs=["source"], artifacts=["made"])
        await step.run("fail", ws, "echo half > left; exit 1")
        """,
        {"source": "whole\n"},
    )
    run.error()
    service.settings = service.settings.model_copy(update={"blob_url": shared.as_uri()})
    service.stop()
    service.start()
    move(service)
    assert service.http.get(f"{run.api}/artifacts/made").text == "whole\n"
    argv = [DYNWF, "shell", "--data", service.data, "-c", "cat made left"]
    database = service.settings.database if service.settings.database_url else ""
    env = clean_env(DYNWF_BLOB_URL=shared.as_uri(), DYNWF_DATABASE_URL=database)
    assert subprocess.check_output(argv, env=env, input=b"") == b"whole\nhalf\n"


def test_a_built_image_follows_its_run(shared):
    with disk_folder() as folder, WithDocker(folder, blob_url=shared.as_uri()) as service:
        run = service.run(
            f"""
            await step.do("build", lambda: build_image(ws, tag="app"))
            {PARK}
            return (await step.run("use", ws, "cat /word", image="app")).stdout
            """,
            {"Dockerfile": f"FROM {BUSYBOX}\nCOPY word /word\n", "word": "from the store"},
        ).parked()
        (saved,) = blobs(shared, f"runs/{run.id}/images")
        shared_engine().client.api.remove_image(os.path.basename(saved), force=True)
        assert run.send("go").output() == "from the store"
        service.http.delete(run.api).raise_for_status()
