"""From a webhook to a stored run. The forge is never called on a webhook's path."""

from dataclasses import dataclass

from ci_service.ci.repos import Repo, Repos
from ci_service.ci.triggers.starting import Triggers
from ci_service.database import Database, Transaction
from ci_service.errors import Unauthorized
from ci_service.forges.events import Build, Ignore
from ci_service.forges.github_webhooks import Delivery

# An organisation's ping names no repo, so it is tried against every secret. Only a small body is worth that.
_NAMELESS_LIMIT = 64 * 1024


def unauthorized() -> Unauthorized:
    """The same whatever the cause, so that nobody learns which repos are here."""
    return Unauthorized("the signature is missing or wrong, or the repo has not been added")


@dataclass(frozen=True)
class Receipt:
    run_id: str | None = None
    reason: str | None = None


class Intake:
    def __init__(self, database: Database, repos: Repos, triggers: Triggers) -> None:
        self._database, self._repos, self._triggers = database, repos, triggers

    async def receive(self, delivery: Delivery) -> Receipt:
        """Returns once the run is on disk."""
        repo, request = await self._database.read(lambda tx: self._authenticate(tx, delivery))
        if isinstance(request, Ignore):
            return Receipt(reason=request.reason)
        return Receipt(await self._database.write(lambda tx: self._triggers.start(tx, repo, request)))

    def _authenticate(self, tx: Transaction, delivery: Delivery) -> tuple[Repo, Build | Ignore]:
        name = delivery.repo_name()
        if name is not None or delivery.size <= _NAMELESS_LIMIT:
            for repo, secret in self._repos.webhook_secrets(tx, name):
                if delivery.is_signed_by(secret):
                    return repo, delivery.read(repo.name)
        raise unauthorized()
