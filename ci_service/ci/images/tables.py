"""What is stored about image registries."""

import sqlalchemy as sa
from sqlmodel import Field

from ci_service.ci.secrets.vault import sealed
from ci_service.database import Model, tables_of


class RegistryRow(Model, table=True):
    __tablename__ = "registries"

    repo_id: int = Field(primary_key=True, foreign_key="repos.id", ondelete="CASCADE")
    host: str = Field(primary_key=True)
    username: str
    refs: list[str] | None = Field(sa_type=sa.JSON, description="Who may push. None means the default branch alone.")
    updated_at: float
    password: bytes = sealed("registry {repo_id} {host}")


class PrivateImageRow(Model, table=True):
    """A name that the engine holds thanks to some repo's credentials. Each run asks the registry for it again."""

    __tablename__ = "private_images"

    repository: str = Field(primary_key=True)
    version: str = Field(primary_key=True)


class ImageSourceRow(Model, table=True):
    """A registry that is known to have an image, and not just its id."""

    __tablename__ = "image_sources"

    image: str = Field(primary_key=True)
    host: str = Field(primary_key=True)


registries, private_images, image_sources = tables_of(RegistryRow, PrivateImageRow, ImageSourceRow)
