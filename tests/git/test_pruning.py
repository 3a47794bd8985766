"""What a mirror keeps."""

import os
import shutil
import subprocess

from tests.support.git_hosts import LFS_ATTRIBUTES, add_again, large, link, mirror_of

PARK = """
    if change.message == "park\\n": await step.wait_for_event("go", type="go")
    return (await step.run("a", ws, "cat *.bin; cat library/file; git fsck --no-dangling; git status --short")).stdout
"""


def _keep_only(project, *shas):
    """Twice, since a commit that was used lately outlasts one call."""
    mirror = mirror_of(project)
    for _ in range(2):
        project.service.call(lambda: mirror.keep_only(shas))


def _has(project, sha):
    argv = ["git", f"--git-dir={mirror_of(project).path}", "cat-file", "-e", sha]
    return subprocess.run(argv, check=False).returncode == 0


def test_only_what_kept_commits_need_stays(service, web):
    host, project = web(), service.project(PARK, {".gitattributes": LFS_ATTRIBUTES})
    add_again(project, host.serve(project))
    root, runs = project.sha, {}
    for name in ("dropped", "park", "latest"):
        library = service.project(files={"file": name})
        project.git("reset", "--hard", root)
        link(project, "library", host.serve(library), library.sha)
        sha = project.commit(files={"a.bin": large(project, name.encode()), "noise": os.urandom(9000)}, message=name)
        runs[name] = sha, project.push()
        runs[name][1].parked() if name == "park" else runs[name][1].output()
    (dropped, _), (kept, parked), (latest, _) = runs.values()
    mirror = mirror_of(project)

    service.call(lambda: mirror.keep_only([kept]))
    assert _has(project, dropped) and len(os.listdir(mirror.path / "objects/lfs")) == 3
    _keep_only(project, kept)
    assert [_has(project, sha) for sha in (dropped, kept, latest)] == [False, True, True]
    assert [path.read_text() for path in mirror.path.glob("objects/lfs/*")] == ["park"]
    assert len(os.listdir(mirror.path / "objects/modules")) == 1
    assert mirror.changed_paths(kept, latest) == [".gitmodules", "a.bin", "library", "noise"]

    assert project.push().output() == "latestlatest"
    host.repos.clear()
    assert parked.send("go").output() == "parkpark"


def test_another_commit_that_a_kept_run_has_forked_stays(service):
    project = service.project(files={"noise": os.urandom(9000), "file": "other"})
    other = project.sha
    project.git("switch", "--orphan", "new")
    project.commit(
        f"""
        old = await step.do("old", lambda: self.env.artifacts.fork(change.repo, sha={other!r}))
        await step.wait_for_event("go", type="go")
        return (await step.run("a", old, "cat file")).stdout
        """,
    )
    first, run = project.sha, project.push("refs/heads/new").parked()
    project.git("branch", "--move", "--force", "main")
    project.commit("return 1")
    project.push().output()
    _keep_only(project, first)
    shutil.rmtree(project.path)
    assert run.send("go").output() == "other"


def test_a_base_whose_commit_is_not_kept_still_moves(service):
    project = service.project('return (await step.run("a", ws, "cat file")).stdout')
    project.git("checkout", "-b", "gone")
    project.commit(files={"file": "old", "noise": os.urandom(9000)})
    project.push("refs/heads/gone").output()
    subprocess.run(["git", f"--git-dir={mirror_of(project).path}", "branch", "-qD", "gone"], check=True)
    _keep_only(project)
    project.git("checkout", "main")
    project.commit(files={"file": "new"})
    assert project.push().output() == "new"
