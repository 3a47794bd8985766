"""Trying a workflow without making a tenant for it."""

from typing import Any

from fastapi import APIRouter
from pydantic import Field

from ci_service.api.models import Body, Created, Text, TheService
from ci_service.api.permits import TheCaller, on_service
from ci_service.tenants.playground import try_out

router = APIRouter(prefix="/api/v1/playground", tags=["tenants"], dependencies=[on_service()])


class Trial(Body):
    source: Text = Field(description="Python, with a class `TenantWorkflow`.")
    params: Any = Field(default=None, description="The run's `event.payload`.")


@router.post("/runs", status_code=201, summary="Run a source in the caller's playground")
async def start_trial(body: Trial, caller: TheCaller, service: TheService) -> Created:
    """The run belongs to the tenant `playground~NAME`. If the source does not load, 422 with its `line`."""
    return Created(id=await try_out(service.hosting, service.tenants, caller.actor.name, body.source, body.params))
