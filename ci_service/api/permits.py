"""How a router or a route says who may use it: `dependencies=[on_repo()]`.

A route's own word replaces its router's. With none, it is for admins of the whole service. `read` is the role for GET
and HEAD, and `write` for every other method. The guard enforces it, and puts each write in the audit log.
"""

from dataclasses import dataclass
from typing import Annotated, Any

from fastapi import Depends, Request, params

from ci_service.access.callers import Caller, Role
from ci_service.access.rules import Rule, Subject


@dataclass(frozen=True)
class Permit:
    rule: Rule

    async def __call__(self) -> None:
        """FastAPI buffers the body before it calls a dependency, so this one only carries the rule to the guard."""


def _declare(rule: Rule) -> params.Depends:
    return params.Depends(Permit(rule))


def on_repo(*, read: Role = Role.VIEWER, write: Role = Role.ADMIN) -> params.Depends:
    """For a path with `{owner}` and `{name}`."""
    return _declare(Rule(Subject.REPO, read, write))


def on_run(*, read: Role = Role.VIEWER, write: Role = Role.OPERATOR) -> params.Depends:
    """For a path whose `{id}` is a run's."""
    return _declare(Rule(Subject.RUN, read, write))


def on_service(
    *, read: Role = Role.ADMIN, write: Role = Role.ADMIN, audited: bool = True, cookies: bool = True
) -> params.Depends:
    """Never for a scoped token or a person."""
    return _declare(Rule(Subject.SERVICE, read, write, audited, cookies))


ANY_CALLER = _declare(Rule(Subject.CALLER))
"""The route itself keeps to what the caller may see, with `caller.repo_ids()` or `caller.may()`."""

OPEN = _declare(Rule(Subject.OPEN, audited=False))
"""No token is asked for, there is no caller, and the route writes its own audit entries."""


async def _caller(request: Request) -> Caller:
    caller: Caller = request.state.caller
    return caller


async def _details(request: Request) -> dict[str, Any]:
    details: dict[str, Any] = request.state.audit_details
    return details


TheCaller = Annotated[Caller, Depends(_caller)]
AuditDetails = Annotated[dict[str, Any], Depends(_details)]
"""What a route puts here is added to the request's audit entry."""
