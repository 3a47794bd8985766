"""Fetching commits, and git inside a command."""

import os
import shutil
import time

import pytest

from tests.support.projects import pipeline
from tests.support.waiting import wait_for

SNAPSHOT = (
    "git status --porcelain; git diff-index HEAD; find . -path ./.git -prune -o -printf '%p %y %m %l\\n' | sort; cat a*"
)
SHOW = f"""
    if change.message.startswith("hold"):
        holder = asyncio.create_task(step.run("hold", ws, "echo holding; while true; do cat a; sleep 0.1; done"))
        await step.wait_for_event("release", type="release")
        holder.cancel()
    return (await step.run("show", ws, {SNAPSHOT!r})).stdout
"""


def _shell(script):
    return f'return (await step.run("git", ws, {script!r})).stdout'


def test_git_works_inside_a_command(either_user):
    script = """
        git diff-index --quiet HEAD; git status --short --branch; git describe; git log --format=%s; git rev-parse origin/main
        echo more >> file; git -c user.name=a -c user.email=a@b commit -qam Third; git clone -q . /tmp/copy; git fsck
    """
    project = either_user.project(_shell(script), {"file": "text"})
    project.git("tag", "-a", "v1", "-m", "One")
    sha = project.commit(message="Second")
    assert project.push().output().split("\n") == ["## main", f"v1-1-g{sha[:7]}", "Second", "A change", sha, ""]


@pytest.mark.parametrize("kind", [["-a", "-m", "One"], []], ids=["annotated", "lightweight"])
@pytest.mark.parametrize("with_head_commit", [True, False])
def test_a_tag_on_a_known_commit_builds_the_commit(service, kind, with_head_commit):
    project = service.project(
        'return [change.trigger, change.tag, change.branch, change.sha, (await step.run("a", ws, "git describe --tags --always")).stdout]'
    )
    project.push().output()
    project.git("tag", "v1.0", *kind)
    run = project.send(
        "push", project.push_payload("refs/tags/v1.0") | ({} if with_head_commit else {"head_commit": None})
    )
    assert run.output() == ["tag", "v1.0", None, project.sha, "v1.0\n"]
    assert run.get()["sha"] == project.sha


@pytest.mark.parametrize("base_in_use", [False, True])
def test_a_moved_base_equals_a_fresh_one(either_user, base_in_use):
    files = {
        "a": "1\n",
        "dir/x": "",
        "dir/y": "",
        "was-file": "",
        "was-dir/x": "",
        "gone/deep/x": "",
        "tool": "",
        "é *": "",
    }
    project = either_user.project(files=files | {".dynwf/ci.py": pipeline(SHOW)})
    project.commit(message="hold" if base_in_use else "pass")
    first = project.push()
    first.until_logged("holding") if base_in_use else first.output()

    project.commit(files={"was-file": None, "was-dir": None, "gone": None, "dir/x": None})
    (project.path / "tool").chmod(0o755)
    (project.path / "link").symlink_to("a")
    project.commit(
        files={"a": "2\n", "was-file/x": "", "was-dir": "", "new/deep/x": "", os.fsdecode(b"caf\xe9"): "", "é *": "x"}
    )
    moved = project.push().output()
    project.commit(files={".gitattributes": "a text eol=crlf\n", os.fsdecode(b"caf\xe9"): None})
    with_attributes = project.push().output()

    assert moved.startswith(". d 755 \n") and moved.endswith("2\n") and with_attributes.endswith("2\r\n")
    fresh = either_user.project()
    fresh.git("fetch", str(project.path), "main:other")
    fresh.git("reset", "--hard", "other^")
    assert fresh.push().output() == moved
    if base_in_use:
        assert first.send("release").output().endswith("1\n")
        assert set(first.log("hold").split()) <= {"holding", "1", "Terminated"}


def test_sources_stay_older_than_what_was_built_from_them(service):
    project = service.project(
        """
        await step.run("build", ws, "cp source built")
        await step.wait_for_event("go", type="go")
        await step.run("deploy", ws, "test ! source -nt built")
        """,
        {"source": "1"},
    )
    first = project.push().parked()
    for content in "21":  # Changed, then changed back.
        time.sleep(1)  # Commit times are whole seconds.
        project.commit(files={"source": content})
        project.push().parked()
    first.send("go").output()


