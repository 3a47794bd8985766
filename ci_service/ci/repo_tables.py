"""What is stored about a repo itself."""

import sqlalchemy as sa
from sqlmodel import Field, SQLModel

from ci_service.ci.vault import sealed
from ci_service.database import tables_of


class RepoRow(SQLModel, table=True):
    __tablename__ = "repos"
    # An id names folders on disk, so it is never given out twice.
    __table_args__ = ({"sqlite_autoincrement": True},)

    id: int | None = Field(default=None, primary_key=True)
    name: str
    folded_name: str = Field(unique=True)
    forge: str = "github"
    forge_id: int | None = Field(index=True, sa_type=sa.BigInteger, description="It stays through a rename.")
    installation_id: int | None = Field(sa_type=sa.BigInteger, description="Of the GitHub App, if that reaches it.")
    clone_url: str
    webhook_secret: bytes = sealed("webhook {id}")
    credentials: bytes | None = sealed("credentials {id} {clone_url}")
    created_at: float


(repos,) = tables_of(RepoRow)
