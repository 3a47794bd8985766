"""A real PostgreSQL on loopback."""

import itertools
import os
import shutil
import signal
import subprocess
import tempfile
from contextlib import suppress
from pathlib import Path

import psycopg

from tests.support.servers import free_port
from tests.support.waiting import wait_for

_NOBODY = 65534


class Postgres:
    def __init__(self, *, durable=False):
        """Unless `durable`, it does not flush. That is safe for as long as the machine stays up."""
        self._bin = max(Path("/usr/lib/postgresql").glob("*/bin"), key=lambda path: int(path.parent.name))
        self._as_user = {"user": _NOBODY, "group": _NOBODY, "extra_groups": []} if os.geteuid() == 0 else {}
        self._options = [] if durable else ["-F"]
        self._numbers = itertools.count()

    def __enter__(self):
        self.folder = Path(tempfile.mkdtemp(prefix="dynwf-postgres-", dir="/var/tmp"))
        if self._as_user:
            os.chown(self.folder, _NOBODY, _NOBODY)
        argv = [
            self._bin / "initdb",
            "-D",
            "data",
            "-U",
            "dynwf",
            "-A",
            "trust",
            "-E",
            "UTF8",
            "--no-sync",
            "--locale=C.UTF-8",
        ]
        subprocess.run(argv, cwd=self.folder, check=True, capture_output=True, **self._as_user)
        self.port = free_port()
        self.start()
        return self

    def __exit__(self, *exception):
        self.crash()
        shutil.rmtree(self.folder)

    def url(self, database="postgres"):
        return f"postgresql://dynwf@127.0.0.1:{self.port}/{database}"

    def new_database(self):
        name = f"test{next(self._numbers)}"
        self.execute(self.url(), f"CREATE DATABASE {name}")
        return self.url(name)

    def execute(self, url, statement, *arguments):
        with psycopg.connect(url, autocommit=True) as connection:
            cursor = connection.execute(statement, arguments or None)
            return cursor.fetchall() if cursor.description else None

    def start(self):
        argv = [self._bin / "postgres", "-D", "data", "-h", "127.0.0.1", "-p", str(self.port), "-k", "", *self._options]
        with (self.folder / "log").open("a") as log:
            self.process = subprocess.Popen([*argv, "-N", "200"], cwd=self.folder, stderr=log, **self._as_user)

        def answers():
            with suppress(psycopg.OperationalError):
                return self.execute(self.url(), "SELECT 1")

        wait_for(answers, lambda: (self.folder / "log").read_text())

    def crash(self):
        self.process.send_signal(signal.SIGQUIT)
        self.process.wait()
