"""Where a letter about a repo goes, and where its reader is sent."""

from dataclasses import dataclass

from ci_service.ci.reports.outbox import Destination
from ci_service.ci.repos.store import Repo, repo_by_id
from ci_service.database import Transaction
from ci_service.settings import Settings


@dataclass(frozen=True)
class Addressee:
    """Enough of a repo to reach it on its forge, even after it has been removed here."""

    id: int
    name: str
    forge: str
    forge_id: int | None
    installation_id: int | None

    @classmethod
    def of(cls, repo: Repo) -> "Addressee":
        return cls(repo.id, repo.name, repo.forge, repo.forge_id, repo.installation_id)

    @property
    def destination(self) -> Destination:
        return Destination(self.forge, str(self.id))

    def refreshed(self, tx: Transaction) -> "Addressee":
        """It may have been renamed, or the App installed, while the letter waited."""
        return self.of(repo) if (repo := repo_by_id(tx, self.id)) else self


def run_url(settings: Settings, run_id: str) -> str | None:
    return settings.public_url and f"{settings.public_url}/runs/{run_id}"
