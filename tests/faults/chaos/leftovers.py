"""What the machine itself shows of a service. Each function yields what it finds."""

import os
from contextlib import suppress
from pathlib import Path

import psutil


def _showing(file, text):
    for process in psutil.process_iter():
        with suppress(OSError, psutil.Error):
            if text in Path(f"/proc/{process.pid}/{file}").read_bytes() and process.status() != psutil.STATUS_ZOMBIE:
                yield process


def descendants(service):
    """Of any of its lives."""
    return list(_showing("limits", b" %d " % service.mark))


def processes(service):
    for process in descendants(service):
        with suppress(psutil.Error):
            yield f"the process {process.pid} is left: {' '.join(process.cmdline())[:200]}"


def mounts(service):
    for process in _showing("mountinfo", os.fsencode(service.folder.name.rpartition("-")[2] + "/data")):
        yield f"the process {process.pid} still has a mount from the data folder"


def containers(service, engine):
    ours = {"label": f"dynwf.service={service.data}"}
    for container in engine.client.api.containers(all=True, filters=dict(ours)):
        yield f"the container {container['Names']} is left: {container['Labels']}"
    for volume in engine.client.api.volumes(dict(ours))["Volumes"] or ():
        yield f"the volume {volume['Name']} is left"


def files(service, *patterns):
    for pattern in patterns:
        for path in service.data.glob(f"work/{pattern}/*"):
            yield f"{path.relative_to(service.data)} is left"
