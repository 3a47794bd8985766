"""The web application."""

from fastapi import FastAPI, HTTPException

from ci_service.api import description, problems
from ci_service.api.event_streams import EventStreams
from ci_service.api.guard import Guard
from ci_service.api.permits import OPEN
from ci_service.api.routes import (
    audit_log,
    badges,
    environments,
    github_app,
    login,
    monitoring,
    notifications,
    outputs,
    playground,
    registries,
    repos,
    runs,
    secrets,
    stream,
    tenants,
    token_rules,
    tokens,
    triggers,
    webhooks,
    workers,
)
from ci_service.service.wiring import Service


def create_app(service: Service) -> FastAPI:
    app = FastAPI(title="dynwf", openapi_url=None)
    app.state.service, app.state.with_api = service, True
    app.state.streams = EventStreams()
    app.add_middleware(Guard, service=service, api=app)
    problems.install(app)
    description.install(app)
    for router in (
        webhooks.router,
        tenants.router,
        stream.router,
        runs.router,
        outputs.router,
        repos.router,
        secrets.router,
        environments.router,
        triggers.router,
        registries.router,
        github_app.router,
        token_rules.router,
        notifications.router,
        tokens.router,
        login.router,
        audit_log.router,
        badges.router,
        workers.router,
        monitoring.router,
        playground.router,
    ):
        app.include_router(router)

    @app.get("/healthz", dependencies=[OPEN], tags=["service"], summary="Ask whether the service can take work")
    async def health() -> dict[str, str]:
        if not service.platform.healthy:
            raise HTTPException(503, "a part of the service has stopped; its log says why")
        return {"status": "ok"}

    return app
