"""Tells a pipeline's author why a command failed."""

import re
import shlex

from ci_service.ci.commands.options import Options
from ci_service.engine.attempt import Attempt
from ci_service.sandboxes.backend import Limits
from dynwf import CommandFailed, CommandResult

_RENAME_REFUSED = re.compile("EXDEV|cross-device link")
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
    text = " ".join((command if isinstance(command, str) else shlex.join(command)).split())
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
    if _RENAME_REFUSED.search(result.tail):
        attempt.note("a folder from the commit or an earlier step cannot be renamed in place; pass copy=True")
    if options.check:
        raise CommandFailed(message, result)
    attempt.note(f"{message}, an allowed failure")
    attempt.step.allowed_failure = True
