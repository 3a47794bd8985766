"""`inputs=` and `caches=`."""

import pytest

from tests.support.services import DYNWF, Forked
from tests.support.waiting import wait_for

INSTALL = """
    install = await step.run("install", ws, "mkdir deps; echo $RANDOM$RANDOM | tee deps/id ~/id; cat lock > deps/lock", inputs=["lock"])
    return [install.cached, install.stdout, (await step.run("use", ws, "cat deps/id ~/id deps/lock source")).stdout]
"""
COUNTER = 'return (await step.run("build", ws, "mkdir -p target; echo -n x >> target/n; cat target/n", caches=["target"])).stdout'


def test_a_hit_restores_the_files_and_the_result_until_an_input_changes(either_user):
    project = either_user.project(INSTALL, {"lock": "1", "source": "a"})
    cached, made, seen = project.push().output()
    assert (cached, seen) == (False, f"{made}{made}1a")
    project.commit(files={"source": "b"})
    hit = project.push()
    assert (
        hit.output() == [True, made, f"{made}{made}1b"]
        and hit.step("install")["cached"]
        and not hit.step("use")["cached"]
    )
    project.commit(files={"lock": "2"})
    cached, remade, seen = project.push().output()
    assert (cached, seen) == (False, f"{remade}{remade}2b")


def test_a_cached_command_sees_only_its_inputs(service):
    body = """
        await step.run("earlier", ws, "touch stray; echo edited > src/a.c")
        script = "find . /ci-git -mindepth 1 ! -type d | sort | xargs; cat src/a.c; env | grep -c DYNWF_ || true"
        return (await step.run("look", ws, script, inputs=["src/**/*.c", "conf"])).stdout
    """
    files = {"src/a.c": "a\n", "src/x/b.c": "", "src/c.h": "", "conf/.rc": "", "other": ""}
    assert service.run(body, files).output() == "./conf/.rc ./src/a.c ./src/x/b.c\na\n0\n"


@pytest.mark.parametrize(
    "change", ['"true ", ', '"true", env={"A": "1"}, ', '"true", cache_version=2, ', '"true", network=False, ']
)
def test_the_key_covers_the_command_and_its_options(service, change):
    body = 'return [(await step.run("a", ws, CHANGE inputs=["f"])).cached for _ in range(2)]'
    project = service.project(body.replace("CHANGE", '"true",'), {"f": ""})
    assert project.push().output() == [False, True]
    project.commit(body.replace("CHANGE", change))
    assert project.push().output() == [False, True]


def test_the_key_covers_the_files_of_earlier_results(service):
    project = service.project(
        """
        made = await step.run("generate", ws, "cut -c1 spec > generated")
        built = await step.run("build", ws, "cat generated", inputs=[made])
        return [built.cached, built.stdout]
        """,
        {"spec": "a1"},
    )
    outputs = [project.push().output()]
    for spec in ("a2", "b1"):
        project.commit(files={"spec": spec})
        outputs.append(project.push().output())
    assert outputs == [[False, "a\n"], [True, "a\n"], [False, "b\n"]]


def test_a_failure_is_not_cached_and_a_pattern_must_match(service):
    body = 'return [(await step.run("a", ws, "false", inputs=["f"], check=False)).cached for _ in range(2)]'
    assert service.run(body, {"f": ""}).output() == [False, False]
    assert (
        "the input '*.lock' matches no tracked file"
        in service.run('await step.run("a", ws, "true", inputs=["*.lock"])').error()
    )


def test_a_ref_reads_the_default_branchs_caches_and_writes_only_its_own(service):
    project = service.project(COUNTER)
    project.git("branch", "feature")
    project.git("tag", "main")
    refs = ["heads/feature", "heads/main", "heads/main", "tags/main", "heads/feature", "heads/main"]
    assert [len(project.push(f"refs/{ref}").output()) for ref in refs] == [1, 1, 2, 3, 2, 3]
    assert service.run(COUNTER).output() == "x"


