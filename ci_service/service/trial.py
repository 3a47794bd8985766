"""Runs a real command in the sandbox, to find out now rather than in a build that this machine cannot."""

import secrets
from pathlib import Path

from ci_service.errors import SetupError
from ci_service.sandboxes.backend import Backend, Command, Mount
from ci_service.workspaces.disk import Owner, remove_tree

# Replacing a folder needs the extended attributes that some file systems lack.
_SCRIPT = "rmdir old && mkdir old"


async def try_command(backend: Backend, work: Path, owner: Owner, script: str = _SCRIPT) -> str:
    """Returns what it printed."""
    scratch, output = f"trial-{secrets.token_hex(4)}", bytearray()

    async def collect(data: bytes) -> None:
        output.extend(data)

    try:
        for folder in ("upper", "work", "tmp", "base/workspace/old", "base/home"):
            (work / scratch / folder).mkdir(parents=True)
        owner.give_tree(work / scratch)
        code = await backend.run(
            Command(script, {}), Mount([f"{scratch}/base"], scratch, f"{scratch}/tmp"), collect, collect
        )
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
