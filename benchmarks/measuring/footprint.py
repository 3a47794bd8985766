"""What a process and its descendants hold on to."""

from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import psutil


@dataclass
class Footprint:
    descendants: int = 0
    overlays: int = 0
    threads: int = 0
    descriptors: int = 0
    resident_bytes: int = 0
    """Summed over the processes, so a shared page counts once for each."""


def overlays(pid: int) -> set[str]:
    """The device numbers of the overlays in a process's mount table: one each, in however many tables it shows."""
    mounts = Path(f"/proc/{pid}/mountinfo").read_text().splitlines()
    return {mount.split()[2] for mount in mounts if " - overlay " in mount or " - fuse.fuse-overlayfs " in mount}


def footprint(pid: int, *, host_overlays: set[str]) -> Footprint:
    """Leaves out `host_overlays`, such as a container's root, which every process inherits."""
    root = psutil.Process(pid)
    descendants = root.children(recursive=True)
    total = Footprint(descendants=len(descendants))
    mounted: set[str] = set()
    for process in [root, *descendants]:
        with suppress(psutil.NoSuchProcess, FileNotFoundError, ProcessLookupError):
            if process.status() != psutil.STATUS_ZOMBIE:
                mounted |= overlays(process.pid)
                total.threads += process.num_threads()
                total.descriptors += process.num_fds()
                total.resident_bytes += process.memory_info().rss
    total.overlays = len(mounted - host_overlays)
    return total
