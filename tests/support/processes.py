from contextlib import suppress

import psutil


def children(pid, chosen, *, recursive=True):
    """Those that `chosen` accepts. Any may end while it is looked at."""
    found = []
    for child in psutil.Process(pid).children(recursive):
        with suppress(psutil.NoSuchProcess):
            if chosen(child):
                found.append(child)
    return found


def named(service, name):
    return children(service.process.pid, lambda child: child.name() == name)
