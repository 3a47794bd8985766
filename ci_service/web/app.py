"""The API, with the pages beside it."""

from fastapi import FastAPI

from ci_service.api.app import create_app
from ci_service.service.wiring import Service
from ci_service.web import api_reference, assets, inbox, live, playground, repo_pages, runs, sign_in
from ci_service.web.rendering import Renderer


def create_site(service: Service) -> FastAPI:
    app = create_app(service)
    app.state.assets = assets.Assets()
    app.state.renderer = Renderer(app.state.assets, service.engine.clock)
    app.state.error_page = sign_in.error_page
    for router in (
        assets.router,
        sign_in.router,
        repo_pages.router,
        playground.router,
        api_reference.router,
        runs.router,
        live.router,
        inbox.router,
    ):
        app.include_router(router, include_in_schema=False)
    return app
