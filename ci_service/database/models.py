"""What tables are declared with."""

from typing import Any

import sqlalchemy as sa
from sqlmodel import SQLModel

BIG_ID: Any = sa.BigInteger().with_variant(sa.Integer(), "sqlite")
"""SQLite counts up only a key that is declared `INTEGER`, which has 64 bits there."""


class Model(SQLModel):
    """Rows are read and written through Core, so no start spends time on their validators."""

    model_config = SQLModel.model_config | {"defer_build": True}


def tables_of(*models: type[Model]) -> list[sa.Table]:
    return [Model.metadata.tables[str(model.__tablename__)] for model in models]
