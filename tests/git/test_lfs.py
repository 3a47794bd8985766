"""Git LFS."""

import hashlib
import os

import pytest

from tests.support.git_hosts import BASIC, LFS_ATTRIBUTES, LOGIN, add_again, large, lfs_path


def _shell(script):
    return f'return (await step.run("a", ws, {script!r})).stdout'


def _project(service, script="cat a.bin", content=b"large\n", stored=None):
    project = service.project(_shell(script))
    project.commit(files={".gitattributes": LFS_ATTRIBUTES, "a.bin": large(project, content, stored)})
    return project


def test_lfs_files_are_whole_and_git_sees_no_change(either_user):
    script = """
        git diff-index HEAD; git status --short; cat a.bin deep/caf*.bin deep/empty.bin; ./tool.bin; head -c 7 not-tracked
        touch a.bin; git status --short
        echo spoilt >> a.bin; git status --short; git checkout -q a.bin; cat a.bin; echo spoilt >> a.bin
    """
    project = _project(either_user, script)
    pointer = large(project, b"deep\n")
    project.commit(files={os.fsdecode(b"deep/caf\xe9.bin"): pointer, "deep/empty.bin": "", "not-tracked": pointer})
    project.commit(files={"tool.bin": large(project, b"#!/bin/sh\necho tool\n")})
    (project.path / "tool.bin").chmod(0o755)
    for _ in range(2):
        project.commit()
        assert project.push().output() == "large\ndeep\ntool\nversion M a.bin\nlarge\n"
    project.commit(files={"a.bin": large(project, b"newer\n")})
    assert project.push().output() == "newer\ndeep\ntool\nversion M a.bin\nnewer\n"


def test_a_commit_above_a_base_that_is_in_use_has_its_own_files(service):
    project = service.project(
        """
        if change.message == "hold\\n": await step.run("hold", ws, "echo holding; sleep 60")
        return (await step.run("a", ws, "git status --short; cat *.bin")).stdout
        """,
        {".gitattributes": LFS_ATTRIBUTES, "was-plain.bin": "plain\n"},
    )
    project.commit(files={"changed.bin": large(project, b"1\n"), "gone.bin": large(project, b"2\n")}, message="hold")
    holder = project.push().until_logged("holding")
    project.commit(
        files={"changed.bin": large(project, b"3\n"), "gone.bin": None, "was-plain.bin": large(project, b"4\n")}
    )
    assert project.push().output() == "3\n4\n"
    holder.do("terminate")


def test_a_step_that_has_not_awaited_the_checkout_sees_no_pointer(service):
    project = _project(service)
    project.commit(
        """
        handed = asyncio.Queue()
        async def check_out():
            handed.put_nowait(await step.do("fork", lambda: self.env.artifacts.fork(change.repo, sha=change.sha)))
        task = asyncio.create_task(check_out())
        return (await step.run("a", await handed.get(), "cat a.bin", check=False)).tail
        """
    )
    assert "No such file" in project.push().output()


def test_cached_commands_and_plain_copies_get_the_object(service):
    project = _project(service)
    project.commit(
        """
        cached = await step.run("a", ws, "cat a.bin", inputs=["*.bin"])
        return cached.stdout + (await step.run("b", ws, "git status --short; cat a.bin", copy=True)).stdout
        """
    )
    assert project.push().output() == "large\nlarge\n"
    project.commit(files={"a.bin": large(project, b"newer\n")})
    assert project.push().output() == "newer\nnewer\n"


def test_attributes_in_a_folder_count(service):
    project = service.project(_shell("git status --short; head -c 7 assets/more/a.bin a.bin -q"))
    assert "a.bin" in project.push().error()
    pointer = large(project, b"large\n")
    project.commit(files={"assets/.gitattributes": LFS_ATTRIBUTES, "assets/more/a.bin": pointer, "a.bin": pointer})
    assert project.push().output() == "large\nversion"


def test_objects_come_through_the_batch_api_once(service, web, tls):
    host, project = web(private=True, tls=tls), _project(service, "cat a.bin many/*.bin | wc -c", os.urandom(3_000_000))
    project.commit(files={f"many/{number}.bin": large(project, b"%03d" % (number % 105)) for number in range(110)})
    add_again(project, host.serve(project), LOGIN)
    for _ in range(2):
        project.commit()
        assert project.push().output() == "3000330\n"
    assert sum("/large/" in path for path, _ in host.requests) == 106


def test_an_object_store_elsewhere_gets_no_credentials(service, web):
    host, store, project = web(private=True), web(), _project(service)
    store.serve(project)
    host.downloads_from = store
    assert add_again(project, host.serve(project), LOGIN).push().output() == "large\n"
    assert store.authorizations() == {None}


def test_over_ssh_the_server_grants_access(service, web, ssh):
    host, project = web(private=True), _project(service)
    host.grant = "Bearer granted-over-ssh"
    url = ssh.serve(project, lfs={"href": f"{host.serve(project)}/info/lfs", "header": {"Authorization": host.grant}})
    assert add_again(project, url, ssh.credentials).push().output() == "large\n"


@pytest.mark.parametrize(
    ("remote", "stored", "cause"),
    [
        (False, None, "lfs/objects folder does not have it"),
        (True, None, "the server says: no such object"),
        (False, b"lar", "does not have the 6 bytes"),
        (True, b"larger still", "does not have the 6 bytes"),
        (True, b"LARGE\n", "does not have the SHA-256"),
    ],
)
def test_an_object_that_cannot_be_had_fails_the_checkout(service, web, remote, stored, cause):
    project = _project(service, stored=stored)
    if stored is None:
        lfs_path(project.path, hashlib.sha256(b"large\n").hexdigest()).unlink()
    if remote:
        add_again(project, web(private=True).serve(project), LOGIN)
    run = project.push()
    assert "the LFS file 'a.bin'" in run.error() and cause in run.error() and BASIC.split()[1] not in run.error()
    assert run.statuses() == {"checkout": "errored"}
    large(project, b"large\n")
    assert run.do("retry").output() == "large\n"


def test_a_malformed_pointer_fails_the_checkout(service):
    project = _project(service)
    project.commit(files={"b.bin": "version https://git-lfs.github.com/spec/v1\noid sha256:../x\nsize 1\n"})
    assert "the LFS pointer 'b.bin' is malformed" in project.push().error()


def test_lfsconfig_is_held_to_the_rule_for_submodules(service, web):
    host, other, project = web(private=True), web(), _project(service)
    add_again(project, host.serve(project), LOGIN)
    project.commit(files={".lfsconfig": f"[lfs]\nurl = {other.serve(project)}/info/lfs\n"})
    assert "an address that commands may not reach" in project.push().error() and not other.requests
    host.repos["/assets.git"] = project.path
    project.commit(files={".lfsconfig": f"[lfs]\nurl = {host.url}/assets.git/info/lfs\n"})
    assert project.push().output() == "large\n"
    assert ("/assets.git/info/lfs/objects/batch", BASIC) in host.requests


def test_a_changed_large_file_is_newer_than_a_carried_folder(service):
    script = "mkdir -p target; if [ a.bin -nt target/out ]; then cp a.bin target/out; fi; cat target/out"
    project = _project(service)
    project.commit(f'return (await step.run("a", ws, {script!r}, caches=["target"])).stdout')
    assert project.push().output() == "large\n"
    project.commit(files={"a.bin": large(project, b"newer\n")})
    assert project.push().output() == "newer\n"
