"""An API node, and real workers that share only PostgreSQL and the store."""

import itertools
import socket
import threading
from contextlib import ExitStack, suppress

import psutil

from ci_service.workspaces.disk import remove_tree
from tests.support.processes import named
from tests.support.services import Forked, InThread

TAKEOVER_SECONDS = 3


class Worker(Forked):
    def __init__(self, folder, labels, **env):
        super().__init__(folder, DYNWF_WORKER_NAME=folder.name, **env)
        self.name, self._labels = folder.name, [word for label in labels for word in ("--label", label)]

    def _launch(self, *arguments):
        return super()._launch("worker", *arguments[1:], *self._labels)

    def stop(self):
        if self.process.returncode is None:
            self.destroy()

    def commands(self):
        return list(self.data.glob("work/commands/*/orders"))

    def sleepers(self):
        return named(self, "sleep")

    def release(self):
        for folder in self.data.glob("work/commands/*/tmp"):
            (folder / "go").touch()

    def destroy(self):
        """The whole machine, with its commands and its disk."""
        everything = psutil.Process(self.process.pid).children(recursive=True)
        self.process.kill()
        for process in everything:
            with suppress(psutil.NoSuchProcess):
                process.kill()
        self.process.communicate()
        remove_tree(self.data)


class Cluster(ExitStack):
    def __init__(self, folder, postgres, s3, takeover_seconds=TAKEOVER_SECONDS):
        super().__init__()
        self._folder, self._numbers, self.url = folder, itertools.count(), postgres.new_database()
        shared = {"database_url": self.url, "blob_url": s3.new_url(), "secret_key": "shared"}
        shared |= {"takeover_seconds": takeover_seconds} if takeover_seconds else {}
        self._env = {f"DYNWF_{name.upper()}": str(value) for name, value in shared.items()} | s3.variables
        self.api = self.enter_context(InThread(folder, worker=False, **shared))

    def worker(self, *labels, **env):
        return self.enter_context(Worker(self._folder / f"worker{next(self._numbers)}", labels, **self._env | env))

    def workers(self):
        return {item["name"]: item for item in self.api.http.get("/api/v1/workers").raise_for_status().json()["items"]}


class Cable:
    """Carries connections to a local port until it is pulled."""

    def __init__(self, port):
        self._target, self._open, self.is_pulled = ("127.0.0.1", port), [], False
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.port = self._listener.getsockname()[1]
        threading.Thread(target=self._accept, daemon=True).start()

    def pull(self):
        self.is_pulled = True
        for end in self._open:
            with suppress(OSError):
                end.shutdown(socket.SHUT_RDWR)

    def close(self):
        self.pull()
        self._listener.shutdown(socket.SHUT_RDWR)
        for end in (self._listener, *self._open):
            end.close()

    def _accept(self):
        with suppress(OSError):
            while near := self._listener.accept()[0]:
                self._open.append(near)
                try:
                    if self.is_pulled:
                        raise ConnectionRefusedError
                    self._open.append(far := socket.create_connection(self._target))
                except OSError:
                    near.close()
                    continue
                for ends in ((near, far), (far, near)):
                    ends[1].setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                    threading.Thread(target=self._carry, args=ends, daemon=True).start()

    def _carry(self, source, target):
        with suppress(OSError):
            while data := source.recv(65536):
                target.sendall(data)
        with suppress(OSError):
            target.shutdown(socket.SHUT_RDWR)
