"""The HTTP server."""

import socket
from contextlib import nullcontext
from typing import Any

import uvicorn
from starlette.types import ASGIApp, Receive, Scope, Send

from ci_service.api.heads import LimitedHeads
from ci_service.api.problems import problem
from ci_service.service.wiring import Service
from ci_service.web.app import create_site


class Server(uvicorn.Server):
    def __init__(self, service: Service, *, with_api: bool = True) -> None:
        site = create_site(service)
        self._streams, site.state.with_api = site.state.streams, with_api
        site.middleware_stack = site.build_middleware_stack()  # Or the first request would hold the loop for 0.1 s.
        super().__init__(
            uvicorn.Config(
                site if with_api else _only_health(site),
                http=LimitedHeads,
                lifespan="off",
                ws="none",
                log_config=None,
                access_log=False,
                timeout_graceful_shutdown=5,
            )
        )

    def capture_signals(self) -> Any:
        """They are the service's, which drains before it stops."""
        return nullcontext()

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        self._streams.end()
        await super().shutdown(sockets)


def _only_health(site: ASGIApp) -> ASGIApp:
    async def serve(scope: Scope, receive: Receive, send: Send) -> None:
        is_open = scope["path"] in ("/healthz", "/readyz", "/metrics")
        await (site if is_open else problem(404, "this is a worker, which has no API"))(scope, receive, send)

    return serve
