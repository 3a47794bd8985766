"""`self.env`: proxies whose calls the service carries out."""

from collections.abc import Coroutine, Mapping, Sequence
from contextvars import ContextVar
from dataclasses import dataclass
from functools import partial
from typing import Any, Protocol, TypedDict, TypeVar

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
    async def fork(self, repo: str, *, sha: str, submodules: bool = True) -> Workspace:
        """A workspace with the files of one commit of this run's repo, its LFS files and submodules included."""


class GitHub(Protocol):
    async def comment_on_pr(self, repo: str, pr: PullRequest | int | None, body: str, key: str = "default") -> None:
        """Keeps one comment per key on a pull request of this run's repo, updated in place.

        None fails the step. It is in the type because a checker forgets `if change.pr:` inside a lambda.
        """


class InstanceStatus(TypedDict):
    id: str
    status: str
    output: Any
    error: str | None


@dataclass(frozen=True)
class WorkflowInstance:
    """A handle on a run. A step may return it, and its methods are binding calls."""

    id: str
    binding: str = "workflows"

    def status(self) -> Pending[InstanceStatus]:
        return self._call("status")

    def pause(self) -> Pending[None]:
        return self._call("pause")

    def resume(self) -> Pending[None]:
        return self._call("resume")

    def terminate(self) -> Pending[None]:
        return self._call("terminate")

    def restart(self, from_step: str | int | None = None) -> Pending[None]:
        return self._call("restart", from_step=from_step)

    def retry(self) -> Pending[None]:
        return self._call("retry")

    def send_event(self, *, type: str, payload: Any = None) -> Pending[None]:
        return self._call("send_event", type=type, payload=payload)

    def _call(self, method: str, **kwargs: Any) -> Pending[Any]:
        return invoke(f"instance.{method}", self.binding, method, self.id, **kwargs)


class Workflows(Protocol):
    async def create(self, params: Any = None, id: str | None = None) -> WorkflowInstance:
        """Starts a run of this same code. `id` is your own name for it, and must not be taken."""

    async def create_batch(self, batch: Sequence[Mapping[str, Any]]) -> list[WorkflowInstance]:
        """Up to 100, each with `params` and `id`. An id that is taken gives the run that has it."""

    async def get(self, id: str) -> WorkflowInstance:
        """By the instance's id or by your own."""


class Storage(Protocol):
    async def get(self, key: str, default: Any = None) -> Any: ...

    async def put(self, key: str, value: Any) -> None: ...

    async def delete(self, key: str) -> bool: ...

    async def list(self, prefix: str = "", *, after: str = "", limit: int = 1000) -> Sequence[str]:
        """Keys, in order."""

    async def increment(self, key: str, by: float = 1) -> Any:
        """Adds atomically, from 0, and returns the sum."""


class Env:
    artifacts: Artifacts
    github: GitHub
    workflows: Workflows
    storage: Storage

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return Binding(name)
