"""A plan as the text of a pipeline."""

import json

from ci_service.cli.init.project import Plan, Step

_WIDTH, _INDENT = 120, "    "
_HEAD = """\
from dynwf import WorkflowEntrypoint, WorkflowEvent, WorkflowStep


class CIPipeline(WorkflowEntrypoint):
    async def run(self, event: WorkflowEvent, step: WorkflowStep) -> None:
        change = event.payload
        ws = await step.do("checkout", lambda: self.env.artifacts.fork(change.repo, sha=change.sha))
"""


def render(plan: Plan) -> str:
    lines = []
    if plan.setup and "inputs" in plan.setup[0].options:
        lines += ["", "# The install sees only its `inputs`, and is skipped until they or its command change."]
    for step in plan.setup + (plan.checks if len(plan.checks) == 1 else []):
        lines += _call("await ", step, "", depth=2)
    if len(plan.checks) > 1:
        lines += ["", "# These run at once, and each finishes even if another fails.", "await step.all("]
        for step in plan.checks:
            lines += [_INDENT + line for line in _call(f"{step.name.replace('-', '_')}=", step, ",", depth=3)]
        lines.append(")")
    return _HEAD + "".join(f"{_INDENT * 2}{line}\n" if line else "\n" for line in lines)


def _call(before: str, step: Step, after: str, depth: int) -> list[str]:
    options = (f"{name}={_literal(value)}" for name, value in step.options.items())
    arguments = [_literal(step.name), "ws", _literal(step.command), *options]
    line = f"{before}step.run({', '.join(arguments)}){after}"
    if len(_INDENT * depth + line) <= _WIDTH:
        return [line]
    return [f"{before}step.run(", *(f"{_INDENT}{argument}," for argument in arguments), f"){after}"]


def _literal(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)
