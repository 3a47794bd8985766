"""Files that are lost or damaged in the data folder."""

import os
import random
import shutil

import pytest

from tests.support.folders import disk_folder
from tests.support.services import Forked
from tests.support.waiting import wait_for

PARKS = """
    await step.run("build", ws, "echo built > built")
    await step.wait_for_event("go", type="go")
    return (await step.run("use", ws, "cat source built; git log --format=%s -p > ~/log; git status --short")).stdout
"""
NOISE = random.Random(0).randbytes(20_000)


def folder_of(project):
    """Its mirror and bases. Repos are numbered, so it must be the newest."""
    return max(project.service.data.glob("work/repos/*"), key=lambda path: int(path.name))


def rewrite(path, change):
    """As a new file: one that is cut while libgit2 has it mapped ends the process."""
    data = change(path.read_bytes())
    path.unlink()
    path.write_bytes(data)


def first_pack(mirror):
    return max(mirror.glob("objects/pack/*.pack"), key=os.path.getsize)


def flip_middle(data):
    return data[: len(data) // 2] + bytes(100) + data[len(data) // 2 + 100 :]


def garble(paths):
    for path in [path for path in paths if not path.is_dir()]:
        path.write_bytes(b"\0\xffgarbage")


def remove(folder, *patterns):
    for path in [path for pattern in patterns for path in folder.glob(pattern)]:
        path.unlink()


KEEPS_THE_COMMIT = {
    "a cut pack": lambda mirror: rewrite(first_pack(mirror), lambda data: data[: len(data) // 2]),
    "a pack with wrong bytes": lambda mirror: rewrite(first_pack(mirror), flip_middle),
    "a missing pack": lambda mirror: first_pack(mirror).unlink(),
    "packs without their ends": lambda mirror: [
        rewrite(p, lambda d: d[:-9]) for p in mirror.glob("objects/pack/*.pack")
    ],
    "no indexes, and garbage refs": lambda mirror: (remove(mirror, "**/*.idx"), garble(mirror.glob("refs/**/*"))),
    "garbage indexes, packed refs, HEAD and config": lambda mirror: garble(
        [*mirror.glob("**/*.idx"), *(mirror / name for name in ("packed-refs", "HEAD", "config"))]
    ),
}
NEEDS_THE_ORIGIN = {"no folder": shutil.rmtree, "no files": lambda mirror: remove(mirror, "**/*.*", "HEAD")}


@pytest.fixture(scope="module")
def service():
    with disk_folder() as folder, Forked(folder) as service:
        yield service


@pytest.fixture(scope="module")
def damaged(service):
    """A parked run for each kind. Where the mirror can still give its commit, a forced push has taken the origin's."""
    parked = {}
    for kind in KEEPS_THE_COMMIT | NEEDS_THE_ORIGIN:
        project = service.project(files={"large": NOISE})
        project.push().output()
        shutil.copytree(
            project.path, before := project.path.with_name("before"), ignore=shutil.ignore_patterns("hooks")
        )
        project.commit(PARKS, {"source": "two\n"})
        parked[kind] = project, project.push().parked(), folder_of(project)
        if kind in KEEPS_THE_COMMIT:
            shutil.rmtree(project.path)
            project.path = before.rename(project.path)
    service.stop()
    for kind, damage in (KEEPS_THE_COMMIT | NEEDS_THE_ORIGIN).items():
        damage(parked[kind][2] / "mirror")
        for marker in parked[kind][2].glob("*.commit"):  # As after a power cut.
            marker.unlink()
    service.start()
    return parked


@pytest.mark.parametrize("kind", KEEPS_THE_COMMIT | NEEDS_THE_ORIGIN)
def test_a_mirror_heals_and_a_parked_run_keeps_its_commit(damaged, kind):
    project, run, _ = damaged[kind]
    assert run.send("go").output() == "two\nbuilt\n?? built\n"
    project.commit('return (await step.run("a", ws, "git log -p > ~/log; cat source")).stdout', {"source": "three"})
    assert project.push().output() == "three"


def test_damage_under_a_run_that_is_awake_costs_one_attempt(service):
    runs = []
    for damage in (
        lambda repo: shutil.rmtree(repo / "mirror"),
        lambda repo: shutil.rmtree(repo / "base0"),
        shutil.rmtree,
    ):
        project = service.project(
            """
            await step.run("first", ws, "true")
            busy = asyncio.create_task(step.do("busy", lambda: asyncio.sleep(60)))
            await step.wait_for_event("go", type="go")
            result = await step.run("use", ws, "git log -p > ~/log; cat source")
            busy.cancel()
            return result.stdout
            """,
            {"source": "one"},
        )
        run = project.push().until_step("go", "waiting")
        damage(folder_of(project))
        runs.append(run.send("go"))
    for run in runs:
        assert run.output() == "one" and "has been mended" in run.log("use") and run.step("use")["attempts"] == 2


@pytest.mark.parametrize(
    "damage",
    [
        lambda base: (base / "source").unlink(),
        lambda base: garble([base / "source"]),
        lambda base: (base / "x").touch(),
    ],
)
def test_a_base_with_wrong_files_is_replaced_once_a_command_has_failed_on_it(service, damage):
    project = service.project('await step.run("a", ws, "grep one source; ! test -e x")', {"source": "one"})
    project.push().output()
    damage(folder_of(project) / "base0/workspace")
    run = project.start()
    run.error()
    wait_for(lambda: not (folder_of(project) / "base0.commit").exists())
    run.do("retry").output()


def test_damage_that_only_a_commands_git_meets_is_mended_for_the_retry(service):
    project = service.project(files={"large": NOISE})
    project.commit('await step.run("a", ws, "git log -p > ~/log")', {"large": None})
    (run := project.push()).output()
    rewrite(pack := first_pack(folder_of(project) / "mirror"), flip_middle)
    run.do("restart").error()
    wait_for(lambda: not pack.exists())
    run.do("retry").output()


def test_a_base_that_cannot_move_is_made_anew(service):
    project = service.project(
        'return (await step.run("a", ws, "git status --short; cat source")).stdout', {"source": "1"}
    )
    project.push().output()
    shutil.rmtree(folder_of(project) / "base0/workspace/.git")
    project.commit(files={"source": "2"})
    assert project.push().output() == "2"


def test_a_run_whose_layer_is_gone_says_so_and_can_be_restarted(service):
    run = service.run(PARKS, {"source": "one\n"}).parked()
    shutil.rmtree(service.data / "work/runs" / run.id)
    assert run.send("go").error().startswith("WorkspaceLost") and run.error().endswith("restart the run")
    assert run.do("restart", from_step="build").parked().send("go").output() == "one\nbuilt\n?? built\n"


def test_lost_cache_entries_are_misses_and_lost_artifacts_are_named(service):
    project = service.project(
        """
        await step.run("cached", ws, "cp source made", inputs=["source"])
        await step.run("carried", ws, "mkdir -p kept; date >> kept/dates", caches=["kept"], artifacts=["made"])
        await step.wait_for_event("go", type="go")
        return (await step.run("use", ws, "cat made; wc -l < kept/dates")).stdout
        """,
        {"source": "one "},
    )
    first = project.push().parked()
    shutil.rmtree(service.data / "work/cache")
    shutil.rmtree(service.data / "work/artifacts")
    assert first.send("go").error().startswith("WorkspaceLost")
    answer = service.http.get(f"{first.api}/artifacts/made")
    assert answer.status_code == 404 and "gone from the data folder" in answer.text
    second = project.start().send("go")
    assert second.output() == "one 1\n" and not second.step("cached")["cached"]
    assert service.http.get(f"{second.api}/artifacts/made").text == "one "