def test_what_descends_from_a_secret_is_cached_only_for_runs_that_may_have_it(service):
    project = service.project("""
        if change.branch == "main":
            await step.run("login", ws, "echo $KEY > ~/token", secrets=["KEY"])
        return (await step.run("build", ws, "mkdir -p ~/c; ls ~/c; cp ~/token ~/c || true", caches=["~/c"])).stdout.split()
    """)
    project.secret("KEY", "a-secret")
    project.git("branch", "feature")
    refs = ("main", "main", "feature")
    assert [project.push(f"refs/heads/{ref}").output() for ref in refs] == [[], ["token"], []]


def test_a_changed_source_is_newer_than_the_restored_folder_even_on_an_older_commit(either_user):
    makefile = "all: target/a target/b\ntarget/%: %\n\t@mkdir -p target; cp $< $@; echo made $@\n"
    body = """
        made = await step.run("build", ws, "make -s", caches=["target"])
        return [made.stdout, (await step.run("use", ws, "make -s; cat target/a target/b")).stdout]
    """
    project = either_user.project(body, {"Makefile": makefile, "a": "1", "b": "1"})
    first = project.sha
    assert project.push().output() == ["made target/a\nmade target/b\n", "11"]
    project.commit(files={"a": "2"})
    assert project.push().output() == ["made target/a\n", "21"]
    project.git("reset", "--hard", first)
    assert project.push().output() == ["made target/a\n", "11"]


def test_a_source_from_an_older_cached_command_never_passes_for_built(service):
    body = """
        await step.run("generate", ws, "cp spec source", inputs=["spec"])
        script = "mkdir -p target; if [ source -nt target/out ]; then cp source target/out; fi; cat target/out"
        return (await step.run("build", ws, script, caches=["target"])).stdout
    """
    project, built = service.project(body), []
    for spec in "121":
        project.commit(files={"spec": spec})
        built.append(project.push().output())
    assert built == ["1", "2", "1"]


def test_only_a_success_is_carried_over(service):
    project = service.project(COUNTER.replace('cat target/n"', 'cat target/n; test ! -e fail"'))
    project.push().output()
    project.commit(files={"fail": ""})
    project.push().error()
    project.commit(files={"fail": None})
    assert project.push().output() == "xx"


def test_eviction_keeps_to_the_cap_but_spares_what_an_unfinished_run_has(start):
    service = start(max_cache_bytes=2_500_000)
    project = service.project("""
        await step.run("install", ws, "head -c 1000000 /dev/urandom > blob", inputs=["lock"])
        if change.message == "park\\n":
            await step.wait_for_event("go", type="go")
        return (await step.run("use", ws, "wc -c < blob")).stdout
    """)
    project.commit(files={"lock": "parked"}, message="park")
    parked, finished = project.push().parked(), []
    for number in range(3):
        project.commit(files={"lock": str(number)})
        finished.append(project.push())
        finished[-1].output()
    wait_for(lambda: len(list((service.data / "work/cache").iterdir())) == 2)
    assert parked.send("go").output() == "1000000\n"
    assert finished[0].post("restart", from_step="use").status_code == 409


MAKE = "mkdir -p FOLDER; if [ source -nt FOLDER/out ]; then cp source FOLDER/out; fi"


def test_a_later_steps_cache_never_covers_what_this_run_has_built(service):
    body = f"""
        await step.run("build", ws, {MAKE.replace("FOLDER", "target")!r}, caches=["target"])
        await step.run("test", ws, "touch target/tested; test ! -e fail", caches=["target"])
        return (await step.run("ship", ws, "cat target/out")).stdout
    """
    project = service.project(body, {"source": "1"})
    project.push().output()
    project.commit(files={"source": "2", "fail": ""})
    project.push().error()
    project.commit(files={"fail": None})
    assert project.push().output() == "2"


@pytest.mark.parametrize("folder", ["target", "~/target"])
def test_a_source_that_a_step_no_longer_rewrites_is_built_again(service, folder):
    body = f"""
        await step.run("prepare", ws, "if [ -e patch ]; then cp patch source; fi")
        return (await step.run("build", ws, "{MAKE}; cat FOLDER/out", caches=["FOLDER"])).stdout
    """
    project = service.project(body.replace("FOLDER", folder), {"source": "plain", "patch": "patched"})
    assert project.push().output() == "patched"
    project.commit(files={"patch": None})
    assert project.push().output() == "plain"


