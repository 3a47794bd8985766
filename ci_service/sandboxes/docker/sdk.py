"""Docker's SDK, imported when a name is first used. Most starts never need it, and it is slow to load."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from docker import APIClient as APIClient
    from docker.auth import INDEX_NAME as INDEX_NAME
    from docker.errors import APIError as APIError
    from docker.errors import DockerException as DockerException
    from docker.errors import NotFound as NotFound
    from docker.types.daemon import CancellableStream as CancellableStream
    from docker.utils.socket import STDOUT as STDOUT
    from docker.utils.socket import frames_iter as frames_iter
else:
    _MODULES = {
        "APIError": "docker.errors",
        "DockerException": "docker.errors",
        "NotFound": "docker.errors",
        "CancellableStream": "docker.types.daemon",
        "STDOUT": "docker.utils.socket",
        "frames_iter": "docker.utils.socket",
        "INDEX_NAME": "docker.auth",
        "APIClient": "docker",
    }

    def __getattr__(name):
        if name not in _MODULES:
            raise AttributeError(name)
        return getattr(import_module(_MODULES[name]), name)
