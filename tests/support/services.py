"""The real service: in a thread, where a test holds its clock and its forge, or as the real command."""

import asyncio
import os
import socket
import ssl
import subprocess
import sys
import threading
from concurrent.futures import Future
from contextlib import suppress
from pathlib import Path

import httpx
import uvloop

from ci_service.service.wiring import open_service
from ci_service.settings import Settings
from ci_service.web.server import Server
from tests.support import github
from tests.support.clock import JumpingClock
from tests.support.forking import ForkedCommand
from tests.support.projects import Project
from tests.support.tenants import Tenant

TOKEN = "test-admin-token"
DYNWF = Path(sys.executable).with_name("dynwf")


def clean_env(**extra):
    return {name: value for name, value in os.environ.items() if not name.startswith("DYNWF_")} | extra


class _Service:
    def __init__(self, folder):
        self.folder, self.data = folder, folder / "data"
        # It speaks plain HTTP, and loading the certificate authorities is slow.
        trusting_none = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        headers = {"Authorization": f"Bearer {TOKEN}"}
        self.http = httpx.Client(headers=headers, timeout=60, trust_env=False, verify=trusting_none)

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *exception):
        self.stop()
        for orders in self.data.glob("work/commands/*/orders"):  # Commands outlive the service, but not the test.
            with suppress(OSError), open(os.open(orders, os.O_WRONLY | os.O_NONBLOCK), "wb", 0) as pipe:
                pipe.write(b"k")
        self.http.close()

    @property
    def port(self):
        return self.http.base_url.port

    def project(self, body=None, files=None):
        return Project(self, body, files)

    def tenant(self, body=None, more=""):
        return Tenant(self, body, more)

    def run(self, body, files=None):
        """Pushes a pipeline to a new repo's main."""
        return self.project(body, files).push()


class InThread(_Service):
    def __init__(self, folder, **settings):
        super().__init__(folder)
        self.clock = JumpingClock()
        self.github = github.FakeGitHub(self.clock)
        defaults = {"admin_token": TOKEN, "github_token": github.TOKEN, "github_api_url": github.API, "port": 0}
        self.settings = Settings(data=self.data, **defaults | settings)

    def __exit__(self, *exception):
        super().__exit__(*exception)
        self.github.check()

    def start(self):
        started = Future()

        async def serve():
            try:
                async with open_service(self.settings, self.clock, self.github.transport) as self.parts:
                    with socket.create_server(("127.0.0.1", self.settings.port)) as listener:
                        self._server, self._loop = Server(self.parts), asyncio.get_running_loop()
                        started.set_result(listener.getsockname()[1])
                        await self._server.serve([listener])
            except Exception as error:
                started.set_exception(error)

        self._thread = threading.Thread(target=lambda: uvloop.run(serve()))
        self._thread.start()
        self.http.base_url = f"http://127.0.0.1:{started.result()}"

    def stop(self):
        self._server.should_exit = True
        self._thread.join()

    def call(self, make_coroutine):
        async def call():
            return await make_coroutine()

        return asyncio.run_coroutine_threadsafe(call(), self._loop).result()


class InProcess(_Service):
    def __init__(self, folder, wrapper=(), **env):
        super().__init__(folder)
        self.wrapper, self.env = wrapper, clean_env(DYNWF_ADMIN_TOKEN=TOKEN) | env

    def _launch(self, *arguments):
        return subprocess.Popen([*self.wrapper, DYNWF, *arguments], env=self.env, stdout=subprocess.PIPE, text=True)

    def start(self):
        self.process = self._launch("serve", "--data", self.data, "--port", "0")
        self.banner = ""
        while "listening" not in self.banner:
            line = self.process.stdout.readline()
            assert line, "the service did not start"
            self.banner += line
        self.http.base_url = self.banner.split()[-1]

    def stop(self):
        if self.process.returncode is None:
            self.process.terminate()
            self.process.communicate()

    def crash(self):
        self.process.kill()
        self.process.communicate()


class Forked(InProcess):
    """As real and as killable, but it starts with its imports done, and so cannot have a wrapper."""

    def __init__(self, folder, **env):
        super().__init__(folder, **env)

    def _launch(self, *arguments):
        return ForkedCommand(arguments, self.env)
