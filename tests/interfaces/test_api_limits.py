"""Requests that are far too large in one way or another."""

import socket
from contextlib import suppress

import pytest


def test_endless_headers_are_refused(service):
    assert service.http.get("/healthz", headers={"X-Long": "a" * 60_000}).status_code == 200
    with socket.create_connection(("127.0.0.1", service.port), timeout=20) as connection:
        with suppress(ConnectionError):
            connection.sendall(b"GET /healthz HTTP/1.1\r\nX-Long: " + b"a" * 2**19)
        assert b"over the limit of 524288 bytes" in connection.recv(1000)


def test_a_body_with_too_many_items_gets_one_short_complaint(service):
    project, tenant = service.project('await step.run("a", ws, "true", secrets=["KEY"])'), service.tenant()
    refs = [f"refs/heads/{n}" for n in range(999)]
    response = service.http.put(f"{project.api}/secrets/KEY", json={"value": "a value", "refs": refs * 2})
    assert response.status_code == 422 and "`refs` has over 1000 items" in response.text
    response = service.http.post(f"{tenant.api}/runs", json=dict.fromkeys(map(str, range(2000))))
    assert response.status_code == 422 and "over 1000 fields" in response.text
    project.secret("KEY", "a value", refs=[*refs, "refs/heads/main"])
    project.push().output()
    tenant.start(list(range(2000))).output()


def test_a_complaint_quotes_only_the_ends_of_a_long_value(service):
    detail = service.http.post("/api/v1/repos", json={"name": "a/b", "clone_url": "/" + "x" * 10**5}).json()["detail"]
    assert len(detail) < 10_000 and detail.startswith("clone_url") and "is not a folder" in detail


@pytest.mark.both_stores
def test_a_repos_secrets_have_a_limit_together(service):
    project = service.project()
    project.secret("SMALL", "a value")
    for n in range(7):
        project.secret(f"KEY{n}", "x" * 2**16)
    response = service.http.put(f"{project.api}/secrets/SMALL", json={"value": "x" * 2**16})
    assert response.status_code == 413 and "524288 bytes together" in response.text
    assert len(project.items("secrets")) == 8
    project.secret("KEY0", "y" * 2**16)
