"""Deliveries about repos that the fake GitHub knows by id, and the App that sends some of them."""

import json
import uuid
from urllib.parse import urlencode

from ci_service.ci.builds import find_build
from tests.support.projects import WEBHOOK_SECRET, Run, deliver, signature

APP_SECRET = "app-webhook-secret"


def unique(owner="team"):
    return f"{owner}/{uuid.uuid4().hex[:8]}"


def add(service, name, clone_url=None, secret=WEBHOOK_SECRET, **more):
    body = {"name": name, "clone_url": clone_url or str(service.folder), "webhook_secret": secret, **more}
    return service.http.post("/api/v1/repos", json=body)


def repo(service, name):
    return service.http.get(f"/api/v1/repos/{name}").json()


def runs(service, name):
    return service.http.get("/api/v1/runs", params={"repo": name}).raise_for_status().json()["items"]


def log(service, name):
    return (
        service.http.get(f"/api/v1/repos/{name}/deliveries", params={"limit": 500}).raise_for_status().json()["items"]
    )


def build_of(run):
    return run.service.call(lambda: run.service.parts.engine.database.read(lambda tx: find_build(tx, run.id)))


def about(payload, name, id, installation=None):
    repository = {"default_branch": "main"} | payload.get("repository", {}) | {"full_name": name, "id": id}
    return payload | {"repository": repository} | ({"installation": {"id": installation}} if installation else {})


def put_app(service):
    keys = service.github.app.credentials
    body = {"id": keys.id, "private_key": keys.private_key, "webhook_secret": keys.webhook_secret}
    return service.http.put("/api/v1/github/app", json=body).raise_for_status().json()


def as_app(service, event, payload, **headers):
    response = deliver(service, event, payload, APP_SECRET, **headers)
    assert response.status_code == 202, response.text
    return Run(service, response.json()["run_id"]) if response.json()["run_id"] else response.json()["reason"]


def as_gitea(service, event, payload, secret=WEBHOOK_SECRET, brand="Gitea", form=False):
    text = json.dumps(payload)
    headers = {
        f"X-{brand}-Event": event,
        f"X-{brand}-Signature": signature(text.encode(), secret).removeprefix("sha256="),
    }
    body = urlencode({"payload": text}) if form else text
    return service.http.post("/webhooks/gitea", content=body, headers=headers | {"Authorization": ""})
