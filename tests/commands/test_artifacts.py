"""`artifacts=`: what is kept, for how long, and how it comes back."""

import io
import os
import subprocess
import tarfile

from tests.support.services import Forked
from tests.support.waiting import wait_for

DAY = 86400


def get(run, path="", **params):
    return run.service.http.get(f"{run.api}/artifacts{path and '/'}{path}", params=params)


def listed(run, **params):
    return [(item["step"], item["path"]) for item in get(run, **params).raise_for_status().json()["items"]]


def unpacked(run, folder, **params):
    """With the real tar, once Python's strictest filter has found nothing to refuse."""
    data = get(run, format="tar", **params).raise_for_status().content
    folder.mkdir()
    with tarfile.open(fileobj=io.BytesIO(data)) as tar:
        for member in tar:
            place = folder / member.name
            for path in (place, place.parent / member.linkname):
                assert os.path.normpath(path).startswith(str(folder))
            assert not member.isdev()
    subprocess.run(["tar", "-xpf", "-"], input=data, cwd=folder, check=True, capture_output=True)
    return folder


def bytes_on_disk(run):
    return sum(path.stat().st_size for path in (run.service.data / "work/artifacts" / run.id).glob("*/*"))


def test_modes_links_and_awkward_names_come_back(either_user, folder):
    script = r"""
        mkdir -p dist/bin dist/empty ~/logs; echo hi > dist/bin/app; chmod 4750 dist/bin/app; mkfifo dist/pipe
        ln -s bin/app dist/latest; ln -s /ci/home/logs/a.log dist/log; echo logged > ~/logs/a.log; touch other
        echo '<script>' > 'dist/größe #1?.html'; echo raw > dist/$'\xff'; seq 300000 > dist/$(printf 'n%.0s' {1..200})
    """
    run = either_user.run(
        'await step.run("build", ws, "bash -e make.sh", artifacts=["dist", "~/logs/*.log", "dist/bin/*"])',
        {"make.sh": script},
    )
    run.output()
    items = {item["path"]: item for item in get(run).json()["items"]}
    names = ("bin/app", "latest", "log", "größe #1?.html", "\ufffd", "n" * 200)
    assert set(items) == {"~/logs/a.log", *(f"dist/{name}" for name in names)}
    assert items["dist/bin/app"].items() >= {"kind": "file", "mode": "750", "size": 3, "step": "build"}.items()
    assert items["dist/latest"].items() >= {"kind": "symlink", "target": "bin/app"}.items()

    page = get(run, "dist/größe %231%3F.html")
    assert page.text == "<script>\n" and page.headers["content-type"] == "application/octet-stream"
    assert page.headers["content-disposition"].startswith("attachment;")
    assert page.headers["x-content-type-options"] == "nosniff" and "sandbox" in page.headers["content-security-policy"]
    assert (get(run, "dist/latest").text, get(run, "dist/log").text) == ("hi\n", "logged\n")
    assert either_user.http.get(f"{run.api}/artifacts/~/logs/a.log", headers={"Range": "bytes=3-5"}).text == "ged"

    dist = unpacked(run, folder / "out", step="build") / "dist"
    assert (dist / "bin/app").stat().st_mode & 0o7777 == 0o750 and (dist / "empty").is_dir()
    assert os.readlink(dist / "latest") == "bin/app" and (dist / "log").read_text() == "logged\n"
    assert (dist / os.fsdecode(b"\xff")).read_text() == "raw\n"
    assert (dist / ("n" * 200)).read_text().split() == [str(n + 1) for n in range(300000)]


def test_links_lead_out_of_neither_the_service_nor_the_tar(service, folder):
    (outside := folder / "outside").mkdir()
    (outside / "private").write_text("private")
    run = service.run(f"""
        async def build():
            links = 'ln -s "$OUT/private" abs; ln -s "$OUT" dir; ln -s ../../../x up; ln -s .. top; ln -s top/.. chain; ln -s loop loop; ln -s . swapped'
            await run_in_sandbox(ws, "mkdir d; cd d; " + links, env={{"OUT": {str(outside)!r}}}, artifacts=["d"])
            await run_in_sandbox(ws, "rm d/swapped; mkdir d/swapped; ln -s ../.. d/swapped/up", artifacts=["d/swapped/*"])
        await step.do("../build", build)
        await step.run("through", ws, "true", artifacts=["d/dir/private", "d/dir/*", "../../etc"])
    """)
    error = run.error()
    assert "'d/dir/private': no file matches" in error and "'../../etc' is outside the workspace" in error
    assert "lead out of /ci are listed, but not downloaded: 'd/abs'; 'd/dir'; 'd/up'" in run.log("../build")
    for path in ("d/abs", "d/dir/private", "d/loop", "d/top", "d", "%2e%2e/%2e%2e/%2e%2e/lock"):
        assert get(run, path).status_code == 404, path
    out = unpacked(run, folder / "out")
    links = {str(path.relative_to(out)): os.path.realpath(path) for path in out.rglob("*") if path.is_symlink()}
    assert set(links) == {f"_build/d/{name}" for name in ("top", "chain", "loop", "swapped/up")}
    assert all(target.startswith(f"{out}/_build") for target in links.values())


