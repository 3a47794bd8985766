"""Runs a real command in the sandbox, to find out now rather than in a build that this machine cannot."""

import secrets
from pathlib import Path

from ci_service.errors import SetupError
from ci_service.sandboxes.backend import Backend, Command, Limits, Mount
from ci_service.sandboxes.spool import SpoolReader
from ci_service.workspaces.disk import Owner, remove_tree

# Replacing a folder needs the extended attributes that some file systems lack.
_SCRIPT = "rmdir old && mkdir old"
_LIMITS = Limits(memory=2**30, processes=100, log_bytes=2**20)


async def try_command(backend: Backend, work: Path, owner: Owner, script: str = _SCRIPT) -> str:
    """Returns what it printed."""
    scratch = f"scratch/trial-{secrets.token_hex(4)}"  # There, the next start removes what a crash leaves.
    try:
        for folder in ("upper", "work", "tmp", "base/workspace/old", "base/home"):
            (work / scratch / folder).mkdir(parents=True)
        owner.give_tree(work / scratch)
        running = await backend.start(Command(script, {}, _LIMITS), Mount([f"{scratch}/base"], scratch, None))
        code = (await running.wait()).code
        output = b"".join(data for _, data in SpoolReader(str(work / scratch)).read())
    except SetupError as error:
        raise SetupError(
            f"{error}\nThe data folder must be on a local file system that can hold overlays, "
            "such as ext4, XFS or Btrfs. In a container, put it on a volume"
        ) from None
    finally:
        remove_tree(work / scratch)
    text = output.decode(errors="replace").strip()
    if code != 0:
        raise SetupError(f"a trial command failed in the sandbox: {text}")
    return text
