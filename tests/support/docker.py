"""A real Docker engine, with a busybox image in it."""

import atexit
import functools
import io
import json
import os
import shutil
import subprocess
import tarfile
import tempfile
from contextlib import ExitStack, closing
from pathlib import Path

import docker

from ci_service.workspaces.disk import remove_tree
from tests.support.users import UID
from tests.support.waiting import wait_for

BUSYBOX = "dynwf-test/busybox:latest"
_PATH = f"/usr/sbin:/usr/bin:/sbin:/bin:{os.environ['PATH']}"


class DockerEngine:
    """As root, a private engine whose containers have no way out of its network namespace. Else the machine's."""

    def __init__(self):
        self.host = os.environ.get("DOCKER_HOST") or "unix:///var/run/docker.sock"
        self.enter = []
        """A command prefix that runs something in the engine's network namespace."""
        self._stack = ExitStack()

    def __enter__(self):
        with self._stack:
            if os.geteuid() == 0:
                self._start()
            self.client = self._stack.enter_context(closing(docker.DockerClient(self.host, version="auto")))
            self.import_image(BUSYBOX)
            self._stack = self._stack.pop_all()
        return self

    def __exit__(self, *exception):
        self._stack.close()

    def _start(self):
        # Short, because a socket's path is.
        self.folder = folder = Path(tempfile.mkdtemp(prefix="dockerd-", dir="/var/tmp"))
        self._stack.callback(remove_tree, folder)
        folder.chmod(0o755)
        self.host = f"unix://{folder}/docker.sock"
        options = {
            "hosts": [self.host],
            "group": str(UID),
            "data-root": f"{folder}/data",
            "exec-root": f"{folder}/exec",
            "pidfile": f"{folder}/pid",
            "shutdown-timeout": 1,
        }
        (folder / "daemon.json").write_text(json.dumps(options))
        # With /run/containerd hidden, it starts a containerd of its own even where the machine runs one.
        script = 'ip link set lo up; mkdir -p /run/containerd; mount -t tmpfs tmpfs /run/containerd; exec dockerd "$@"'
        self._argv = ["unshare", "--net", "--mount", "--propagation=slave", "sh", "-ec", script, "sh"]
        self._stack.callback(self.stop)
        self.launch()

    def stop(self):
        self.process.terminate()
        self.process.wait()

    def launch(self):
        """Also again, after `stop`."""
        folder = self.folder
        with open(folder / "log", "wb") as log:
            process = self.process = subprocess.Popen(
                [*self._argv, f"--config-file={folder}/daemon.json"], env={"PATH": _PATH}, stdout=log, stderr=log
            )
        self.enter = ["nsenter", f"--net=/proc/{process.pid}/ns/net"]

        def listens():
            log = (folder / "log").read_text()
            assert process.poll() is None, f"dockerd did not start:\n{log}"
            return "API listen on" in log

        wait_for(listens, "dockerd", 60)

    def import_image(self, name, files=None, changes=()):
        """Makes an image of busybox and `files`, which maps paths to text or to a `Path` to copy. Returns its id."""
        busybox = shutil.which("busybox", path=_PATH)
        applets = subprocess.run([busybox, "--list"], capture_output=True, text=True, check=True).stdout.split()
        users = {"etc/passwd": "root:x:0:0::/root:/bin/sh\n", "etc/group": "root:x:0:\n"}
        files = {"bin/busybox": Path(busybox), **users, **(files or {})}
        with tarfile.open(fileobj=(archive := io.BytesIO()), mode="w") as tar:

            def add(path, data=b"", mode=0o755, **fields):
                entry = tarfile.TarInfo(path)
                for field, value in (fields | {"mode": mode, "size": len(data)}).items():
                    setattr(entry, field, value)
                tar.addfile(entry, io.BytesIO(data))

            add("tmp", mode=0o1777, type=tarfile.DIRTYPE)
            add("root", mode=0o700, type=tarfile.DIRTYPE)
            for path, content in files.items():
                add(path, content.read_bytes() if isinstance(content, Path) else content.encode())
            for applet in applets:
                if f"bin/{applet}" not in files:
                    add(f"bin/{applet}", type=tarfile.SYMTYPE, linkname="busybox")
        repository, _, tag = name.rpartition(":")
        self.client.api.import_image_from_data(archive.getvalue(), repository, tag, changes=list(changes))
        return self.client.images.get(name).id


@functools.cache
def shared_engine():
    """The one of this test process. It starts at first use, and stops when the process ends."""
    engine = DockerEngine().__enter__()
    atexit.register(engine.__exit__)
    return engine