def test_a_pattern_that_matches_nothing_fails_only_a_command_that_had_succeeded(service):
    run = service.run("""
        await step.all(
            good=step.run("good", ws, "touch a; mkdir empty", artifacts=["a", "dist/*.whl", "empty"]),
            bad=step.run("bad", ws, "touch core; exit 3", artifacts=["dist/*.whl", "core"]),
        )
    """)
    run.error()
    assert run.step("good")["error"] == "artifacts='dist/*.whl': no file matches; artifacts='empty': no file matches"
    assert run.step("bad")["error"].endswith("exited with code 3") and "'dist/*.whl': no file" in run.log("bad")
    assert sorted(listed(run)) == [("bad", "core"), ("good", "a")]


def test_steps_that_keep_the_same_path_are_told_apart(service, folder):
    run = service.run("""
        for n, name in enumerate(["linux", "loop", "loop"]):
            await step.run(name, ws, f"echo {n} > out", artifacts=["out"])
    """)
    run.output()
    first = get(run, limit=2).json()
    assert len(first["items"]) == 2 and get(run, limit=2, cursor=first["next"]).json()["next"] is None
    assert listed(run, cursor=first["next"]) == [("loop", "out")]
    assert get(run, "out").status_code == get(run, "out", step="loop").status_code == 409
    assert "'loop' (number 3)" in get(run, step="loop", format="tar").json()["detail"]
    assert (get(run, "out", step="linux").text, get(run, "out", step=3).text) == ("0\n", "2\n")
    out = unpacked(run, folder / "out")
    assert {path.parent.name: path.read_text() for path in out.glob("*/out")} == {
        "linux": "0\n",
        "loop@2": "1\n",
        "loop@3": "2\n",
    }
    assert (get(run, step="nope").status_code, get(run, cursor="x").status_code) == (404, 422)
    assert service.http.get("/api/v1/runs/nope/artifacts").status_code == 404


def test_only_the_last_attempt_of_a_step_that_was_not_discarded_counts(service):
    run = service.run("""
        name = (await step.wait_for_event("name", type="name")).payload
        def build(context):
            return run_in_sandbox(ws, f"echo > {name}{context.attempt}.out; test {context.attempt} = 2", artifacts=["*.out"])
        await step.do("build", build, retries=Retry(1, delay=0))
    """)
    run.send("name", "a").output()
    assert listed(run) == [("build", "a2.out")] and bytes_on_disk(run) == 1
    run.do("restart", from_step="name").parked()
    assert listed(run) == [] and get(run, "a2.out").status_code == 404
    run.send("name", "b").output()
    assert listed(run) == [("build", "b2.out")] and bytes_on_disk(run) == 1


def test_a_retried_step_does_not_show_what_it_kept_before(service):
    run = service.run('await step.run("build", ws, "touch $RANDOM$RANDOM.out; false", artifacts=["*.out"])')
    run.error()
    [before] = listed(run)
    run.do("retry").error()
    [after] = listed(run)
    assert after != before


def test_a_tracked_file_is_kept_as_it_was_at_its_commit(service):
    project = service.project('await step.run("keep", ws, "true", artifacts=["notes"])', {"notes": "one"})
    (first := project.push()).output()
    project.commit(files={"notes": "two"})
    (second := project.push()).output()
    assert (get(first, "notes").text, get(second, "notes").text) == ("one", "two")


def test_a_cache_hit_keeps_its_artifacts(service):
    project = service.project('await step.run("build", ws, "cp in out", inputs=["in"], artifacts=["out"])', {"in": "x"})
    project.push().output()
    (run := project.push()).output()
    assert run.step("build")["cached"] and get(run, "out").text == "x"


def test_artifacts_are_limited_per_run_and_last_as_long_as_it(start):
    service = start(max_artifact_bytes=1000)
    run = service.run("""
        await asyncio.gather(*(step.run(name, ws, f"head -c 600 /dev/zero > {name}", artifacts=[name]) for name in "ab"))
    """)
    assert "1200 bytes, over the limit of 1000 (DYNWF_MAX_ARTIFACT_BYTES)" in run.error()
    [(_, path)] = listed(run)
    assert bytes_on_disk(run) == 600

    service.clock.skip(8 * DAY)
    wait_for(lambda: not (service.data / "work/runs" / run.id).exists())
    (left_over := service.data / "work/artifacts/of-a-deleted-run").mkdir()
    service.stop()
    service.start()
    wait_for(lambda: not left_over.exists())
    assert get(run, path).content == bytes(600)
    service.clock.skip(30 * DAY)
    wait_for(lambda: not os.listdir(service.data / "work/artifacts"))


def test_a_command_that_is_collected_twice_is_kept_once(start):
    service = start(Forked, DYNWF_MAX_ARTIFACT_BYTES="100")
    run = service.run(
        """
        async def build():
            await run_in_sandbox(ws, "cp r.xml out", artifacts=["out"], junit="out")
            await run_in_sandbox(ws, "echo collected; sleep 1")
        await step.do("build", build)
        """,
        {"r.xml": (report := '<testsuite><testcase classname="a" name="b"/></testsuite>')},
    )
    run.until_logged("collected")
    service.crash()
    service.start()
    run.output()
    assert listed(run) == [("build", "out")] and bytes_on_disk(run) == len(report) and get(run, "out").text == report
    assert len(service.http.get(f"{run.api}/tests").json()["items"]) == 1
