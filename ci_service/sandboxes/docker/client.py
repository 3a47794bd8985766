"""The way to the engine. It connects at first use, so a service starts without one."""

from __future__ import annotations

import asyncio
import hashlib
import os
import socket
import threading
from collections.abc import AsyncGenerator, Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any, TypeVar

from ci_service.errors import SetupError
from ci_service.sandboxes.docker import sdk
from ci_service.threads import in_thread

T = TypeVar("T")

SERVICE_LABEL, FOLDER_LABEL = "dynwf.service", "dynwf.folder"

_THREADS, _TIMEOUT_SECONDS = 128, 300


class EngineRefused(SetupError):
    """The engine answered with an error."""


class EngineAway(SetupError):
    """It has answered before, so it may only be restarting."""


class Client:
    def __init__(self, work: Path, host: str | None) -> None:
        self.host = host or os.environ.get("DOCKER_HOST") or "unix:///var/run/docker.sock"
        self.labels = {SERVICE_LABEL: str(work.parent)}
        self._used = work / "docker-used"
        self._api: sdk.APIClient | None = None
        self._connecting = threading.Lock()
        self._threads = ThreadPoolExecutor(_THREADS, "docker")

    @property
    def ever_used(self) -> bool:
        """Whether the engine may hold anything of this data folder's."""
        return self._used.exists()

    def name_for(self, folder: str) -> str:
        return "dynwf-" + hashlib.sha256(os.fsencode(self._used.parent / folder)).hexdigest()[:20]

    async def close(self) -> None:
        await asyncio.to_thread(self._threads.shutdown)
        if self._api:
            self._api.close()

    async def call(self, work: Callable[[sdk.APIClient], T]) -> T:
        """In a thread. A cancelled caller waits for it, so that its clean-up finds whatever was made."""
        return await in_thread(lambda: self._call(work), self._threads)

    async def incarnation(self) -> str | None:
        """Changes when the engine restarts, since it then makes its default network anew.

        Where systemd holds the socket no call fails meanwhile, and what was stopped seems to have ended by itself.
        """
        with suppress(EngineRefused):  # It has none.
            return str(await self.call(lambda api: api.inspect_network("bridge")["Id"]))
        return None

    async def check_same(self, incarnation: str | None) -> None:
        if await self.incarnation() != incarnation:
            raise EngineAway("the Docker engine was restarted")

    async def remove(self, container: str) -> None:
        """With its processes and its volumes."""

        def remove(api: sdk.APIClient) -> None:
            with unless_gone():
                api.remove_container(container, v=True, force=True)

        await self.call(remove)

    async def events(
        self, path: str, query: Mapping[str, Any], headers: Mapping[str, str], body: IO[bytes] | None = None
    ) -> AsyncGenerator[dict[str, Any], None]:
        """The progress of a pull, a build or a push, which ends when this is closed.

        The SDK's own methods cannot be stopped, and add the credentials and proxies of the service's user.
        """
        opened: list[Any] = []

        def post(api: Any) -> None:
            url = f"{api.base_url}/v{api.api_version}{path}"
            response = api.post(url, params=query, headers=headers, data=body, stream=True, timeout=(60, None))
            api._raise_for_status(response)
            opened.extend([sdk.CancellableStream(api._stream_helper(response, decode=True), response), response])

        try:
            await self.call(post)
            loop = asyncio.get_running_loop()
            while event := await loop.run_in_executor(self._threads, self._call, lambda _: next(opened[0], None)):
                if "error" in event:
                    raise EngineRefused(event["error"])
                yield event
        finally:
            for part in opened:
                with suppress(AttributeError, OSError):  # A response that has ended has no socket left.
                    part.close()

    def _call(self, work: Callable[[sdk.APIClient], T]) -> T:
        try:
            return work(self._api or self._connect())
        except sdk.APIError as error:
            raise EngineRefused(str(error.explanation or error)) from None
        except (sdk.DockerException, OSError) as error:
            if isinstance(error, OSError) and error.filename:
                raise
            raise (EngineAway if self.ever_used else SetupError)(
                f"no Docker engine answers at {self.host} ({_first_cause(error)}); start one, or set DOCKER_HOST"
            ) from None

    def _connect(self) -> sdk.APIClient:
        if not self.host.startswith(("unix://", "tcp://")):
            raise SetupError("DOCKER_HOST must be a unix:// or tcp:// address of an engine that sees the data folder")
        with self._connecting:
            if self._api is None:
                if self.host.startswith("unix://"):
                    with socket.socket(socket.AF_UNIX) as trial:  # The SDK would leave its socket open on failure.
                        trial.connect("/" + self.host.removeprefix("unix://").lstrip("/"))
                api = sdk.APIClient(self.host, version="auto", timeout=_TIMEOUT_SECONDS, max_pool_size=_THREADS)
                api.trust_env = False
                self._used.touch()
                self._api = api
            return self._api


@contextmanager
def unless_gone() -> Iterator[None]:
    """For killing or removing a container that may have ended, or that another call is removing."""
    try:
        yield
    except sdk.NotFound:
        pass
    except sdk.APIError as error:
        if error.status_code != 409 and "is not running" not in str(error.explanation):
            raise


def attach(api: sdk.APIClient, container: str, *, stdin: bool = False) -> socket.socket:
    """A blocking socket that carries the container's output, in the engine's frames."""
    stream: Any = api.attach_socket(container, {"stdin": int(stdin), "stdout": 1, "stderr": 1, "stream": 1})
    try:
        connection = socket.socket(fileno=os.dup(stream.fileno()))
    finally:
        stream._response.close()
        del stream._response
    connection.setblocking(True)
    return connection


def _first_cause(error: BaseException) -> str:
    while cause := error.__cause__ or error.__context__:
        error = cause
    return getattr(error, "strerror", None) or str(error)
