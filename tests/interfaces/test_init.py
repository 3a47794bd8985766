"""`dynwf init`, and the types that its pipelines and ours rely on."""

import ast
import json
import subprocess
import sys

import pytest
from typer.testing import CliRunner

from ci_service.cli.main import app
from ci_service.local.mistakes import find_mistakes
from tests.interfaces.test_docs import ROOT, blocks
from tests.support.services import DYNWF

LOCK = json.dumps({"name": "app", "lockfileVersion": 3, "packages": {"": {"name": "app"}}})
SCRIPTS = json.dumps(
    {"name": "app", "scripts": {"test": "node test.js", "type-check": "true", "fmt:check": "true", "deploy": "false"}}
)
PYPROJECT = '[project]\nname = "app"\ndependencies = ["six>=1"]\n[dependency-groups]\ndev = ["ruff", "pytest"]\n'
CRATE = '[package]\nname = "app"\nversion = "0.1.0"\nedition = "2021"\n'
PROJECTS = {
    "npm": (
        {"package.json": SCRIPTS, "package-lock.json": LOCK, "test.js": ""},
        ['"npm ci", inputs=["package.json", "package-lock.json"]', "type_check=", "fmt_check="],
    ),
    "pnpm": ({"package.json": SCRIPTS, "pnpm-lock.yaml": ""}, ["pnpm install --frozen-lockfile", "pnpm run test"]),
    "yarn": ({"package.json": SCRIPTS, "yarn.lock": "__metadata:"}, ["yarn install --immutable"]),
    "hook": ({"package.json": '{"scripts": {"prepare": "tsc"}}', "package-lock.json": LOCK}, ['"npm ci", caches=']),
    "pip": (
        {"requirements.txt": "-r more/base.txt\n", "more/base.txt": "mypy==1\n"},
        ['inputs=["requirements.txt", "more/base.txt"]', "mypy ."],
    ),
    "pyproject": (
        {"pyproject.toml": PYPROJECT, "tests/test_a.py": ""},
        ["--group dev", 'inputs=["pyproject.toml"]', "--editable .", "-m pytest"],
    ),
    "uv": ({"pyproject.toml": PYPROJECT, "uv.lock": ""}, ["uv sync --frozen", "ruff check"]),
    "rust": ({"Cargo.toml": CRATE, "src/lib.rs": ""}, ['"cargo test", caches=']),
    "cmake": ({"CMakeLists.txt": "project(app C)\ninclude(CTest)\n"}, ['caches=["_build"]', "ctest --test-dir"]),
    "go": ({"go.mod": "module app\n", "go.sum": ""}, ["go mod download", "go vet ./..."]),
}


def init(folder, files, *arguments):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text, encoding="utf-8-sig", newline="\r\n")
    return CliRunner().invoke(app, ["init", str(folder), *arguments])


@pytest.mark.parametrize("name", PROJECTS)
def test_it_uses_what_the_project_has(folder, name):
    files, expected = PROJECTS[name]
    assert init(folder, files).exit_code == 0
    source = ast.unparse(ast.parse((folder / ".dynwf/ci.py").read_text())).replace("'", '"')
    assert [text for text in expected if text not in source] == [] and "deploy" not in source


@pytest.mark.parametrize("setting", ["", "line-length = 79", "line-length = 140"])
@pytest.mark.parametrize("lock", ["uv.lock", "requirements-testing.txt"])
def test_the_projects_own_linter_and_formatter_accept_it(folder, setting, lock):
    config = f'{PYPROJECT}tests = ["mypy"]\ntyping = []\n[tool.ruff]\n{setting}\nlint.select = ["E", "F", "I", "W"]\n'
    init(folder, {"pyproject.toml": config, lock: "", "tests/test_a.py": "", "CMakeLists.txt": ""})
    (folder / "pyproject.toml").write_text(config)
    for verb in (["check"], ["format", "--diff"]):
        subprocess.run([DYNWF.with_name("ruff"), *verb, "--no-cache", ".dynwf/ci.py"], cwd=folder, check=True)
    assert not find_mistakes("ci.py", (folder / ".dynwf/ci.py").read_bytes())


def test_its_pipeline_passes_and_then_hits_the_cache(service):
    project = service.project(files=PROJECTS["npm"][0])
    assert init(project.path, {}).exit_code == 0
    for cached in (False, True):
        project.commit(files={"test.js": f"// {cached}"})
        run = project.push()
        run.output()
        assert run.step("install")["cached"] is cached and run.step("test")["status"] == "complete"


@pytest.mark.parametrize(
    ("files", "arguments", "message"),
    [
        ({}, [], "found no project"),
        ({"go.mod": "module a"}, ["--language", "rust"], "none of Cargo.toml"),
        ({"go.mod": "module a"}, ["--language", "cobol"], "one of python, node, rust, go"),
        ({"go.mod": "module a", "package.json": "{}"}, [], "node and go; choose one"),
        ({"package.json": "{"}, [], "package.json is broken"),
        ({"package.json": '{"scripts": []}'}, [], "`scripts` in package.json is broken"),
        ({"pyproject.toml": "[project"}, [], "pyproject.toml is broken"),
        ({"Cargo.toml": ""}, [], "neither [package]"),
        ({"go.mod": ""}, [], "no `module` line"),
    ],
)
def test_it_says_what_is_wrong(folder, files, arguments, message):
    result = init(folder, files, *arguments)
    assert result.exit_code == 1 and message in result.output and not (folder / ".dynwf").exists()


def test_it_overwrites_only_by_force(folder):
    assert "--force" in init(folder, {"go.mod": "module a", ".dynwf/ci.py": "mine"}).output
    assert (folder / ".dynwf/ci.py").read_text("utf-8-sig") == "mine"
    assert init(folder, {"package.json": "{}"}, "--force", "--language", "go").exit_code == 0
    assert "go test" in (folder / ".dynwf/ci.py").read_text()


def test_pipelines_pass_strict_mypy_and_misspellings_do_not(tmp_path):
    example = blocks("testing.md", "python")[0]
    sources = {path.parents[1].name: path.read_text() for path in ROOT.glob("repo_fixtures/*/.dynwf/ci.py")}
    for name, (files, _) in PROJECTS.items():
        init(tmp_path / name, files)
        sources[f"init_{name}"] = (tmp_path / name / ".dynwf/ci.py").read_text()
    sources |= {
        "manual": example + '    branches = ["main"]\n    schedules = {"a": "@daily", "b": ("@daily", "UTC")}\n',
        "tenant": "from dynwf import *\nclass T(WorkflowEntrypoint[int]):\n"
        "    async def run(self, event: WorkflowEvent[int], step: WorkflowStep) -> int:\n        return event.payload\n",
        "bad_option": example.replace("retries=", "retrys="),
        "bad_field": example.replace("change.branch", "change.brnach"),
        "bad_attribute": example + '    cancel_superseded = "yes"\n',
    }
    for name, source in sources.items():
        (tmp_path / f"{name}.py").write_text(source)
    argv = [sys.executable, "-m", "mypy", "--strict", "--config-file=", "--cache-dir=/dev/null", *tmp_path.glob("*.py")]
    printed = subprocess.run(argv, cwd=ROOT, capture_output=True, text=True).stdout
    failed = {line.partition(".py:")[0].rpartition("/")[2] for line in printed.splitlines() if ": error:" in line}
    assert failed == {"bad_option", "bad_field", "bad_attribute"}, printed
