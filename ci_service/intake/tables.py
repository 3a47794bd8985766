"""What is stored about deliveries, the GitHub App and its buttons."""

import sqlalchemy as sa
from sqlmodel import Field

from ci_service.ci.secrets.vault import sealed
from ci_service.database import BIG_ID, Model, tables_of


class DeliveryRow(Model, table=True):
    __tablename__ = "deliveries"
    __table_args__ = (sa.Index("deliveries_by_repo", "repo_id", "id"),)

    id: int | None = Field(default=None, primary_key=True, sa_type=BIG_ID)
    repo_id: int | None = Field(foreign_key="repos.id", ondelete="CASCADE", description="None for the App's own.")
    guid: str | None
    event: str
    action: str | None
    by_app: bool
    caught_up: bool
    received_at: float
    run_id: str | None
    reason: str | None


class CatchUpRow(Model, table=True):
    __tablename__ = "catch_ups"

    hook: str = Field(primary_key=True)
    repo_id: int | None = Field(foreign_key="repos.id", ondelete="CASCADE")
    done_until: float = Field(description="By the forge's clock.")


class AppRow(Model, table=True):
    """There is at most one."""

    __tablename__ = "github_app"

    id: int = Field(primary_key=True, sa_type=sa.BigInteger)
    slug: str
    owner: str
    url: str
    client_id: str | None
    created_at: float
    private_key: bytes = sealed("app private_key {id}")
    webhook_secret: bytes | None = sealed("app webhook_secret {id}")
    client_secret: bytes | None = sealed("app client_secret {id}")


class AppSetupRow(Model, table=True):
    """An App that is being created."""

    __tablename__ = "github_app_setups"

    digest: str = Field(primary_key=True, description="Of the link's ticket, and once that is used, of the state.")
    name: str
    organization: str | None
    public: bool
    actor: str
    expires_at: float


class InstallationRow(Model, table=True):
    __tablename__ = "installations"

    id: int = Field(primary_key=True, sa_type=sa.BigInteger)
    account: str
    first_account: str = Field(description="An account that was allowed stays so when it is renamed.")
    state: str = Field(description="A deleted one is kept, so that a late delivery does not bring it back.")
    changed_at: float


class PressRow(Model, table=True):
    """A press of a button, for one run."""

    __tablename__ = "presses"

    id: int | None = Field(default=None, primary_key=True, sa_type=BIG_ID)
    run_id: str = Field(index=True, foreign_key="runs.id", ondelete="CASCADE")
    generation: int = Field(description="The run's, at the press. One that has been run again since is left alone.")
    identifier: str
    login: str
    guid: str | None
    key: str | None
    pressed_at: float
    due_at: float | None = Field(index=True)


deliveries, catch_ups, apps, app_setups, installations, presses = tables_of(
    DeliveryRow, CatchUpRow, AppRow, AppSetupRow, InstallationRow, PressRow
)
