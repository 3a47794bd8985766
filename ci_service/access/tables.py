"""Tokens and sessions. Only a hash of either is stored."""

import sqlalchemy as sa
from sqlmodel import Field

from ci_service.ci.secrets.vault import sealed
from ci_service.database import Model, tables_of


class TokenRow(Model, table=True):
    __tablename__ = "tokens"
    __table_args__ = ({"sqlite_autoincrement": True},)

    id: int | None = Field(default=None, primary_key=True)
    name: str
    folded_name: str = Field(unique=True)
    digest: str = Field(unique=True)
    role: str
    scoped: bool = Field(description="It stays scoped when the last of its repos is deleted.")
    created_by: str
    created_at: float
    expires_at: float | None


class TokenRepoRow(Model, table=True):
    __tablename__ = "token_repos"

    token_id: int = Field(primary_key=True, foreign_key="tokens.id", ondelete="CASCADE")
    repo_id: int = Field(primary_key=True, foreign_key="repos.id", ondelete="CASCADE")


class TokenNameRow(Model, table=True):
    """Every name that a token has had, since a list of approvers may still hold it."""

    __tablename__ = "token_names"

    folded_name: str = Field(primary_key=True)


class SessionRow(Model, table=True):
    """Opened with a stored token, with the admin token, or by a person."""

    __tablename__ = "sessions"
    __table_args__ = ({"sqlite_autoincrement": True},)

    id: int | None = Field(default=None, primary_key=True)
    digest: str = Field(unique=True)
    actor: str
    created_at: float
    expires_at: float = Field(index=True)
    token_id: int | None = Field(index=True, foreign_key="tokens.id", ondelete="CASCADE")
    admin_mark: str | None = Field(description="A fingerprint of the admin token that opened it.")
    person_id: int | None = Field(sa_type=sa.BigInteger, description="GitHub's. It stays when the login changes.")
    roles: dict[str, str] | None = Field(sa_type=sa.JSON, description="The person's, by GitHub's id of each repo.")
    checked_at: float | None = Field(description="When GitHub was asked for them.")
    forge_token: bytes | None = sealed("session {digest}")


tokens, token_repos, token_names, sessions = tables_of(TokenRow, TokenRepoRow, TokenNameRow, SessionRow)
