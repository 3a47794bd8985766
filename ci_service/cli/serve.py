"""`dynwf serve` and `dynwf worker`."""

import asyncio
import gc
import resource
import signal
import socket
import sys
from contextlib import nullcontext

import uvloop

from ci_service.errors import SetupError
from ci_service.operations.log_format import service_log
from ci_service.service.wiring import open_service
from ci_service.settings import Settings
from ci_service.web.server import Server

_DESCRIPTORS = 65536


def run(settings: Settings, *, with_api: bool = True) -> None:
    """Without the API, it listens only if it is given a port, and only for questions about its health."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(hard, _DESCRIPTORS)), hard))
    has_key = settings.secret_key or (settings.data / "secret-key").exists()
    if not (with_api or (settings.database_url and settings.blob_url and has_key and settings.worker)):
        raise SetupError("a worker needs the service's DYNWF_DATABASE_URL, DYNWF_BLOB_URL and DYNWF_SECRET_KEY")
    listens = with_api or "port" in settings.model_fields_set
    with _listen(settings) if listens else nullcontext() as listener, service_log(settings):
        uvloop.run(_serve(settings, listener, with_api))


def _listen(settings: Settings) -> socket.socket:
    family = socket.AF_INET6 if ":" in settings.host else socket.AF_INET
    try:
        return socket.create_server((settings.host, settings.port), family=family, backlog=2048)
    except OSError as error:
        raise SetupError(f"cannot listen on {settings.host}:{settings.port}: {error.strerror}") from None


async def _serve(settings: Settings, listener: socket.socket | None, with_api: bool) -> None:
    signals: asyncio.Queue[None] = asyncio.Queue()
    async with open_service(settings, with_api=with_api) as service:
        for number in (signal.SIGINT, signal.SIGTERM):
            asyncio.get_running_loop().add_signal_handler(number, signals.put_nowait, None)
        server = listener and Server(service, with_api=with_api)
        if token := service.admin_token.generated:
            print(f"The admin token is shown this once: {token}")
        banner = "dynwf" if with_api else f"dynwf worker {service.engine.lifecycle.worker}"
        print(f"{banner} is {f'listening on {_url(listener)}' if listener else 'taking work'}", flush=True)
        sys.setswitchinterval(0.001)  # How long a busy thread may keep the event loop waiting.
        gc.freeze()  # Or each full collection would stall on everything that was imported.
        async with asyncio.TaskGroup() as group:
            if server and listener:
                group.create_task(server.serve([listener]))
            await signals.get()
            # A second signal cuts the wait short.
            waits = [group.create_task(service.platform.drain()), group.create_task(signals.get())]
            for wait in (await asyncio.wait(waits, return_when=asyncio.FIRST_COMPLETED))[1]:
                wait.cancel()
            if server:
                server.should_exit = True


def _url(listener: socket.socket) -> str:
    host, port = listener.getsockname()[:2]
    return f"http://{f'[{host}]' if listener.family == socket.AF_INET6 else host}:{port}"