@pytest.mark.parametrize("branch", ["fix/#12;$(x)", "größe/日本"])
def test_a_branchs_name_stays_text(service, branch):
    project = service.project(
        'return [change.branch, (await step.run("a", ws, \'echo "$DYNWF_REF"; git branch --show-current\')).stdout]'
    )
    project.git("branch", branch)
    assert project.push(f"refs/heads/{branch}").output() == [branch, f"refs/heads/{branch}\n{branch}\n"]


def test_a_branch_may_take_the_place_of_a_deleted_ones_folder(service):
    project = service.project("return change.sha")
    for old, new in (("main", "fix"), ("fix", "fix/one"), ("fix/one", "fix")):
        project.git("branch", "--move", old, new)
        sha = project.commit()
        assert project.push(f"refs/heads/{new}").output() == sha


def test_a_failed_fetch_is_tried_again(service):
    project = service.project("return 1")
    payload, moved = project.push_payload(), project.path.with_name("away")
    project.path.rename(moved)
    run = project.send("push", payload).until_logged("could not fetch")
    moved.rename(project.path)
    service.clock.skip(60)
    assert run.output() == 1


def test_a_commit_that_never_comes_ends_the_run(service):
    project = service.project("return 1")
    run = project.send("push", project.push_payload() | {"after": "1" * 40})
    for delay in (1, 2, 4, 8, 16):
        run.until_logged(f"trying again in {delay} seconds")
        service.clock.skip(delay)
    assert run.error().startswith("could not fetch 111111111111")


@pytest.mark.parametrize("name", ["..", ".git", ".GIT"])
def test_a_crafted_commit_cannot_write_outside_its_checkout(service, name):
    project = service.project(_shell("true"))
    entries = f"{project.git('ls-tree', 'HEAD')}\n040000 tree {project.git('rev-parse', 'HEAD:.dynwf')}\t{name}\n"
    commit = project.git("commit-tree", project.git("mktree", input=entries.encode()), "-m", "Crafted")
    project.git("update-ref", "refs/heads/main", commit)
    assert "a path that git does not allow" in project.push().error()


def test_the_mirror_stays_tidy_and_keeps_a_parked_runs_commit(service):
    project = service.project(
        'if change.message == "park\\n": await step.wait_for_event("go", type="go")\n' + _shell("cat n")
    )
    root = project.sha
    project.commit(files={"n": "parked"}, message="park")
    parked = project.push().parked()
    project.git("reset", "--hard", root)
    for number in range(36):
        project.commit(files={"n": str(number)})
        assert project.push().output() == str(number)
    mirrors = [path.parents[2] for path in service.data.glob(f"work/repos/*/mirror/refs/dynwf/{project.sha}")]
    assert len(list(mirrors[0].glob("objects/pack/*.pack"))) < 10
    shutil.rmtree(project.path)
    assert parked.send("go").output() == "parked"


def test_origin_follows_a_push_of_a_known_commit(service):
    project = service.project(_shell("git rev-parse origin/$(git branch --show-current)"))
    project.git("checkout", "-b", "feature")
    sha = project.commit()
    project.push("refs/heads/feature").output()
    project.git("branch", "--force", "main")
    assert project.push().output() == f"{sha}\n"


def test_an_idle_repos_worktrees_go_but_not_what_a_parked_run_needs(start):
    service = start()
    project = service.project(
        'await step.run("a", ws, "cp n m")\nawait step.wait_for_event("go", type="go", timeout="1 year")\n'
        + _shell("cat m n")
    )
    root = project.sha
    project.commit(files={"n": "1"})
    run = project.push().parked()
    project.git("reset", "--hard", root)
    project.push().error()
    service.clock.skip(8 * 86400)
    wait_for(lambda: not list(service.data.glob("work/repos/*/base*")))
    assert run.send("go").output() == "11"
