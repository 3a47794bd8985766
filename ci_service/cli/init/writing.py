"""Finds out what a project is written in, and writes its pipeline."""

from collections.abc import Callable, Sequence
from pathlib import Path

from ci_service.cli.init import compiled, node, python
from ci_service.cli.init.project import Plan, Project
from ci_service.cli.init.template import render
from ci_service.errors import Conflict, Invalid

_LANGUAGES: dict[str, tuple[Sequence[str], Callable[[Project], Plan]]] = {
    "python": (("pyproject.toml", "setup.py", *python.LISTS), python.plan),
    "node": (("package.json",), node.plan),
    "rust": (("Cargo.toml",), compiled.rust),
    "go": (("go.mod",), compiled.go),
    "cmake": (("CMakeLists.txt",), compiled.cmake),
}


def write_pipeline(folder: Path, language: str | None, *, force: bool) -> str:
    """Returns what to tell the user."""
    if not folder.is_dir():
        raise Invalid(f"{folder} is not a folder")
    project, path = Project(folder.resolve()), folder / ".dynwf" / "ci.py"
    plan = _LANGUAGES[_choose(project, language)][1](project)
    try:
        path.parent.mkdir(exist_ok=True)
        if force:
            path.unlink(missing_ok=True)
        elif path.is_symlink() or path.exists():
            raise Conflict(f"{path} exists; pass --force to replace it")
        with path.open("x", encoding="utf-8") as file:
            file.write(render(plan))
    except OSError as error:
        raise Invalid(f"cannot write {path}: {error.strerror}") from None
    steps = ", ".join(step.name for step in plan.setup + plan.checks)
    advice = "" if plan.checks else "\nFound no tests or linters, so add a step for yours."
    if project.present(".github/workflows/*.y*ml"):
        advice += "\nIt is not made from .github/workflows. To port those, see dynwf's docs/github-actions.md."
    return f"Wrote {path} for {plan.kind}: {steps}.{advice}\nTry it with `dynwf run`."


def _choose(project: Project, language: str | None) -> str:
    if language is not None and language not in _LANGUAGES:
        raise Invalid(f"--language is one of {', '.join(_LANGUAGES)}, not {language!r}")
    wanted = [language] if language else list(_LANGUAGES)
    found = [name for name in wanted if project.present(*_LANGUAGES[name][0])]
    if not found:
        files = ", ".join(file for name in wanted for file in _LANGUAGES[name][0][:3])
        raise Invalid(f"found no project in {project.folder}: it has none of {files}")
    found = [name for name in found if name != "cmake"] or found  # Beside another, it builds an extension for that.
    if len(found) > 1:
        raise Invalid(f"this project has {' and '.join(found)}; choose one with --language")
    return found[0]
