"""The OpenAPI description: FastAPI's, with what the guard and the error handlers add to every route."""

from functools import cache
from typing import Any

from fastapi import FastAPI
from fastapi.concurrency import run_in_threadpool
from fastapi.openapi.utils import get_openapi
from fastapi.responses import JSONResponse
from pydantic import BaseModel, Field

from ci_service.access.rules import Rule, Subject
from ci_service.api.permits import ANY_CALLER
from ci_service.api.route_rules import ruled_routes

_INTRODUCTION = (
    "Send `Authorization: Bearer TOKEN` and JSON. An unknown field is refused. Every error is "
    "`application/problem+json`, with its cause in `detail`. To page through a list, send its `next` as `cursor`."
)
_TAGS = {
    "runs": "Follow, approve and steer runs, of repos and of tenants.",
    "outputs": "What a run has kept: artifacts and test results.",
    "repos": "The repos that are built, with their credentials, triggers and badges.",
    "secrets": "Values that a repo's commands may be given.",
    "environments": "Who may deploy what, and what is deployed.",
    "tenants": "Workflows that are uploaded as source.",
    "webhooks": "Where forges deliver, and what came of each delivery.",
    "github": "The service's GitHub App.",
    "notifications": "URLs that are told when a run fails or awaits approval.",
    "access": "Tokens, sessions and the audit log.",
    "service": "The service itself.",
}
_BEARER = {"type": "http", "scheme": "bearer", "description": "The admin token, or one from `POST /api/v1/tokens`."}
_SCOPES = {Subject.SERVICE: "service", Subject.REPO: "repo", Subject.RUN: "run", Subject.CALLER: "caller"}
_NEEDS = {
    Subject.OPEN: "Needs no token.",
    Subject.CALLER: "Takes any token, and keeps to what that may see.",
    Subject.SERVICE: "Needs the role `{role}` over the whole service.",
    Subject.REPO: "Needs the role `{role}` on the repo.",
    Subject.RUN: "Needs the role `{role}` on the run's repo, or over the whole service for a tenant's run.",
}
_PROBLEMS = {
    "400": "The body cannot be read.",
    "401": "The token or the signature is missing or wrong.",
    "403": "The caller may not do this.",
    "404": "It does not exist, or the caller may not see it.",
    "413": "The body is over a limit.",
    "422": "A value is wrong.",
    "503": "Something that the service needs is down.",
    "default": "Any other refusal, such as 409 if the request does not fit the present state.",
}


class Problem(BaseModel):
    """An error, as in RFC 9457."""

    type: str
    title: str
    status: int
    detail: str = Field(description="The cause.")
    line: int | None = Field(default=None, description="Where a source failed to load.")


def install(app: FastAPI) -> None:
    app.openapi = cache(lambda: _describe(app))  # type: ignore[method-assign]

    # FastAPI's own route would make it on the event loop, which takes a quarter of a second.
    @app.get("/api/v1/openapi.json", dependencies=[ANY_CALLER], include_in_schema=False)
    async def openapi() -> JSONResponse:
        return await run_in_threadpool(lambda: JSONResponse(app.openapi()))


def _describe(app: FastAPI) -> dict[str, Any]:
    tags = [{"name": name, "description": words} for name, words in _TAGS.items()]
    found = get_openapi(title=app.title, version="1", description=_INTRODUCTION, routes=app.routes, tags=tags)
    for route in ruled_routes(app.routes):
        for method, operation in found["paths"].get(route.path.replace(":path}", "}"), {}).items():
            if method.upper() in route.methods:
                _add_rule(operation, route.rule, method)
                _add_problems(operation, route.rule)
    components = found["components"]
    for unused in ("HTTPValidationError", "ValidationError"):
        del components["schemas"][unused]
    components["schemas"]["Problem"] = Problem.model_json_schema()
    components["securitySchemes"] = {"bearer": _BEARER}
    content = {"application/problem+json": {"schema": {"$ref": "#/components/schemas/Problem"}}}
    components["responses"] = {
        f"Problem{status.title()}": {"description": words, "content": content} for status, words in _PROBLEMS.items()
    }
    return found


def _add_rule(operation: dict[str, Any], rule: Rule, method: str) -> None:
    role = rule.read if method == "get" else rule.write
    operation["security"] = [] if rule.subject is Subject.OPEN else [{"bearer": []}]
    if rule.subject is not Subject.OPEN:
        operation["x-role"] = "any" if rule.subject is Subject.CALLER else role.value
        operation["x-role-on"] = _SCOPES[rule.subject]
    operation["description"] = f"{operation.get('description', '')}\n\n{_NEEDS[rule.subject].format(role=role)}".strip()


def _add_problems(operation: dict[str, Any], rule: Rule) -> None:
    responses, has_body = operation["responses"], "requestBody" in operation
    possible = {
        "400": has_body,
        "401": rule.subject is not Subject.OPEN,
        "403": rule.subject is not Subject.OPEN,
        "404": any(parameter["in"] == "path" for parameter in operation.get("parameters", ())),
        "413": has_body,
        "default": True,
    }
    statuses = [status for status in _PROBLEMS if status in responses or possible.get(status)]
    for status in statuses:
        responses.pop(status, None)
    responses |= {status: {"$ref": f"#/components/responses/Problem{status.title()}"} for status in statuses}
