"""The admin token: from the settings, or generated into the data folder."""

import secrets
from dataclasses import dataclass

from ci_service.access.tokens import digest_of
from ci_service.service.keys import create_private
from ci_service.settings import Settings


@dataclass(frozen=True)
class AdminToken:
    digest: str
    generated: str | None = None
    """Only on the start that made it."""

    @classmethod
    def load(cls, settings: Settings, *, can_show: bool) -> "AdminToken":
        """One that is not shown must not be kept, or a later start, or a restore, would never show one."""
        if settings.admin_token:
            return cls(digest_of(settings.admin_token.get_secret_value().strip()))
        path = settings.data / "admin-token.sha256"
        if path.exists():
            return cls(path.read_text().strip())
        token = f"dynwf_{secrets.token_urlsafe(32)}"
        if not can_show:
            return cls(digest_of(token))
        create_private(path, digest_of(token))
        return cls(digest_of(token), token)
