"""How far a new service has been set up."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import sqlalchemy as sa
from fastapi import Request

from ci_service.access.callers import Caller, Role
from ci_service.api.cookies import Cookies
from ci_service.ci.repos.store import Repo
from ci_service.ci.sources import NO_PIPELINE
from ci_service.database import Transaction
from ci_service.intake import delivery_log
from ci_service.intake.github_app import stored_app
from ci_service.service.wiring import Service
from ci_service.tenants.playground import tenant_of
from ci_service.tenants.registry import SCOPE

_REPOS_LOOKED_AT = 20
_PLAYGROUND = SCOPE + tenant_of("")


@dataclass(frozen=True)
class Progress:
    is_admin: bool
    base_url: str
    is_public: bool
    has_token: bool
    app: sa.Row[Any] | None
    repo: Repo | None
    """One that has had a delivery, if there is one."""
    delivery: sa.Row[Any] | None


async def progress(request: Request, service: Service, caller: Caller, runs: Sequence[sa.Row[Any]]) -> Progress | None:
    """For `_welcome.html`. None if any of the newest `runs` did real work."""
    if not all(run.skip_reason == NO_PIPELINE or run.scope.startswith(_PLAYGROUND) for run in runs):
        return None
    settings = service.settings
    repos = [repo for repo in await service.repos.all() if caller.may(Role.VIEWER, repo.id)][:_REPOS_LOOKED_AT]

    def read(tx: Transaction) -> Progress:
        heard = ((repo, row) for repo in repos for row in delivery_log.listed(tx, repo.name, None, 1))
        repo, delivery = next(heard, (repos[0] if repos else None, None))
        return Progress(
            is_admin=caller.may(Role.ADMIN),
            base_url=Cookies(request).base_url,
            is_public=bool(settings.public_url),
            has_token=bool(settings.github_token or settings.gitea_token),
            app=stored_app(tx),
            repo=repo,
            delivery=delivery,
        )

    return await service.engine.database.read(read)
