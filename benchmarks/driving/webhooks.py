"""GitHub's `push` webhook, with the fields and signatures that every system under test reads."""

import hmac
import json
import time
import uuid
from datetime import UTC, datetime

import httpx

from benchmarks.driving.server import checked
from benchmarks.inputs.repos import Push


def deliver(http: httpx.Client, route: str, push: Push, secret: str) -> tuple[float, httpx.Response]:
    """Return the time just before the webhook was sent, and the answer."""
    url = f"https://example.invalid/{push.repo}"
    author = {"name": "benchmark", "email": "benchmark@example.invalid"}
    commit = {
        "id": push.after,
        "message": push.marker,
        "timestamp": datetime.now(UTC).isoformat(),
        "url": f"{url}/commit/{push.after}",
        "author": author,
        "committer": author,
        "added": [],
        "modified": push.paths,
        "removed": [],
    }
    payload = {
        "ref": push.ref,
        "before": push.before,
        "after": push.after,
        "repository": {
            "name": push.repo.partition("/")[2],
            "full_name": push.repo,
            "html_url": url,
            "default_branch": "main",
        },
        "sender": {"login": "benchmark"},
        "head_commit": commit,
        "commits": [commit],
    }
    return deliver_event(http, route, "push", payload, secret)


def deliver_event(
    http: httpx.Client, route: str, event: str, payload: object, secret: str
) -> tuple[float, httpx.Response]:
    body = json.dumps(payload).encode()
    headers = {
        "Content-Type": "application/json",
        "X-GitHub-Event": event,
        "X-GitHub-Delivery": str(uuid.uuid4()),
        "X-Hub-Signature": "sha1=" + hmac.new(secret.encode(), body, "sha1").hexdigest(),
        "X-Hub-Signature-256": "sha256=" + hmac.new(secret.encode(), body, "sha256").hexdigest(),
    }
    request = http.build_request("POST", route, content=body, headers=headers)
    sent = time.time()
    return sent, checked(http.send(request))
