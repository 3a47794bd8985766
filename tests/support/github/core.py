"""Routing, checking, paging, and the ways in which GitHub fails."""

import importlib
import itertools
import json
import pkgutil
import re
import threading
import traceback
from dataclasses import dataclass, field
from pathlib import Path

import httpx

from ci_service.clock import Clock
from tests.support.github.validation import pattern, problems

TOKEN = "github-test-token"
WEB = "https://github.test"
API = f"{WEB}/api/v3"


def answer(data, status=200):
    return httpx.Response(status, json=data)


def refusal(status, message, **headers):
    headers = {name.replace("_", "-"): str(value) for name, value in headers.items()}
    return httpx.Response(status, json={"message": message}, headers=headers)


@dataclass
class Caller:
    kind: str
    """token, app, installation, user or nobody"""
    id: int | str | None = None
    """An installation's id, or a user's login."""
    expires_at: float = float("inf")
    permissions: dict = field(default_factory=dict)
    repos: list | None = None


@dataclass
class Call:
    request: httpx.Request
    caller: Caller
    path: dict
    body: object

    @property
    def repo(self):
        return "{owner}/{repo}".format(**self.path)

    def page(self, items, key=None, by="page"):
        """One page of a list. `by` is the parameter that names the next."""
        url = self.request.url
        size, page = int(url.params.get("per_page", 30)), int(url.params.get(by, 1))
        shown = items[(page - 1) * size : page * size]
        link = {"link": f'<{url.copy_set_param(by, page + 1)}>; rel="next"'} if len(items) > page * size else {}
        return httpx.Response(200, json={"total_count": len(items), key: shown} if key else shown, headers=link)


class FakeGitHub:
    def __init__(self, clock=None):
        self.clock, self.ids = clock or Clock(), itertools.count(2**32)
        self.requests, self.violations = [], []
        self.callers = {TOKEN: Caller("token")}
        """By token."""
        self.outages = {}
        """The answer to every request about a repo, by its name, or to all requests, under "*"."""
        self.renamed = {}
        self._repo_ids, self._routes, self._mishaps, self._lock = {}, [], [], threading.RLock()
        self.transport = httpx.MockTransport(self.handle)
        for found in pkgutil.iter_modules([str(Path(__file__).parent)]):
            if install := getattr(importlib.import_module(f"{__package__}.{found.name}"), "install", None):
                install(self)

    def route(self, method, template, callers=("token", "installation", "user"), needs=None, web=False):
        """Decorates `handler(call)`. `needs` is an installation's permission, such as "checks=write".

        A `web` route is on the web host, and is neither checked nor authenticated.
        """

        def add(handler):
            self._routes.insert(0, (method, pattern(template), web, callers, needs, handler))
            return handler

        return add

    def check(self):
        assert not self.violations, "invalid requests to GitHub:\n" + "\n".join(self.violations)

    def repo_id(self, name):
        return self._repo_ids.setdefault(name, next(self.ids))

    def rename(self, old, new):
        self._repo_ids[new], self.renamed[old] = self.repo_id(old), new

    def requests_about(self, repo):
        return [request for request in self.requests if f"/repos/{repo}/" in request.url.path + "/"]

    def fail_once(self, method, path, response=None):
        """The next request whose path matches gets this answer. With none, it takes effect and its answer is lost."""
        self._mishaps.append((method, re.compile(path), response))

    def rate_limit(self, kind, seconds=60, status=403):
        """An answer for `outages` or `fail_once`. The kinds are primary, secondary and message."""
        if kind == "primary":
            reset = int(self.clock.now() + seconds)
            return refusal(status, "Spent", x_ratelimit_limit=5000, x_ratelimit_remaining=0, x_ratelimit_reset=reset)
        if kind == "secondary":
            return refusal(status, "Slow down", retry_after=seconds)
        return refusal(status, "You have exceeded a secondary rate limit.")

    def handle(self, request):
        with self._lock:
            self.requests.append(request)
            mishap = next((m for m in self._mishaps if m[0] == request.method and m[1].search(request.url.path)), None)
            if mishap:
                self._mishaps.remove(mishap)
            try:
                response = self._respond(request, mishap and mishap[2])
            except Exception:
                return self._invalid(request, traceback.format_exc())
            if mishap and not mishap[2]:
                raise httpx.ReadTimeout("the answer was lost")
            return httpx.Response(response.status_code, headers=response.headers, content=response.content)

    def _invalid(self, request, problem):
        self.violations.append(f"{request.method} {request.url}: {problem}")
        return refusal(422, "Validation Failed")

    def _respond(self, request, mishap):
        path, web = request.url.path.removeprefix("/api/v3"), not request.url.path.startswith("/api/v3/")
        if numbered := re.match(r"/repositories/(\d+)", path):
            [name] = [n for n, id in self._repo_ids.items() if id == int(numbered[1]) and n not in self.renamed]
            path = f"/repos/{name}{path[numbered.end() :]}"
        body = json.loads(request.content) if request.content and not web else None
        if not web and (found := list(problems(request, path, body))):
            return self._invalid(request, "; ".join(found))
        about = re.match(r"/repos/([^/]+/[^/]+)", path)
        repo = about and about[1]
        if outage := mishap or self.outages.get("*") or self.outages.get(repo):
            return outage
        caller = Caller("nobody") if web else self._caller(request)
        if caller is None or caller.expires_at <= self.clock.now():
            return refusal(401, "Bad credentials")
        if repo in self.renamed:
            moved = request.url.copy_with(path=f"/api/v3/repositories/{self.repo_id(repo)}{path[about.end() :]}")
            return refusal(301 if request.method == "GET" else 307, "Moved Permanently", location=moved)
        if repo and caller.repos is not None and self.repo_id(repo) not in caller.repos:
            return refusal(404, "Not Found")
        for method, regex, is_web, callers, needs, handler in self._routes:
            if (method, is_web) == (request.method, web) and (match := regex.fullmatch(path)):
                if not web and caller.kind not in callers:
                    return refusal(401 if caller.kind == "nobody" else 403, "Not for this kind of credentials")
                name, _, level = (needs or "").partition("=")
                if needs and caller.kind == "installation" and caller.permissions.get(name) not in (level, "write"):
                    return refusal(403, "Resource not accessible by integration", x_accepted_github_permissions=needs)
                return handler(Call(request, caller, match.groupdict(), body))
        return self._invalid(request, "the fake has no such route")

    def _caller(self, request):
        token = request.headers.get("authorization", "").removeprefix("Bearer ")
        if not token:
            return Caller("nobody")
        return self.callers.get(token) or (Caller("app") if self.app.signed(token) else None)
