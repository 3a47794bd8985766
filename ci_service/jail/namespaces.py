"""Runs in a helper process, before bubblewrap. It imports only the standard library, to start quickly."""

import ctypes
import errno
import json
import os
import stat
import sys
from typing import Any

# A private tmpfs hides the real /tmp from this process, and holds the mounts that it prepares.
STAGE = "/tmp"
ROOT = f"{STAGE}/root"
WORK = f"{STAGE}/work"

NEW_MOUNTS, NEW_USER, NEW_NETWORK = 0x20000, 0x10000000, 0x40000000
_BIND, _RECURSIVE, _PRIVATE = 0x1000, 0x4000, 0x40000
_SET_DUMPABLE, _FIXED_ADDRESSES = 4, 0x40000
_MOUNT_SETATTR, _AT_CWD, _AT_RECURSIVE = 442, -100, 0x8000
_READ_ONLY, _NO_SETUID, _NO_DEVICES = 1, 2, 4

_DEVICES = ("null", "zero", "full", "random", "urandom", "tty")
_DEVICE_LINKS = {
    "fd": "/proc/self/fd",
    "stdin": "/proc/self/fd/0",
    "stdout": "/proc/self/fd/1",
    "stderr": "/proc/self/fd/2",
    "ptmx": "pts/ptmx",
}

_libc = ctypes.CDLL(None, use_errno=True)


def call(function: str, *args: Any) -> None:
    if getattr(_libc, function)(*args) != 0:
        code = ctypes.get_errno()
        is_capped = function == "unshare" and code == errno.ENOSPC  # Its usual words would pass for a full disk.
        raise OSError(code, f"{function}: {'no more namespaces are allowed' if is_capped else os.strerror(code)}")


def mount(source: str, target: str, kind: str = "", flags: int = 0, options: str = "") -> None:
    call("mount", os.fsencode(source), os.fsencode(target), kind.encode(), ctypes.c_ulong(flags), options.encode())


def bind(source: str, target: str, *, writable: bool = False, device: bool = False) -> None:
    mount(source, target, flags=_BIND | _RECURSIVE)
    if not writable:
        flags = _READ_ONLY | _NO_SETUID | (0 if device else _NO_DEVICES)
        attributes = (ctypes.c_uint64 * 4)(flags)
        size = ctypes.c_size_t(ctypes.sizeof(attributes))
        call("syscall", _MOUNT_SETATTR, _AT_CWD, os.fsencode(target), _AT_RECURSIVE, attributes, size)


def enter(layout: dict[str, Any]) -> None:
    """Builds `layout` at ROOT, read-only, and becomes user 0 of a namespace that owns nothing of the host's.

    A user namespace alone would still let a root service read root's files, and an unprivileged user
    cannot reach toolchains under /root. So root binds them first, and only then changes user.
    """
    os.umask(0o022)
    if os.geteuid() == 0:
        call("unshare", NEW_MOUNTS)
        _stage(layout, layout["uid"] if layout["work"] else 0)
        if layout["work"] and os.path.exists("/dev/net/tun"):
            os.mknod(f"{STAGE}/tun", stat.S_IFCHR | 0o600, os.stat("/dev/net/tun").st_rdev)
            os.chown(f"{STAGE}/tun", layout["uid"], layout["uid"])
            bind(f"{STAGE}/tun", "/dev/net/tun", writable=True)
        os.setgroups([])
        os.setresgid(*[layout["uid"]] * 3)
        os.setresuid(*[layout["uid"]] * 3)
        call("prctl", _SET_DUMPABLE, 1, 0, 0, 0)  # Or /proc/self would stay root's, and the maps unwritable.
        _enter_user_namespace()
    else:
        _enter_user_namespace()
        _stage(layout, 0)


def _enter_user_namespace() -> None:
    maps = {"setgroups": "deny", "uid_map": f"0 {os.geteuid()} 1", "gid_map": f"0 {os.getegid()} 1"}
    call("unshare", NEW_USER | NEW_MOUNTS)
    for name, text in maps.items():
        with open(f"/proc/self/{name}", "w") as file:
            file.write(text)


def _stage(layout: dict[str, Any], owner: int) -> None:
    mount("none", "/", flags=_RECURSIVE | _PRIVATE)
    binds = {ROOT + target: source for target, source in sorted(layout["binds"].items())}
    if layout["work"]:
        binds[WORK] = layout["work"]
    opened = {target: os.open(source, os.O_PATH) for target, source in binds.items() if os.path.exists(source)}
    mount("tmpfs", STAGE, "tmpfs", options="mode=755")
    for folder in layout["folders"]:
        os.makedirs(ROOT + folder, exist_ok=True)
    for path, text in layout["files"].items():
        with open(_with_parents(ROOT + path), "w") as file:
            file.write(text)
    for path, target in (layout["links"] | {f"/dev/{name}": to for name, to in _DEVICE_LINKS.items()}).items():
        os.symlink(target, _with_parents(ROOT + path))
    for target, descriptor in opened.items():
        if stat.S_ISDIR(os.fstat(descriptor).st_mode):
            os.makedirs(target, exist_ok=True)
        else:
            os.mknod(_with_parents(target))
    for name in _DEVICES:
        os.mknod(_with_parents(f"{ROOT}/dev/{name}"))
    # Root would show as `nobody`, and virtualenv, tox and nox distrust every cache below a stranger's folder.
    os.chown(ROOT, owner, owner)
    bind(ROOT, ROOT)
    for target, descriptor in opened.items():
        bind(f"/proc/self/fd/{descriptor}", target, writable=target == WORK)
        os.close(descriptor)
    for name in _DEVICES:
        bind(f"/dev/{name}", f"{ROOT}/dev/{name}", device=True)
    for path in layout["hidden"]:
        mount("tmpfs", ROOT + path, "tmpfs", flags=_READ_ONLY, options="mode=0")
    os.chdir(WORK if layout["work"] else STAGE)


def _with_parents(path: str) -> str:
    os.makedirs(os.path.dirname(path), exist_ok=True)
    return path


def main() -> None:
    """Enters the layout in the first argument, then becomes the isolates' template, which the rest start."""
    try:
        enter(json.loads(sys.argv[1]))
        # Before Python 3.12, None hashes by its address, and a set that holds one must keep its order on every wake.
        _libc.personality(_FIXED_ADDRESSES)
        os.execv(sys.argv[2], sys.argv[2:])
    except OSError as error:
        sys.exit(str(error))
