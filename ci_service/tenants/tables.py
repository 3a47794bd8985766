"""What is stored for a tenant. An idle one is these rows and nothing else."""

from sqlmodel import Field

from ci_service.database import Model, tables_of


class TenantRow(Model, table=True):
    __tablename__ = "tenants"

    id: str = Field(primary_key=True)
    version: str = Field(description="The source that new runs start on.")
    updated_at: float
    fetch_log: str = Field(description="The end of what its `fetch` has printed.")


class SourceRow(Model, table=True):
    """Earlier sources stay, for the runs that started on them."""

    __tablename__ = "sources"

    tenant_id: str = Field(primary_key=True, foreign_key="tenants.id", ondelete="CASCADE")
    version: str = Field(primary_key=True, description="The text's SHA-256.")
    text: str


tenants, sources = tables_of(TenantRow, SourceRow)
