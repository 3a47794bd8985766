"""`dynwf serve`."""

import gc
import logging
import resource
import signal
import socket
import sys

import uvloop

from ci_service.errors import SetupError
from ci_service.service.wiring import open_service
from ci_service.settings import Settings
from ci_service.web.server import Server

_DESCRIPTORS = 65536


def run(settings: Settings) -> None:
    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s")
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(hard, _DESCRIPTORS)), hard))
    family = socket.AF_INET6 if ":" in settings.host else socket.AF_INET
    try:
        listener = socket.create_server((settings.host, settings.port), family=family, backlog=2048)
    except OSError as error:
        raise SetupError(f"cannot listen on {settings.host}:{settings.port}: {error.strerror}") from None
    with listener:
        uvloop.run(_serve(settings, listener))


async def _serve(settings: Settings, listener: socket.socket) -> None:
    async with open_service(settings) as service:
        server = Server(service)
        # uvicorn raises the signal again when it has stopped, which would skip the service's own shutdown.
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, server.handle_exit)
        if token := service.admin_token.generated:
            print(f"The admin token is shown this once: {token}")
        host = f"[{settings.host}]" if listener.family == socket.AF_INET6 else settings.host
        print(f"dynwf is listening on http://{host}:{listener.getsockname()[1]}", flush=True)
        sys.setswitchinterval(0.001)  # How long a busy thread may keep the event loop waiting.
        gc.freeze()  # Or each full collection would stall on everything that was imported.
        await server.serve([listener])
