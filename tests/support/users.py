"""Runs the service as an ordinary user, from a test that is root."""

import os
import shlex
import sys
from pathlib import Path

import ci_service

UID = 61999


def as_ordinary_user(folder):
    """A command prefix. In a mount namespace of its own, it opens the way to the interpreter and to a tun device."""
    needed = {Path(sys.base_prefix), Path(sys.prefix), Path(ci_service.__file__).parents[1], folder}
    closed = {parent for path in needed for parent in path.parents if not parent.stat().st_mode & 0o001}
    stage = folder / "stage"
    stage.mkdir()
    os.chown(folder, UID, UID)
    hidden = [path for path in sorted(needed) if any(path.is_relative_to(parent) for parent in closed)]
    lines = [
        ["mount", "-t", "tmpfs", "tmpfs", stage],
        ["mknod", "-m", "666", stage / "tun", "c", "10", "200"],
        ["mount", "--bind", stage / "tun", "/dev/net/tun"],
    ]
    script = [shlex.join(map(str, line)) for line in lines]
    script += [f"exec {3 + number}<{shlex.quote(str(path))}" for number, path in enumerate(hidden)]
    outermost = [parent for parent in closed if not any(other in parent.parents for other in closed)]
    script += [f"mount -t tmpfs -o mode=755 tmpfs {shlex.quote(str(parent))}" for parent in outermost]
    for number, path in enumerate(map(shlex.quote, map(str, hidden))):
        script.append(f"mkdir -p {path}; mount --no-canonicalize --bind /proc/self/fd/{3 + number} {path}")
    script.append(f'cd /; HOME=/nonexistent exec setpriv --reuid={UID} --regid={UID} --clear-groups "$@"')
    return ["unshare", "--mount", "sh", "-ec", "\n".join(script), "sh"]
