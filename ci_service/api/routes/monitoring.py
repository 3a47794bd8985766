"""For load balancers and Prometheus."""

from fastapi import APIRouter, Request, Response
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4

from ci_service.access.callers import Role
from ci_service.api.models import TheService, View
from ci_service.api.permits import OPEN, on_service
from ci_service.api.problems import problem
from ci_service.operations.readiness import OK

router = APIRouter(tags=["service"])


class _Exposition(Response):
    media_type = CONTENT_TYPE_PLAIN_0_0_4


class ReadyView(View):
    status: str
    checks: dict[str, str]


@router.get(
    "/readyz",
    dependencies=[OPEN],
    summary="Ask whether the database, the store and the sandbox answer now",
    response_model=ReadyView,
    responses={503: {}},
)
async def readiness(service: TheService) -> ReadyView | Response:
    checks = await service.monitor.readiness.answers()
    if causes := [f"{part}: {answer}" for part, answer in checks.items() if answer != OK]:
        return problem(503, "; ".join(causes), checks=checks)
    return ReadyView(status=OK, checks=checks)


@router.get(
    "/metrics",
    dependencies=[on_service(read=Role.VIEWER)],
    summary="Get the metrics, for Prometheus",
    response_class=_Exposition,
)
async def metrics(request: Request, service: TheService) -> _Exposition:
    return _Exposition(await service.monitor.scrape(whole_service=request.app.state.with_api))
