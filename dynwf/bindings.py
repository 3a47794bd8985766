"""`self.env`: proxies whose calls the service carries out."""

from collections.abc import Coroutine
from contextvars import ContextVar
from functools import partial
from typing import Any, Protocol, TypeVar

from dynwf.change import PullRequest
from dynwf.records import Workspace

T = TypeVar("T")
Pending = Coroutine[Any, Any, T]


class Caller(Protocol):
    name: str

    def invoke(self, binding: str, method: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Pending[Any]: ...


current_attempt: ContextVar[Caller | None] = ContextVar("current_attempt", default=None)


def invoke(label: str, binding: str, method: str, /, *args: Any, **kwargs: Any) -> Pending[Any]:
    attempt = current_attempt.get()
    if attempt is None:
        raise RuntimeError(
            f"{label}() was called outside a step, where it would run again on every wake; "
            f'write `await step.do("name", lambda: {label}(...))`'
        )
    return attempt.invoke(binding, method, args, kwargs)


class Binding:
    def __init__(self, name: str) -> None:
        self._name = name

    def __getattr__(self, method: str) -> Any:
        if method.startswith("_"):
            raise AttributeError(method)
        return partial(invoke, f"self.env.{self._name}.{method}", self._name, method)


class Artifacts(Protocol):
    async def fork(self, repo: str, *, sha: str) -> Workspace:
        """A workspace with the files of one commit of this run's repo."""


class GitHub(Protocol):
    async def comment_on_pr(self, repo: str, pr: PullRequest | int, body: str, key: str = "default") -> None:
        """Keeps one comment per key on a pull request of this run's repo, updated in place."""


class Env:
    artifacts: Artifacts
    github: GitHub

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return Binding(name)
