"""Mistakes that show in a pipeline's text, on paths that a run might not reach for days."""

import ast
import inspect
import re
from collections.abc import Iterator
from typing import NamedTuple

from pyflakes import checker, messages

from dynwf import WorkflowStep
from dynwf.commands import CommandOptions
from dynwf.durations import to_seconds
from dynwf.step import RunOptions, StepOptions

_STEP_CALLS = [name for name in vars(WorkflowStep) if not name.startswith("_")]
_OPTIONS = {
    "step.do": StepOptions.__annotations__,
    "step.run": RunOptions.__annotations__,
    "run_in_sandbox": CommandOptions.__annotations__,
}
_EFFECTS = ("run_in_sandbox", "read_file", "build_image")
_SCOPES = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda, ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)
_OF_ACTIONS = re.compile(
    r"\$\{\{ *(?:github|matrix|secrets|inputs|needs|steps|env|vars|runner)\.[^}]*\}\}"
    r"|\$\{?GITHUB_(?:OUTPUT|ENV|PATH|STEP_SUMMARY)\b\}?"
)
_FATAL = (messages.UndefinedName, messages.UndefinedLocal)


class Mistake(NamedTuple):
    file: str
    line: int
    message: str


def find_mistakes(file: str, source: bytes) -> list[Mistake]:
    try:
        tree = ast.parse(source, file)
    except (SyntaxError, ValueError) as error:
        return [Mistake(file, getattr(error, "lineno", None) or 1, f"SyntaxError: {getattr(error, 'msg', error)}")]
    names = checker.Checker(tree, file).messages
    found = [(item.lineno, item.message % item.message_args) for item in names if isinstance(item, _FATAL)]
    others = set(_with_another_step(tree))
    for node in ast.walk(tree):
        if node in others and _called(node.value if isinstance(node, ast.Expr) else node).startswith("step."):
            continue
        if isinstance(node, ast.Call):
            found += _in_call(node)
        elif isinstance(node, ast.Expr) and (_is_effect(name := _called(node.value)) or name.startswith("step.")):
            found.append((node.lineno, f"{name}() is never awaited"))
        elif isinstance(node, ast.AsyncFunctionDef) and [arg.arg for arg in node.args.args][::2] == ["self", "step"]:
            found += _outside_steps(node)
    return [Mistake(file, line, message) for line, message in sorted(set(found))]


def _called(node: ast.AST) -> str:
    return ast.unparse(node.func).removeprefix("dynwf.") if isinstance(node, ast.Call) else ""


def _is_effect(name: str) -> bool:
    return name in _EFFECTS or name.startswith("self.env.")


def _with_another_step(scope: ast.AST) -> Iterator[ast.AST]:
    """All that is in a scope which assigns to the name `step`, as `for step in plan` does."""
    own = list(ast.iter_child_nodes(scope))
    for node in own:
        if isinstance(node, _SCOPES):
            yield from _with_another_step(node)
        else:
            own.extend(ast.iter_child_nodes(node))
    if any(isinstance(node, ast.Name) and node.id == "step" and isinstance(node.ctx, ast.Store) for node in own):
        yield from own


def _in_call(call: ast.Call) -> Iterator[tuple[int, str]]:
    name = _called(call)
    owner, _, method = name.rpartition(".")
    if owner == "step" and method not in _STEP_CALLS:
        yield call.lineno, f"there is no {name}; there are {', '.join(_STEP_CALLS)}"
        return
    if name not in _OPTIONS and (owner != "step" or method == "all"):
        return
    keywords = {keyword.arg: keyword.value for keyword in call.keywords}
    if owner == "step":
        signature = inspect.signature(getattr(WorkflowStep, method))
        own = set(signature.parameters) - {"options"}
        if None not in keywords and not any(isinstance(arg, ast.Starred) for arg in call.args):
            try:
                signature.bind(None, *call.args, **{str(key): None for key in keywords})
            except TypeError as error:
                yield call.lineno, f"{name}(): {error}"
    else:
        own = {"ws", "command"}
    for key, value in keywords.items():
        if key and name in _OPTIONS and key not in (*own, *_OPTIONS[name]):
            yield value.lineno, f"{name}() has no option {key!r}; it has {', '.join(_OPTIONS[name])}"
    if name in ("step.run", "run_in_sandbox"):
        yield from _left_from_actions(call)
    lengths = [keywords.get(key) for key in ("timeout", "grace", "duration")]
    for length in (*lengths, *(call.args[1:2] if name == "step.sleep" else ())):
        if isinstance(length, ast.Constant) and isinstance(length.value, str):
            try:
                to_seconds(length.value)
            except ValueError as error:
                yield length.lineno, str(error)


def _left_from_actions(call: ast.Call) -> Iterator[tuple[int, str]]:
    texts = [node for node in ast.walk(call) if isinstance(node, ast.Constant) and isinstance(node.value, str)]
    given = {text.value for text in texts}  # As a key of `env`, for one.
    for text in texts:
        for word in _OF_ACTIONS.findall(str(text.value)):
            if word.strip("${}") not in given:
                yield text.lineno, f"only GitHub Actions has {word}"


def _outside_steps(function: ast.AST) -> Iterator[tuple[int, str]]:
    for node in ast.iter_child_nodes(function):
        if isinstance(node, ast.Lambda | ast.FunctionDef | ast.AsyncFunctionDef):
            continue
        if _is_effect(name := _called(node)):
            yield getattr(node, "lineno", 1), f'{name}() is outside a step; write step.do("name", lambda: {name}(...))'
        elif name in ("time.sleep", "asyncio.sleep") and not ast.unparse(node).endswith("(0)"):
            yield getattr(node, "lineno", 1), f"{name}() is outside a step; use step.sleep"
        yield from _outside_steps(node)
