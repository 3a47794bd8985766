"""The HTTP server."""

import socket

import uvicorn

from ci_service.service.wiring import Service
from ci_service.web.app import create_site


class Server(uvicorn.Server):
    def __init__(self, service: Service) -> None:
        site = create_site(service)
        self._streams = site.state.streams
        super().__init__(
            uvicorn.Config(
                site, lifespan="off", ws="none", log_config=None, access_log=False, timeout_graceful_shutdown=5
            )
        )

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        self._streams.end()
        await super().shutdown(sockets)
