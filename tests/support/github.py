"""The one fake. It keeps statuses and comments, and refuses what GitHub refuses."""

import itertools
import json
import os
from pathlib import Path

import httpx
import respx

TOKEN = "github-test-token"
API = "https://github.test/api/v3"
REFERENCE = Path(os.environ["GITHUB_REFERENCE"]) if "GITHUB_REFERENCE" in os.environ else None

_REPO = r"/api/v3/repos/(?P<repo>[^/]+/[^/]+)"


class FakeGitHub:
    def __init__(self):
        self.statuses, self.comments, self.requests = [], [], []
        self.outages = {}
        self._ids = itertools.count(1)
        router = respx.Router(assert_all_called=False)
        for method, path, handler in (
            ("POST", r"/statuses/(?P<sha>[0-9a-f]{40})$", self._set_status),
            ("GET", r"/issues/(?P<pr>\d+)/comments$", self._list_comments),
            ("POST", r"/issues/(?P<pr>\d+)/comments$", self._add_comment),
            ("PATCH", r"/issues/comments/(?P<id>\d+)$", self._edit_comment),
        ):
            router.route(method=method, path__regex=_REPO + path).mock(side_effect=self._checked(handler))
        self.transport = httpx.MockTransport(router.async_handler)

    def statuses_of(self, repo):
        return [status for status in self.statuses if status["repo"] == repo]

    def comments_of(self, repo):
        return [comment for comment in self.comments if comment["repo"] == repo]

    def plant_comment(self, repo, pr, body):
        self.comments.append({"id": next(self._ids), "repo": repo, "pr": pr, "body": body})
        return self.comments[-1]

    def _checked(self, handler):
        def respond(request, repo, **path):
            self.requests.append(request)
            if request.headers["authorization"].split()[1] != TOKEN:
                return httpx.Response(401, json={"message": "Bad credentials"})
            if outage := self.outages.get(repo):
                return outage
            return handler(request, repo, **path)

        return respond

    def _set_status(self, request, repo, sha):
        status = json.loads(request.content)
        if len(status["description"]) > 140 or max(map(ord, status["description"])) > 0xFFFF:
            return httpx.Response(422, json={"message": "Validation Failed"})
        self.statuses.append({**status, "repo": repo, "sha": sha})
        return httpx.Response(201, json=status)

    def _list_comments(self, request, repo, pr):
        size, page = int(request.url.params.get("per_page", 30)), int(request.url.params.get("page", 1))
        found = [comment for comment in self.comments_of(repo) if comment["pr"] == int(pr)]
        link = {"link": f'<{request.url.copy_set_param("page", page + 1)}>; rel="next"'}
        return httpx.Response(
            200, json=found[(page - 1) * size : page * size], headers=link if len(found) > page * size else {}
        )

    def _add_comment(self, request, repo, pr):
        body = json.loads(request.content)["body"]
        if len(body) > 65536:
            return httpx.Response(422, json={"message": "Validation Failed"})
        return httpx.Response(201, json=self.plant_comment(repo, int(pr), body))

    def _edit_comment(self, request, repo, id):
        comment = next(comment for comment in self.comments if comment["id"] == int(id))
        comment["body"] = json.loads(request.content)["body"]
        return httpx.Response(200, json=comment)
