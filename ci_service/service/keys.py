"""The secret key and the admin token: from the settings, or generated into the data folder."""

import hashlib
import hmac
import secrets
from dataclasses import dataclass
from pathlib import Path

from ci_service.settings import Settings
from ci_service.workspaces.disk import flush


def _create(path: Path, text: str) -> None:
    draft = path.with_suffix(".new")
    draft.touch(0o600)
    draft.write_text(f"{text}\n")
    flush([path.parent, draft])
    draft.rename(path)
    flush([path.parent])


def secret_key(settings: Settings) -> str:
    if settings.secret_key:
        return settings.secret_key.get_secret_value()
    path = settings.data / "secret-key"
    if not path.exists():
        _create(path, secrets.token_urlsafe(32))
    return path.read_text(encoding="utf-8-sig").strip()


def _digest(token: bytes) -> str:
    return hashlib.sha256(token).hexdigest()


@dataclass(frozen=True)
class AdminToken:
    digest: str
    generated: str | None = None
    """Only on the start that made it."""

    @classmethod
    def load(cls, settings: Settings) -> "AdminToken":
        if settings.admin_token:
            return cls(_digest(settings.admin_token.get_secret_value().strip().encode()))
        path = settings.data / "admin-token.sha256"
        if path.exists():
            return cls(path.read_text().strip())
        token = f"dynwf_{secrets.token_urlsafe(32)}"
        _create(path, _digest(token.encode()))
        return cls(_digest(token.encode()), token)

    def matches(self, token: bytes) -> bool:
        return hmac.compare_digest(_digest(token), self.digest)
