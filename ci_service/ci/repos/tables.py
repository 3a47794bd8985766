"""What is stored about a repo itself."""

import sqlalchemy as sa
from sqlmodel import Field

from ci_service.ci.secrets.vault import sealed
from ci_service.database import Model, tables_of


class RepoRow(Model, table=True):
    __tablename__ = "repos"
    # An id names folders on disk, so it is never given out twice.
    __table_args__ = ({"sqlite_autoincrement": True},)

    id: int | None = Field(default=None, primary_key=True)
    name: str
    folded_name: str = Field(unique=True)
    forge: str = "github"
    forge_id: int | None = Field(index=True, sa_type=sa.BigInteger, description="It stays through a rename.")
    id_confirmed: bool = Field(description="By the forge or the App. Whoever has the webhook secret can claim any id.")
    trusted_name: str = Field(description="The last name that the operator or the forge gave. A payload gives none.")
    former_names: list[str] = Field(sa_type=sa.JSON, description="In lower case. Runs under way still use them.")
    heard_name: str | None = Field(description="What a delivery called it, until the forge has been asked.")
    check_at: float | None = Field(index=True, description="When to ask the forge for its id and name.")
    suspended_installation_id: int | None = Field(sa_type=sa.BigInteger)
    installation_id: int | None = Field(sa_type=sa.BigInteger, description="Of the GitHub App, if that reaches it.")
    clone_url: str
    webhook_secret: bytes = sealed("webhook {id}")
    credentials: bytes | None = sealed("credentials {id} {clone_url}")
    created_at: float


(repos,) = tables_of(RepoRow)
