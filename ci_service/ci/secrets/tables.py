"""Secrets, what each run was given of them, and the row that proves the key."""

import sqlalchemy as sa
from sqlmodel import Field

from ci_service.ci.secrets.vault import sealed
from ci_service.database import BIG_ID, Model, tables_of

SIGNING_KEY = "fingerprints"
"""The place that it is sealed for."""


class SecretRow(Model, table=True):
    __tablename__ = "secrets"

    repo_id: int = Field(primary_key=True, foreign_key="repos.id", ondelete="CASCADE")
    name: str = Field(primary_key=True)
    environment: str = Field(primary_key=True, description="Empty for the whole repo's.")
    refs: list[str] | None = Field(sa_type=sa.JSON, description="None means the default branch, or the environment's.")
    updated_at: float
    value: bytes = sealed("secret {repo_id} {name}")


class GivenSecretRow(Model, table=True):
    """A value that a run's command was given. It stays masked in that run after the secret is replaced."""

    __tablename__ = "given_secrets"

    id: int | None = Field(default=None, primary_key=True, sa_type=BIG_ID)
    run_id: str = Field(index=True, foreign_key="runs.id", ondelete="CASCADE")
    repo_id: int
    name: str
    value: bytes = sealed("secret {repo_id} {name}")


class KeyringRow(Model, table=True):
    """One row. Whether it opens tells whether the key is right."""

    __tablename__ = "keyring"

    id: int = Field(primary_key=True)
    has_leftovers: bool = Field(description="The file's unused space may still hold what an old key opens.")
    signing_key: bytes = sealed(SIGNING_KEY)


secrets, given_secrets, keyring = tables_of(SecretRow, GivenSecretRow, KeyringRow)
