"""A plan as the text of a pipeline, laid out as the project's own formatter would leave it."""

import json
import re
import textwrap

from ci_service.cli.init.project import Plan, Step

_INDENT = "    "
_BODY = _INDENT * 2
_HEAD = """\
from dynwf import WorkflowEntrypoint, WorkflowEvent, WorkflowStep


class CIPipeline(WorkflowEntrypoint):
    async def run(self, event: WorkflowEvent, step: WorkflowStep) -> None:
        change = event.payload
"""
_FORK = "lambda: self.env.artifacts.fork(change.repo, sha=change.sha)"


def render(plan: Plan) -> str:
    room = plan.width - len(_BODY)
    lines = _bracketed("ws = await step.do(", [['"checkout"'], [_FORK]], ")", room)
    if plan.setup and "inputs" in plan.setup[0].options:
        lines += _comment("The install sees only its `inputs`, and is skipped until they or its command change.", room)
    for step in plan.setup + (plan.checks if len(plan.checks) == 1 else []):
        lines += _call("await ", step, "", room)
    if len(plan.checks) > 1:
        lines += [*_comment("These run at once, and each finishes even if another fails.", room), "await step.all("]
        for step in plan.checks:
            name = re.sub(r"\W", "_", step.name)
            lines += [_INDENT + line for line in _call(f"{name}=", step, ",", room - len(_INDENT))]
        lines.append(")")
    return _HEAD + "".join(f"{_BODY}{line}\n" if line else "\n" for line in lines)


def _comment(text: str, room: int) -> list[str]:
    return ["", *textwrap.wrap(text, room, initial_indent="# ", subsequent_indent="# ")]


def _call(before: str, step: Step, after: str, room: int) -> list[str]:
    inside = room - len(_INDENT) - len(",")
    options = (_option(name, value, inside) for name, value in step.options.items())
    arguments = [[_literal(step.name)], ["ws"], _pieces(step.command, inside), *options]
    return _bracketed(f"{before}step.run(", arguments, f"){after}", room)


def _option(name: str, value: object, room: int) -> list[str]:
    if isinstance(value, list):
        return _bracketed(f"{name}=[", [[_literal(item)] for item in value], "]", room)
    return [f"{name}={_literal(value)}"]


def _pieces(text: str, room: int) -> list[str]:
    """String literals that Python joins again."""
    pieces = [""]
    for word in re.findall(r"\S+\s*", text):
        if pieces[-1] and len(_literal(pieces[-1] + word)) > room:
            pieces.append("")
        pieces[-1] += word
    return list(map(_literal, pieces))


def _bracketed(opening: str, items: list[list[str]], closing: str, room: int) -> list[str]:
    """On one line if it fits. Otherwise the last comma keeps a formatter from joining the lines."""
    line = opening + ", ".join(item[0] for item in items) + closing
    if len(line) <= room and all(len(item) == 1 for item in items):
        return [line]
    return [opening, *(_INDENT + part for item in items for part in (*item[:-1], f"{item[-1]},")), closing]


def _literal(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)
