"""People, their permissions, and signing in."""

import base64
import hashlib
import secrets
from dataclasses import dataclass, field
from urllib.parse import parse_qsl

import httpx

from tests.support.github.core import WEB, Caller, answer, refusal

_LEVELS = ["pull", "triage", "push", "maintain", "admin"]


@dataclass
class Person:
    id: int
    login: str
    repos: dict = field(default_factory=dict)
    """The highest of `_LEVELS` that the person has, by installation and repo name."""


class People:
    def __init__(self, github):
        self._github, self.by_id, self.codes, self.public = github, {}, {}, set()

    def add(self, login, repos, installation=1):
        person = Person(next(self._github.ids), login, {installation: repos})
        return self.by_id.setdefault(person.id, person)

    def authorize(self, url, person):
        """What the browser does at GitHub. Returns where it is sent back to."""
        asked = dict(httpx.URL(url).params)
        assert url.startswith(f"{WEB}/login/oauth/authorize?") and asked["client_id"] == self._github.app.client_id
        assert asked["code_challenge_method"] == "S256"
        code = secrets.token_hex(10)
        self.codes[code] = person, asked
        return httpx.URL(asked["redirect_uri"], params={"code": code, "state": asked["state"]})

    def revoke(self, person):
        for caller in self._github.callers.values():
            if (caller.kind, caller.id) == ("user", person.id):
                caller.expires_at = 0


def install(github):
    people = github.people = People(github)

    @github.route("POST", "/login/oauth/access_token", web=True)
    def redeem(call):
        form = dict(parse_qsl(call.request.content.decode()))
        assert call.request.headers["accept"] == "application/json"
        if (form["client_id"], form["client_secret"]) != (github.app.client_id, "app-client-secret"):
            return answer({"error": "incorrect_client_credentials"})
        person, asked = people.codes.pop(form["code"], (None, {}))
        challenge = base64.urlsafe_b64encode(hashlib.sha256(form["code_verifier"].encode()).digest()).rstrip(b"=")
        if (challenge.decode(), form["redirect_uri"]) != (asked.get("code_challenge"), asked.get("redirect_uri")):
            return answer({"error": "bad_verification_code"})
        token = f"ghu_{secrets.token_hex(18)}"
        github.callers[token] = Caller("user", person.id, github.clock.now() + 8 * 3600)
        return answer({"access_token": token, "expires_in": 8 * 3600, "token_type": "bearer"})

    @github.route("GET", "/user", callers=["user"])
    def user(call):
        return answer({"id": call.caller.id, "login": people.by_id[call.caller.id].login})

    @github.route("GET", "/user/installations", callers=["user"])
    def installations(call):
        return call.page([{"id": id} for id in people.by_id[call.caller.id].repos], "installations")

    @github.route("GET", "/user/installations/{installation_id}/repositories", callers=["user"])
    def repositories(call):
        installation = int(call.path["installation_id"])
        if installation in github.app.uninstalled:
            return refusal(404, "Not Found")
        found = [
            {
                "id": github.repo_id(name),
                "full_name": name,
                "private": name not in people.public,
                "permissions": {each: _LEVELS.index(each) <= _LEVELS.index(level) for each in _LEVELS},
            }
            for name, level in people.by_id[call.caller.id].repos[installation].items()
        ]
        return call.page(found, "repositories")
