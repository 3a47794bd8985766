"""The API's description is valid and complete, and its page shows all of it."""

import html
import re

import jsonschema
import pytest
from openapi_spec_validator import validate

from ci_service.api.app import create_app
from ci_service.api.route_rules import ruled_routes
from tests.support.callers import Client, token


@pytest.fixture(scope="module")
def description(sqlite_service):
    service = sqlite_service
    return service.http.get("/api/v1/openapi.json").json()


def operations(description):
    return [(method, path, each) for path, methods in description["paths"].items() for method, each in methods.items()]


def test_the_description_is_valid(description):
    validate(description)


def test_every_operation_is_described_in_full(description):
    tags = {tag["name"] for tag in description["tags"]}
    for method, path, operation in operations(description):
        where = f"{method} {path}"
        assert not operation["summary"].istitle() and " " in operation["summary"], f"{where} has FastAPI's summary"
        assert operation["tags"] and set(operation["tags"]) <= tags, where
        guarded = path.startswith(("/api/", "/metrics"))
        assert operation["security"] == ([{"bearer": []}] if guarded else []), where
        assert ("x-role" in operation) == guarded, where
        assert "default" in operation["responses"], where
        for status, response in operation["responses"].items():
            if status[0] not in "23":
                problem = description["components"]["responses"][response["$ref"].rpartition("/")[2]]
                assert list(problem["content"]) == ["application/problem+json"], where
            elif status not in ("204", "303"):
                assert response["content"] and all(body["schema"] for body in response["content"].values()), where
                assert "text/html" not in response["content"], where
    assert "ValidationError" not in str(description)


def test_no_route_of_the_api_is_left_out(service, description):
    served = {route.path.replace(":path}", "}") for route in ruled_routes(create_app(service.parts).routes)}
    assert served - set(description["paths"]) == {
        "/api/v1/openapi.json",
        "/api/v1/tenants/{id}/fetch",
        "/github/app/new",
    }
    assert set(description["paths"]) <= served


def test_roles_and_errors_are_as_described(service, description):
    paths = description["paths"]
    assert [paths["/api/v1/runs/{id}"][method]["x-role"] for method in ("get", "delete")] == ["viewer", "admin"]
    assert paths["/api/v1/tenants/{id}/fetch/{path}"]["get"]["x-role"] == "operator"
    refused = service.http.put("/api/v1/tenants/broken", json={"source": "def"})
    assert str(refused.status_code) in paths["/api/v1/tenants/{id}"]["put"]["responses"]
    jsonschema.validate(
        refused.json(), description["components"]["schemas"]["Problem"] | {"additionalProperties": False}
    )


def test_the_page_shows_every_operation_and_type(service, description):
    page = token(service, "viewer", []).get("/docs").raise_for_status().text
    ids = set(re.findall(r' id="([^"]+)"', page))
    for _, _, operation in operations(description):
        assert operation["operationId"] in ids and operation["summary"] in html.unescape(page)
    assert {f"type-{name}" for name in description["components"]["schemas"]} <= ids
    assert set(re.findall(r'href="#([^"]+)"', page)) <= ids
    assert Client(service).get("/docs").status_code in (303, 401)
