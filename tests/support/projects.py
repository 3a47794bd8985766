"""Real git repos that push to a service, and the runs that result."""

import hashlib
import hmac
import itertools
import json
import os
import subprocess
import textwrap
import uuid

from tests.support.waiting import wait_for

WEBHOOK_SECRET = "It's a Secret to Everybody"
ENDED = ("complete", "errored", "terminated")

_HEAD = """\
import asyncio
from dynwf import *
class CIPipeline(WorkflowEntrypoint):
    async def run(self, event, step):
        change = event.payload
"""
_CHECKOUT = 'ws = await step.do("checkout", lambda: self.env.artifacts.fork(change.repo, sha=change.sha))\n'
_GIT_ENV = {"GIT_CONFIG_GLOBAL": "/dev/null", "GIT_CONFIG_NOSYSTEM": "1", "PATH": os.environ["PATH"]}
_times = itertools.count(1)


def pipeline(body, attributes=""):
    """`body` starts on line 6, or on line 7 after a checkout if it uses `ws`. The class's `attributes` follow it."""
    body = textwrap.dedent(body).strip("\n") + "\n"
    return (
        _HEAD
        + textwrap.indent(_CHECKOUT + body if "ws," in body else body, " " * 8)
        + textwrap.indent(textwrap.dedent(attributes), " " * 4)
    )


def signature(body, secret=WEBHOOK_SECRET):
    return "sha256=" + hmac.new(secret.encode(), body, hashlib.sha256).hexdigest()


def deliver(service, event, payload, secret=WEBHOOK_SECRET, **headers):
    body = payload if isinstance(payload, bytes) else json.dumps(payload).encode()
    signed = {
        "X-GitHub-Event": event,
        "X-GitHub-Delivery": str(uuid.uuid4()),
        "X-Hub-Signature-256": signature(body, secret),
    }
    return service.http.post("/webhooks/github", content=body, headers=signed | {"Authorization": ""} | headers)


class Project:
    def __init__(self, service, body=None, files=None, name=None):
        self.service, self.name = service, name or f"team/{uuid.uuid4().hex[:8]}"
        self.path = service.folder / "origins" / self.name / "the répo"
        self.path.mkdir(parents=True)
        self.git("init", "--initial-branch=main")
        self.api = f"/api/v1/repos/{self.name}"
        repo = {"name": self.name, "clone_url": str(self.path), "webhook_secret": WEBHOOK_SECRET}
        service.http.post("/api/v1/repos", json=repo).raise_for_status()
        self.commit(body, files)

    def git(self, *arguments, input=None):
        argv = ["git", "-c", "user.name=Test", "-c", "user.email=test@localhost", "-c", "safe.directory=*", *arguments]
        done = subprocess.run(argv, cwd=self.path, env=_GIT_ENV, input=input, capture_output=True, check=False)
        assert done.returncode == 0, done.stderr
        return done.stdout.decode(errors="replace").strip()

    def commit(self, body=None, files=None, message="A change", attributes=""):
        files = (files or {}) | ({} if body is None else {".dynwf/ci.py": pipeline(body, attributes)})
        for name, content in files.items():
            if content is None:
                self.git("rm", "-r", "--", name)
            else:
                (self.path / name).parent.mkdir(parents=True, exist_ok=True)
                (self.path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        self.git("add", "--all")
        self.git("commit", "--allow-empty", "--file=-", input=message.encode())
        return self.sha

    @property
    def sha(self):
        return self.git("rev-parse", "HEAD")

    def secret(self, name, value, **options):
        self.service.http.put(f"{self.api}/secrets/{name}", json={"value": value, **options}).raise_for_status()

    def environment(self, name="production", **rules):
        self.service.http.put(f"{self.api}/environments/{name}", json=rules).raise_for_status()

    def items(self, what, **query):
        return self.service.http.get(f"{self.api}/{what}", params=query).raise_for_status().json()["items"]

    def start(self, **body):
        response = self.service.http.post(f"{self.api}/runs", json=body)
        assert response.status_code == 201, response.text
        return Run(self.service, response.json()["id"])

    def _repository(self):
        id = self.service.github.repo_id(self.name) if hasattr(self.service, "github") else 1
        return {"id": id, "full_name": self.name, "default_branch": "main", "pushed_at": next(_times)}

    def push_payload(self, ref="refs/heads/main"):
        return {
            "ref": ref,
            "before": "0" * 40,
            "after": self.git("rev-parse", ref),
            "head_commit": {"id": self.git("rev-parse", f"{ref}^{{commit}}")},
            "repository": self._repository(),
            "sender": {"login": "pusher"},
        }

    def pull_request_payload(self, number=7, branch="feature", fork=False):
        self.git("update-ref", f"refs/pull/{number}/head", "HEAD")
        head = {
            "ref": branch,
            "sha": self.sha,
            "repo": {"id": 2**40, "full_name": "stranger/fork"} if fork else self._repository(),
        }
        base = {"ref": "main", "sha": self.git("rev-parse", "refs/heads/main"), "repo": self._repository()}
        pull = {"number": number, "title": "A title", "user": {"login": "author"}, "labels": [{"name": "bug"}]}
        return {
            "action": "synchronize",
            "pull_request": pull | {"head": head, "base": base},
            "repository": self._repository(),
            "sender": {"login": "pusher"},
        }

    def send(self, event, payload):
        response = deliver(self.service, event, payload)
        assert response.status_code == 202 and response.json()["run_id"], response.text
        return Run(self.service, response.json()["run_id"])

    def push(self, ref="refs/heads/main"):
        return self.send("push", self.push_payload(ref))

    def pull_request(self, **options):
        return self.send("pull_request", self.pull_request_payload(**options))


class Run:
    def __init__(self, service, id):
        self.service, self.id, self.api = service, id, f"/api/v1/runs/{id}"

    def get(self):
        return self.service.http.get(self.api).raise_for_status().json()

    def log(self, step=None):
        params = {} if step is None else {"step": step}
        return self.service.http.get(f"{self.api}/logs", params=params).raise_for_status().text

    def post(self, action, **body):
        return self.service.http.post(f"{self.api}/{action}", json=body)

    def do(self, action, **body):
        response = self.post(action, **body)
        assert response.is_success, response.text
        return self

    def approve(self, **body):
        return self.do("approve", **body)

    def send(self, type, payload=None):
        return self.do("events", type=type, payload=payload)

    def step(self, name):
        return next((step for step in self.get()["steps"] if step["name"] == name), {"status": None})

    def statuses(self):
        return {step["name"]: step["status"] for step in self.get()["steps"]}

    def until(self, status, seconds=30):
        def reached():
            state = self.get()
            return state if state["status"] in (status, *ENDED) else None

        state = wait_for(reached, lambda: f"{status}: {self.get()}", seconds)
        assert state["status"] == status, f"{state['error']}\n{self.log()[-3000:]}"
        return state

    def parked(self):
        self.until("waiting")
        return self

    def until_step(self, name, status):
        wait_for(lambda: self.step(name)["status"] == status, lambda: f"{name} to be {status}: {self.get()}")
        return self

    def until_logged(self, text):
        wait_for(lambda: text in self.log(), lambda: f"{text!r} in {self.log()!r}")
        return self

    def output(self):
        return self.until("complete")["output"]

    def error(self):
        return self.until("errored")["error"]
