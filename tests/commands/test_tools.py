"""`tools=`, and the programs that a step installs for later ones."""

import pytest

from ci_service.errors import Invalid
from ci_service.sandboxes.tool_versions import ToolVersions


def install(root, name, program="python"):
    path = root / name / "bin" / program
    path.parent.mkdir(parents=True)
    path.write_text(f"#!/bin/sh\necho {name}\n")
    path.chmod(0o755)


@pytest.mark.parametrize(
    ("wanted", "chosen"),
    [
        ("3.1", "3.1.5"),
        ("3.12", "cpython-3.12.10-linux-x86_64-gnu"),
        ("3.12.9", "v3.12.9"),
        ("3", "3.13.0"),
        ("3.13.1t", "3.13.1t"),
        ("pypy-3.12.11", "pypy-3.12.11"),
    ],
)
def test_the_newest_that_fits_is_chosen(tmp_path, wanted, chosen):
    for name in ("3.1.5", "v3.12.9", "cpython-3.12.10-linux-x86_64-gnu", "pypy-3.12.11", "3.13.0", "3.13.1t"):
        install(tmp_path, name)
    install(tmp_path, "3.14.0", program="ruby")
    versions = ToolVersions([(tmp_path, "*")])
    assert versions.folder_of("python", wanted) == tmp_path / chosen / "bin"
    with pytest.raises(Invalid, match=r"python 3\.14, .* 3\.1\.5, 3\.12\.10, 3\.12\.9, 3\.13\.0, 3\.13\.1t, pypy"):
        versions.folder_of("python", "3.14")


def test_a_command_gets_its_version_and_so_does_its_cache(start, tmp_path):
    for name in ("lang-1.0", "lang-2.0"):
        install(tmp_path / "tools", name, "lang")
    body = """
        run = lambda version: step.run("a", ws, ["lang"], tools={"lang": version}, inputs=["lock"])
        return [(result.stdout, result.cached) for result in [await run("1"), await run("2"), await run("1")]]
    """
    service = start(toolchains=[tmp_path / "tools"])
    project = service.project(body, {"lock": ""})
    assert project.push().output() == [["lang-1.0\n", False], ["lang-2.0\n", False], ["lang-1.0\n", True]]
    install(tmp_path / "tools", "lang-1.1", "lang")
    assert project.start(ref="main").output()[:2] == [["lang-1.1\n", False], ["lang-2.0\n", True]]
    project.commit('await step.run("a", ws, "true", tools={"lang": "3"})')
    assert "lang 3, and the versions to choose from here are: 1.0, 1.1, 2.0." in project.push().error()


def test_a_program_that_a_step_installs_at_home_is_found_by_the_next(service):
    run = service.run("""
        await step.run("install", ws, "mkdir -p ~/.local/bin; cp /bin/echo ~/.local/bin/installed")
        return (await step.run("use", ws, ["installed", "found"])).stdout
    """)
    assert run.output() == "found\n"


def test_no_folder_above_home_is_a_strangers_and_the_root_stays_closed(either_user):
    run = either_user.run('return (await step.run("a", ws, "stat -c %U / /ci ~; ! touch /new")).stdout')
    assert run.output() == "ci\nci\nci\n" and "Read-only file system" in run.log("a")
