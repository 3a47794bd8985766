"""Tells a pipeline's author why a command failed."""

import re
import shlex

from ci_service.ci.commands.options import Options
from ci_service.engine.attempt import Attempt
from ci_service.sandboxes.backend import Limits
from dynwf import CommandFailed, CommandResult

_ADVICE = {
    re.compile("EXDEV|cross-device link"): (
        "a folder from the commit or an earlier step cannot be renamed in place; pass copy=True"
    ),
    re.compile("sudo: command not found|Read-only file system|externally-managed-environment|mkdir '/usr/"): (
        "a command cannot change the machine: install into a virtual environment, the workspace or ~/.local, "
        "or pass image="
    ),
    re.compile("(?:py|rb|nod)env: .*(?:command not found|is not installed)"): (
        'to choose among the versions that the machine has, pass for example tools={"python": "3.12"}'
    ),
    re.compile(r"\$\{?GITHUB_\w+\}?: ambiguous redirect|\$\{\{.*bad substitution"): (
        "only GitHub Actions has that; pass values in with env=, and read them from the result's `stdout`"
    ),
}
# Without control groups a limit is only a refused call, which each program reports in its own words.
_REFUSALS = {
    "memory": re.compile("Cannot allocate memory|MemoryError|[Oo]ut of memory|memory allocation of|memory exhausted"),
    "processes": re.compile(
        "fork.*Resource temporarily unavailable|BlockingIOError: \\[Errno 11\\]|can't start new thread"
    ),
}


def report_failure(
    attempt: Attempt,
    command: str | list[str],
    options: Options,
    limits: Limits,
    result: CommandResult,
    limit: str | None,
) -> None:
    lines = (command.replace("\\\n", " ") if isinstance(command, str) else shlex.join(command)).splitlines()
    text = "; ".join(" ".join(line.split()) for line in lines if line.strip())
    message = f"`{text if len(text) <= 80 else text[:79] + '…'}` exited with code {result.exit_code}"
    setting = "its `memory` option" if limits.memory_was_asked_for else "DYNWF_COMMAND_MEMORY_BYTES"
    named = {
        "memory": f"its limit of {limits.memory} bytes of memory ({setting})",
        "processes": f"its limit of {limits.processes} processes (DYNWF_COMMAND_PROCESSES)",
    }
    if limit in named:
        message += f", having reached {named[limit]}"
    elif likely := next((name for name, refusal in _REFUSALS.items() if refusal.search(result.tail)), None):
        message += f", perhaps at {named[likely]}"
    for symptom, advice in _ADVICE.items():
        if symptom.search(result.tail):
            attempt.note(advice)
    if options.check:
        raise CommandFailed(message, result)
    attempt.note(f"{message}, an allowed failure")
    attempt.step.allowed_failure = True
