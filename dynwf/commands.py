"""Running commands, and reporting on them."""

import html
import re
import textwrap
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, TypedDict, Unpack

from dynwf.bindings import Pending, invoke
from dynwf.durations import Duration, to_seconds
from dynwf.errors import CommandFailed, StepFailed
from dynwf.records import CommandResult, Image, Service, Workspace

Command = str | Sequence[str]

_LISTS = ("secrets", "inputs", "caches", "artifacts")
_TERMINAL_CODES = re.compile(r"\x1b\[[0-?]*[ -/]*[@-~]")


class CommandOptions(TypedDict, total=False):
    env: Mapping[str, str]
    cwd: str
    ok_codes: Sequence[int]
    check: bool
    secrets: Sequence[str]
    github_token: Mapping[str, str]
    network: bool
    grace: Duration
    tools: Mapping[str, str]
    image: str | Image
    services: Mapping[str, Service]
    runs_on: str
    cpus: float
    memory: int | str
    inputs: Sequence[str | CommandResult]
    cache_version: str | int
    caches: Sequence[str]
    artifacts: Sequence[str]
    junit: str | Sequence[str]
    copy: bool


def check_options(kind: str, given: Iterable[str], known: Mapping[str, object]) -> None:
    for name in given:
        if name not in known:
            raise TypeError(f"unknown {kind} option {name!r}; the options are {', '.join(known)}")


def run_in_sandbox(ws: Workspace, command: Command, **options: Unpack[CommandOptions]) -> Pending[CommandResult]:
    """Runs a list as an argv, or a string under `bash -eo pipefail`. Call it inside a step."""
    check_options("command", options, CommandOptions.__annotations__)
    given: dict[str, Any] = {**options}
    if "grace" in given:
        given["grace"] = to_seconds(given["grace"])
    given |= {name: [given[name]] for name in _LISTS if isinstance(given.get(name), str)}
    if isinstance(command, str) and command.startswith("\n"):  # Or a here-document in it would never end.
        command = textwrap.dedent(command[1:])
    return invoke("run_in_sandbox", "sandbox", "run", ws, command, given)


def read_file(ws: Workspace, path: str) -> Pending[str]:
    """The text of a file as this step sees it, with secrets masked. Call it inside a step."""
    return invoke("read_file", "sandbox", "read_file", ws, path)


def build_image(
    ws: Workspace,
    *,
    tag: str,
    dockerfile: str = "Dockerfile",
    context: str = ".",
    build_args: Mapping[str, str] | None = None,
    push: bool = False,
) -> Pending[Image]:
    """Builds from the files that this step sees. `dockerfile` is relative to `context`. Call it inside a step."""
    options = {"tag": tag, "dockerfile": dockerfile, "context": context, "build_args": build_args or {}, "push": push}
    return invoke("build_image", "images", "build", ws, **options)


def summarise(**results: object) -> str:
    """A Markdown table of steps' results or failures, then the end of each failed command's log."""
    rows, logs = ["| step | result | time |", "| --- | --- | --- |"], []
    for name, outcome in _flattened(results):
        label = as_text(name)
        result = outcome.result if isinstance(outcome, CommandFailed) else outcome
        if isinstance(result, CommandResult):
            verdict = "✅ passed" if result.ok else f"❌ exit code {result.exit_code}"
            rows.append(f"| {label} | {verdict} | {'cached' if result.cached else f'{result.duration:.1f} s'} |")
            if not result.ok:
                logs.append(f"\n<details><summary>{html.escape(name)}</summary>\n\n{fenced(result.tail)}\n\n</details>")
        elif isinstance(result, StepFailed):
            rows.append(f"| {label} | ❌ {as_text(str(result))} | |")
        else:
            rows.append(f"| {label} | ✅ done | |")
    return "\n".join(rows + logs)


def _flattened(results: Mapping[str, object], prefix: str = "") -> Iterator[tuple[str, object]]:
    """A branch that is itself a `step.all` has a row for each of its own."""
    for name, outcome in results.items():
        inner = outcome.results if isinstance(outcome, StepFailed) else outcome
        if isinstance(inner, dict) and any(isinstance(x, CommandResult | StepFailed) for x in inner.values()):
            yield from _flattened(inner, f"{prefix}{name} / ")
        else:
            yield f"{prefix}{name}", outcome


def as_text(text: str) -> str:
    return re.sub(r"([\\`*_\[\]|~])", r"\\\1", html.escape(" ".join(text.split()), quote=False))


def fenced(log: str) -> str:
    text = _TERMINAL_CODES.sub("", log).strip()
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return f"{fence}\n{text}\n{fence}"
