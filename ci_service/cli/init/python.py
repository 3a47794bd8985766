"""Python, with uv or pip."""

import re
import shlex

from ci_service.cli.init.project import Plan, Project, Step, Table

_FOR_CHECKS = ("dev", "test", "tests", "testing", "lint", "typing")
LISTS = (
    "requirements.txt",
    *(form.format(name) for form in ("requirements-{}.txt", "requirements_{}.txt") for name in _FOR_CHECKS),
    *(f"{name}-requirements.txt" for name in _FOR_CHECKS),
)
_INCLUDE = re.compile(r"^(?:-r|-c|--requirement|--constraint)[ =]*(\S+)", re.MULTILINE)
_LOCAL = re.compile(r"^(?:-e|--editable)?[ =]*(?:\.|file:|[\w-]+/)|@ *file:", re.MULTILINE)
_STYLE_FILES = ("pyproject.toml", "ruff.toml", ".ruff.toml", ".flake8", "setup.cfg", "tox.ini")
_WIDTH = re.compile(r"^(?:max[-_])?line[-_]length *= *(\d{2,3})\b", re.MULTILINE)
_PIP, _PIP_CACHE = ".venv/bin/pip install", {"caches": ["~/.cache/pip"]}


def plan(project: Project) -> Plan:
    config = project.toml("pyproject.toml")
    about, groups, tools = config.table("project"), config.table("dependency-groups"), config.table("tool")
    extras = about.table("optional-dependencies")
    used_extras, used_groups = ([name for name in _FOR_CHECKS if name in table] for table in (extras, groups))
    own = about.texts("dependencies") + [need for name in used_extras for need in extras.texts(name)]
    needs = [need for name in used_groups for need in _group(groups, name, set())]
    if project.present("uv.lock") or ("uv" in tools and not project.present(*LISTS)):
        flags = "".join([*(f" --extra {x}" for x in used_extras), *(f" --group {x}" for x in used_groups)])
        needs += own + tools.table("uv").texts("dev-dependencies")
        return _plan("uv", _with_uv(project, tools.table("uv"), flags), project, tools, needs)
    lists = _with_included(project, project.present(*LISTS))
    needs += [line for name in lists for line in project.text(name).splitlines()]
    setup = [_with_pip(project, lists, used_groups, needs)]
    if "build-system" in config or project.present("setup.py") or (own and not lists):
        target = shlex.quote(f".[{','.join(used_extras)}]" if used_extras else ".")
        setup.append(Step("build", f"{_PIP} --editable {target}", _PIP_CACHE))
        needs += own
    return _plan("pip", setup, project, tools, needs)


def _plan(installer: str, setup: list[Step], project: Project, tools: Table, needs: list[str]) -> Plan:
    names = {found[0].lower() for need in needs if (found := re.match(r"[\w.-]+", need.strip()))}
    widths = [int(width) for name in _STYLE_FILES for width in _WIDTH.findall(project.text(name))]
    usual = 79 if "flake8" in names or project.present(".flake8") else 88
    return Plan(f"Python with {installer}", setup, _checks(project, tools, names), min(widths, default=usual))


def _with_uv(project: Project, uv: Table, flags: str) -> list[Step]:
    locked, cache = project.present("uv.lock"), {"caches": ["~/.cache/uv"]}
    if not locked:
        return [Step("install", f"uv sync{flags}", cache)]
    inputs = project.present("pyproject.toml", "uv.lock", "uv.toml", ".python-version")
    leave_out = "--no-install-local" if "sources" in uv else "--no-install-workspace"
    if "workspace" in uv:
        members = uv.table("workspace").texts("members")
        inputs, flags = inputs + project.present(*(f"{x}/pyproject.toml" for x in members)), f"{flags} --all-packages"
    install = Step("install", f"uv sync --frozen {leave_out}{flags}", {"inputs": inputs, **cache})
    return [install, Step("build", f"uv sync --locked{flags}", cache)]


def _with_pip(project: Project, lists: list[str], groups: list[str], needs: list[str]) -> Step:
    commands, wanted = ["python3 -m venv .venv"], [f"-r {name}" for name in project.present(*LISTS)]
    if groups:
        commands.append(f"{_PIP} 'pip>=25.1'")  # The first that reads dependency groups.
        wanted, lists = wanted + [f"--group {name}" for name in groups], [*lists, "pyproject.toml"]
    if wanted:
        commands.append(f"{_PIP} {' '.join(wanted)}")
    # A requirement that is a path depends on the sources, so its install cannot be skipped.
    inputs = {} if any(map(_LOCAL.search, needs)) else {"inputs": lists}
    return Step("install", " && ".join(commands), inputs | (_PIP_CACHE if wanted else {}))


def _with_included(project: Project, lists: list[str]) -> list[str]:
    for name in lists:  # It grows.
        for included in _INCLUDE.findall(project.text(name)):
            path = (project.folder / name).parent.joinpath(included).resolve()
            if path.is_relative_to(project.folder) and path.is_file():
                lists += {str(path.relative_to(project.folder))} - set(lists)
    return lists


def _group(groups: Table, name: str, seen: set[str]) -> list[str]:
    needs = groups.texts(name)
    for item in groups.get(name, []):
        if isinstance(item, dict) and (other := str(item.get("include-group"))) not in seen:
            needs += _group(groups, other, seen | {other})
    return needs


def _checks(project: Project, tools: Table, names: set[str]) -> list[Step]:
    checks = []
    if "ruff" in names:
        checks.append(Step("lint", ".venv/bin/ruff check --extend-exclude .dynwf"))
    elif "flake8" in names:
        checks.append(Step("lint", ".venv/bin/flake8 --extend-exclude .venv,.dynwf"))
    if "mypy" in names:
        has_targets = {"files", "packages", "modules"} & tools.table("mypy").keys()
        checks.append(Step("types", ".venv/bin/mypy" + ("" if has_targets else " ."), {"caches": [".mypy_cache"]}))
    if any(name.partition("-")[0] == "pytest" for name in names):
        if project.present("**/test_*.py", "**/*_test.py"):
            checks.append(Step("test", ".venv/bin/python -m pytest --junitxml=junit.xml", {"junit": "junit.xml"}))
    elif project.present("test*.py", "tests/__init__.py"):
        checks.append(Step("test", ".venv/bin/python -m unittest"))
    elif project.present("tests/test*.py"):
        checks.append(Step("test", ".venv/bin/python -m unittest discover -s tests"))
    return checks
