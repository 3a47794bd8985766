"""The App's key, and the tokens that it mints."""

import secrets
from datetime import UTC, datetime
from functools import cache

import httpx
import jwt
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import rsa

from ci_service.forges.github import AppCredentials
from tests.support.github.core import Caller, answer, refusal


@cache
def _key():
    return rsa.generate_private_key(65537, 2048)


class App:
    def __init__(self, clock):
        self._clock, self.id, self.client_id = clock, 4242, "Iv1.test"
        self.permissions = {"metadata": "read"} | dict.fromkeys(
            ("checks", "contents", "deployments", "pull_requests", "statuses"), "write"
        )
        self.minted, self.uninstalled = {}, set()

    @property
    def credentials(self):
        form = serialization.Encoding.PEM, serialization.PrivateFormat.TraditionalOpenSSL, serialization.NoEncryption()
        pem = _key().private_bytes(*form).decode()
        return AppCredentials(self.id, pem, "app-webhook-secret", self.client_id, "app-client-secret")

    def signed(self, token):
        try:
            options = {"verify_exp": False, "verify_iat": False, "require": ["iss", "iat", "exp"]}
            claims = jwt.decode(token, _key().public_key(), ["RS256"], options)
        except jwt.PyJWTError:
            return False
        now = self._clock.now()
        return claims["iss"] in (str(self.id), self.client_id) and claims["iat"] <= now < claims["exp"] <= now + 600


def install(github):
    app = github.app = App(github.clock)

    @github.route("POST", "/app/installations/{installation_id}/access_tokens", callers=["app"])
    def mint(call):
        installation, asked = int(call.path["installation_id"]), call.body or {}
        if installation in app.uninstalled:
            return refusal(404, "Not Found")
        permissions = asked.get("permissions", app.permissions)
        if any(app.permissions.get(name) not in (level, "write") for name, level in permissions.items()):
            return refusal(422, "The permissions requested are not granted to this installation.")
        token, expires_at = f"ghs_{app.id}_{secrets.token_urlsafe(200)}", int(github.clock.now()) + 3600
        granted = permissions | {"metadata": "read"}
        github.callers[token] = Caller("installation", installation, expires_at, granted, asked.get("repository_ids"))
        app.minted[token] = asked
        expiry = datetime.fromtimestamp(expires_at, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
        return answer({"token": token, "expires_at": expiry, "permissions": granted}, 201)

    @github.route("DELETE", "/installation/token", callers=["installation"])
    def revoke(call):
        call.caller.expires_at = 0
        return httpx.Response(204)
