"""Runs `git` and `ssh`, with none of the operator's configuration, keys or agent."""

import asyncio
import os
import signal
import subprocess
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import IO

from ci_service.errors import Invalid, SetupError
from ci_service.workspaces.git.origin import Origin
from dynwf.errors import PassingFault

_LONGEST_SECONDS = 3600
_OUTPUT_LIMIT = 256 * 1024 * 1024
_ERRORS_KEPT = 16 * 1024
_SSH_OPTIONS = (
    "BatchMode=yes",
    "StrictHostKeyChecking=yes",
    "GlobalKnownHostsFile=/dev/null",
    "UpdateHostKeys=no",
    "CheckHostIP=no",
    "IdentitiesOnly=yes",
    "IdentityAgent=none",
    "PreferredAuthentications=publickey",
    "ConnectTimeout=15",
    "ServerAliveInterval=30",
    "LogLevel=ERROR",
)


def _environment() -> dict[str, str]:
    isolated = {"GIT_CONFIG_NOSYSTEM": "1", "GIT_CONFIG_GLOBAL": os.devnull, "GIT_TERMINAL_PROMPT": "0", "LC_ALL": "C"}
    return {"PATH": os.environ.get("PATH", os.defpath), **isolated}


def git(repo: Path, *arguments: str, input: str | IO[bytes] = "") -> str:
    """For work on this machine. It blocks."""
    argv = ["git", f"--git-dir={repo}", *arguments]
    data, file = (input.encode(), None) if isinstance(input, str) else (None, input)
    done = subprocess.run(argv, input=data, stdin=file, env=_environment(), check=True, capture_output=True)
    return os.fsdecode(done.stdout)


async def run(argv: Sequence[str], env: Mapping[str, str]) -> tuple[int, str, str]:
    """The exit code, the output and the end of the errors. Cancelling it ends the program and its children."""
    try:
        process = await asyncio.create_subprocess_exec(
            *argv,
            env=_environment() | dict(env),
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            start_new_session=True,
        )
    except FileNotFoundError:
        raise SetupError(f"{argv[0]} is not installed on the service's machine") from None
    assert process.stdout and process.stderr
    try:
        async with asyncio.timeout(_LONGEST_SECONDS):
            output, errors = await asyncio.gather(
                _end_of(process.stdout, _OUTPUT_LIMIT), _end_of(process.stderr, _ERRORS_KEPT)
            )
            return await process.wait(), output, errors
    except TimeoutError:
        raise PassingFault(f"{argv[0]} took over {_LONGEST_SECONDS} seconds") from None
    finally:
        if process.returncode is None:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            await process.communicate()


async def _end_of(stream: asyncio.StreamReader, limit: int) -> str:
    kept = bytearray()
    while chunk := await stream.read(65536):
        kept += chunk
        del kept[:-limit]
    return kept.decode(errors="replace")


@contextmanager
def ssh_command(origin: Origin) -> Iterator[list[str]]:
    """Valid inside the block. The key is in no file on disk."""
    credentials = origin.rights.credentials
    if not credentials.ssh_key or not credentials.known_hosts:
        raise Invalid("an SSH URL needs an ssh_key and known_hosts; set the repo's credentials")
    with ExitStack() as stack:

        def in_memory(text: str) -> str:
            file = stack.enter_context(open(os.memfd_create("ssh"), "w", encoding="utf-8"))
            os.fchmod(file.fileno(), 0o600)
            print(*map(str.strip, text.strip().splitlines()), sep="\n", file=file, flush=True)
            return f"/proc/{os.getpid()}/fd/{file.fileno()}"

        key, hosts = in_memory(credentials.ssh_key), in_memory(credentials.known_hosts)
        options = (*_SSH_OPTIONS, f"IdentityFile={key}", f"UserKnownHostsFile={hosts}")
        yield ["ssh", "-F", os.devnull, *(f"-o{option}" for option in options)]


def check_ssh_errors(origin: Origin, errors: str) -> None:
    """Raises if ssh has failed in a way that trying again will not mend."""
    host = origin.address.host
    if "REMOTE HOST IDENTIFICATION HAS CHANGED" in errors:
        raise Invalid(f"the host key of {host} has changed: it is not the one in the repo's known_hosts")
    if "Host key verification failed" in errors:
        raise Invalid(f"the host key of {host} is unknown: the repo's known_hosts does not list it for this port")
    if "Permission denied (" in errors:
        raise Invalid(f"{host} refused the repo's SSH key")
