"""Turns a tenant's source into something that the engine can run."""

import hashlib
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass
from typing import Any

from cachetools import TTLCache
from msgspec import Raw

from ci_service.clock import Clock
from ci_service.dynamic import requests
from ci_service.dynamic.isolate import Isolate
from ci_service.dynamic.isolates import Isolates
from ci_service.engine.bindings import Caller, Host
from ci_service.engine.json_values import dump, load
from ci_service.engine.stretch import Stretch
from dynwf import Request, Response, WorkflowEvent

_CACHE_BYTES, _CACHE_SECONDS = 32 * 1024 * 1024, 300
_ENTRY_BYTES = 1024


@dataclass(frozen=True)
class Code:
    """Python files by path. `root` goes before those paths in error messages."""

    files: Mapping[str, bytes]
    main: str
    root: str = ""

    @classmethod
    def from_source(cls, source: str, name: str = "workflow.py") -> "Code":
        return cls({name: source.encode()}, name)


@dataclass(frozen=True)
class IsolatedRunner:
    isolates: Isolates
    code: dict[str, Any]
    host: Host

    async def run(self, event: WorkflowEvent[Any], step: Stretch) -> Raw:
        async with self._isolate() as isolate:
            return await step.drive(event, self.code, isolate, self.host)

    async def check(self, names: Sequence[str] = (), on_print: Callable[[str], None] = lambda text: None) -> Raw:
        """Raises `RunFailed`, with the file and line, unless the code loads and has its class.

        Returns, as JSON, the `value` of each of these attributes that the class sets, and `where` it does.
        """
        async with self._isolate() as isolate:
            return await requests.check(isolate, self.code, self.isolates.settings, names, on_print)

    async def fetch(
        self, caller: Caller, request: Request, on_print: Callable[[str], None] = lambda text: None
    ) -> Response:
        """Hands the request to the code's `fetch`. Raises `RunFailed` if that fails."""
        async with self._isolate() as isolate:
            return await requests.fetch(isolate, self.code, caller, self.host, request, on_print)

    def _isolate(self) -> AbstractAsyncContextManager[Isolate]:
        return self.isolates.open(self.code["root"] + self.code["main"])


@dataclass(frozen=True)
class LoadedCode:
    isolates: Isolates
    code: dict[str, Any]

    def entrypoint(self, class_name: str, env: Host | Mapping[str, object] | None = None) -> IsolatedRunner:
        """`env` names the objects that the workflow finds in `self.env`."""
        host = env if isinstance(env, Host) else Host(env or {})
        return IsolatedRunner(self.isolates, {**self.code, "class_name": class_name}, host)

    @property
    def digest(self) -> str:
        return hashlib.sha256(self.code["files"]).hexdigest()

    def mentions(self, word: bytes) -> bool:
        return any(word in text for text in load(bytes(self.code["files"]).decode()).values())


class Loader:
    def __init__(self, isolates: Isolates, clock: Clock) -> None:
        self._isolates = isolates
        self._cache: TTLCache[str, LoadedCode] = TTLCache(_CACHE_BYTES, _CACHE_SECONDS, clock.now, _weight)

    async def get(self, id: str, load_code: Callable[[], Awaitable[Code]]) -> LoadedCode:
        """One id must always mean the same code: `load_code` is called only if it is not cached."""
        if (loaded := self._cache.get(id)) is None:
            code = await load_code()
            message = {"root": code.root, "main": code.main, "files": Raw(dump(dict(code.files), "the source"))}
            loaded = self._cache[id] = LoadedCode(self._isolates, message)
        return loaded


def _weight(loaded: LoadedCode) -> int:
    """The cache would refuse one that is larger than itself."""
    return min(len(loaded.code["files"]) + _ENTRY_BYTES, _CACHE_BYTES)
