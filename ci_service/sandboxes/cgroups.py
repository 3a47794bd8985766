"""Caps on a supervisor's commands, where the service may make control groups below its own."""

import hashlib
import os
import secrets
from contextlib import suppress
from pathlib import Path

import psutil

from ci_service.sandboxes.backend import Limits

_ROOT = Path("/sys/fs/cgroup")
_CONTROLLERS = ("memory", "pids", "cpu")
_PERIOD = 100_000


class Group:
    def __init__(self, folders: dict[str, Path], *, unified: bool) -> None:
        self._folders, self._unified = folders, unified
        self._limits: Limits | None = None

    @property
    def counters(self) -> dict[str, tuple[str, str]]:
        """For each limit, the file and the key in it that count how often it was reached."""
        memory = self._folders["memory"] / ("memory.events" if self._unified else "memory.oom_control")
        return {"memory": (str(memory), "oom_kill"), "processes": (str(self._folders["pids"] / "pids.events"), "max")}

    def apply(self, limits: Limits) -> None:
        if limits == self._limits:
            return
        memory, quota = self._folders["memory"], limits.cpus and max(round(limits.cpus * _PERIOD), 1000)
        (self._folders["pids"] / "pids.max").write_text(str(limits.processes))
        (memory / ("memory.max" if self._unified else "memory.limit_in_bytes")).write_text(str(limits.memory))
        with suppress(FileNotFoundError, PermissionError):  # Not there without swap accounting.
            (memory / ("memory.swap.max" if self._unified else "memory.swappiness")).write_text("0")
        if self._unified:
            (self._folders["cpu"] / "cpu.max").write_text(f"{quota or 'max'} {_PERIOD}")
        else:
            (self._folders["cpu"] / "cpu.cfs_quota_us").write_text(str(quota or -1))
        self._limits = limits

    def remove(self) -> None:
        for folder in self._folders.values():
            with suppress(OSError):
                folder.rmdir()


class Groups:
    def __init__(self, data: Path) -> None:
        self._prefix = f"dynwf-{hashlib.sha256(bytes(data)).hexdigest()[:8]}-"
        self._unified = (_ROOT / "cgroup.controllers").exists()
        try:
            self._parents = self._find_parents()
        except (OSError, KeyError):
            self._parents = {}
        for parent in set(self._parents.values()):
            for leftover in parent.glob(f"{self._prefix}*"):
                with suppress(OSError):  # Its command is still running.
                    leftover.rmdir()

    def around(self, pid: int) -> Group | None:
        """Puts the process in a new group, if it can. It blocks."""
        name = self._prefix + secrets.token_hex(4)
        folders = {controller: parent / name for controller, parent in self._parents.items()}
        group = Group(folders, unified=self._unified)
        try:
            for folder in set(folders.values()):
                folder.mkdir()
                (folder / "cgroup.procs").write_text(str(pid))
        except OSError:
            group.remove()
            return None
        return group if folders else None

    def _find_parents(self) -> dict[str, Path]:
        lines = (line.split(":", 2) for line in Path("/proc/self/cgroup").read_text().splitlines())
        own = {name: path.lstrip("/") for _, names, path in lines for name in names.split(",")}
        if not self._unified:
            return {controller: _ROOT / controller / own[controller] for controller in _CONTROLLERS}
        parent = _ROOT / own[""]
        ours = {os.getpid(), *(child.pid for child in psutil.Process().children(recursive=True))}
        members = set(map(int, (parent / "cgroup.procs").read_text().split()))
        if not members <= ours:
            return {}  # A login shell's group, say, which is not the service's to rearrange.
        # A group with processes in it cannot hand out controllers, so the service moves down a level.
        (parent / "service").mkdir(exist_ok=True)
        for pid in members:
            (parent / "service/cgroup.procs").write_text(str(pid))
        (parent / "cgroup.subtree_control").write_text(" ".join(f"+{controller}" for controller in _CONTROLLERS))
        return dict.fromkeys(_CONTROLLERS, parent)
