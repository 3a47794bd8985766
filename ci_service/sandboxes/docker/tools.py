"""The service's own image: this machine's `ip` and `chown`. It needs no registry."""

from __future__ import annotations

import hashlib
import io
import re
import subprocess
import tarfile
import threading
from pathlib import Path
from typing import Any

from ci_service.jail.helper import find_program
from ci_service.sandboxes.docker import sdk
from ci_service.sandboxes.docker.references import INTERNAL

_REPOSITORY = f"{INTERNAL}/tools"


class Tools:
    """Every method blocks."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._files: dict[str, Path] = {}
        self._tag = ""

    def create(self, api: sdk.APIClient, argv: list[str], labels: dict[str, str], **host: Any) -> str:
        """A container with no rights but those in `host`, and an input that stays open."""
        bare = {"CapDrop": ["ALL"], "SecurityOpt": ["no-new-privileges"], "LogConfig": {"Type": "none"}}
        config: Any = {
            "Image": self._image(api),
            "Cmd": argv,
            "Env": ["LD_LIBRARY_PATH=/lib"],
            "Labels": labels,
            "OpenStdin": True,
            "StopSignal": "SIGKILL",
            "HostConfig": {**bare, "ReadonlyRootfs": True, **host},
        }
        return str(api.create_container_from_config(config)["Id"])

    def _image(self, api: sdk.APIClient) -> str:
        with self._lock:
            if not self._tag:
                self._files = _with_libraries("ip") | _with_libraries("chown")
                self._tag = hashlib.sha256(b"".join(map(Path.read_bytes, self._files.values()))).hexdigest()[:16]
            try:
                api.inspect_image(name := f"{_REPOSITORY}:{self._tag}")
            except sdk.NotFound:
                with tarfile.open(fileobj=(archive := io.BytesIO()), mode="w", dereference=True) as tar:
                    for inside, path in self._files.items():
                        tar.add(path, inside, filter=_as_roots_program)
                api.import_image_from_data(archive.getvalue(), _REPOSITORY, self._tag)
            return name


def _as_roots_program(entry: tarfile.TarInfo) -> tarfile.TarInfo:
    entry.mode, entry.uid, entry.gid = 0o755, 0, 0  # Debian 12's Python has no TarInfo.replace.
    return entry


def _with_libraries(name: str) -> dict[str, Path]:
    program = find_program(name)
    listing = subprocess.run(["ldd", program], capture_output=True, text=True, check=False).stdout
    files = {f"bin/{name}": Path(program)}
    for library, path in re.findall(r"^\s*(?:(\S+) => )?(/.+) \(0x", listing, re.MULTILINE):
        # The loader is asked for by its whole path.
        files[f"lib/{library}" if library and "/" not in library else (library or path)[1:]] = Path(path)
    return files
