"""What is stored about the store."""

from sqlmodel import Field

from ci_service.database import Model, tables_of


class StoreOwnerRow(Model, table=True):
    """One row. The store holds the same token, so that no other database's sweep empties it."""

    __tablename__ = "store_owner"

    id: int = Field(primary_key=True)
    token: str


(store_owner,) = tables_of(StoreOwnerRow)