def test_a_replaced_secret_ends_the_entries_that_may_hold_it(service):
    project = service.project("""
        await step.run("login", ws, "echo $KEY > ~/token", secrets=["KEY"], inputs=[])
        return (await step.run("show", ws, "cat ~/token; wc -c < ~/token")).stdout
    """)
    for value in ("the-first-value", "the-second-value"):
        project.secret("KEY", value)
        assert project.push().output() == f"***\n{len(value) + 1}\n"
    assert project.push().until_step("show", "complete").step("login")["cached"]


def test_a_cached_commands_own_caches_warm_it_and_reach_no_later_step(service):
    body = """
        script = "mkdir -p ~/store; ls ~/store; touch ~/store/$(cat lock)"
        install = await step.run("install", ws, script, inputs=["lock"], caches=["~/store"])
        return [install.stdout, (await step.run("later", ws, "ls ~")).stdout]
    """
    project = service.project(body, {"lock": "a"})
    assert project.push().output() == ["", ""]
    project.commit(files={"lock": "b"})
    assert project.push().output() == ["a\n", ""]


def test_a_later_step_keeps_its_downloads_and_the_folders_that_no_earlier_step_made(service):
    body = """
        def run(name, folders):
            script = f"for f in {' '.join(folders)}; do mkdir -p $f; echo $(ls $f); touch $f/{name}$(cat round); done"
            return step.run(name, ws, f"{script}; echo {name} > ~/.npm/index", caches=folders)

        await run("a", ["~/.npm", "target"])
        later, _ = await asyncio.gather(run("b", ["~/.npm", "target", "own"]), run("c", ["~/.npm"]))
        await step.run("joined", ws, "true")
        return later.stdout.splitlines()
    """
    project = service.project(body, {"round": "1"})
    assert project.push().output() == ["a1 index", "a1", ""]
    project.commit(files={"round": "2"})
    run = project.push()
    assert run.output() == ["a1 a2 b1 index", "a1 a2", "b1"] and run.step("joined")["conflicts"] == []
    assert "has made target, so" in run.log("b") and "restored ~/.npm, own from" in run.log("b")


def test_downloads_are_carried_into_a_runs_first_command(service):
    body = 'return (await step.run("a", ws, "mkdir -p ~/.npm; ls ~/.npm; touch ~/.npm/x", caches=["~/.npm"])).stdout'
    project = service.project(body)
    assert [project.start(ref="main").output() for _ in range(2)] == ["", "x\n"]


BACKEND = """
import zipfile
def build_wheel(folder, *settings):
    with zipfile.ZipFile(f"{folder}/app-1-py3-none-any.whl", "w") as wheel:
        wheel.write("app.txt")
        wheel.writestr("app-1.dist-info/METADATA", "Metadata-Version: 2.1\\nName: app\\nVersion: 1\\n")
        wheel.writestr("app-1.dist-info/WHEEL", "Wheel-Version: 1.0\\nRoot-Is-Purelib: true\\n")
        wheel.writestr("app-1.dist-info/RECORD", "")
    return "app-1-py3-none-any.whl"
"""


def test_uv_never_installs_an_earlier_commits_build_of_the_project(start):
    service = start(Forked, DYNWF_TOOLCHAINS=str(DYNWF.parent))
    config = (
        '[project]\nname="app"\nversion="1"\n[build-system]\nrequires=[]\nbuild-backend="backend"\nbackend-path=["."]'
    )
    script = f"{DYNWF.with_name('uv')} sync --no-editable --offline; cat .venv/lib/*/site-packages/app.txt"
    project = service.project(
        f'return (await step.run("a", ws, {script!r}, caches=["~/.cache/uv"])).stdout',
        {"pyproject.toml": config, "backend.py": BACKEND, "app.txt": "old"},
    )
    assert project.push().output() == "old"
    project.commit(files={"app.txt": "new"})
    run = project.push()
    assert run.output() == "new" and "restored ~/.cache/uv" in run.log("a")
