"""The secret key and the admin token: from the settings, or generated into the data folder."""

import secrets
from dataclasses import dataclass
from pathlib import Path

from ci_service.access.tokens import digest_of
from ci_service.ci.secrets.keyring import open_vault
from ci_service.ci.secrets.vault import Vault
from ci_service.clock import Clock
from ci_service.database import Database
from ci_service.settings import Settings
from ci_service.workspaces.disk import flush


def _create(path: Path, text: str) -> None:
    draft = path.with_suffix(".new")
    draft.touch(0o600)
    draft.write_text(f"{text}\n")
    flush([path.parent, draft])
    draft.rename(path)
    flush([path.parent])


def _read(path: Path) -> str:
    return path.read_text(encoding="utf-8-sig").strip()


def _secret_key(settings: Settings) -> str:
    if settings.secret_key:
        return settings.secret_key.get_secret_value()
    path = settings.data / "secret-key"
    if not path.exists():
        _create(path, secrets.token_urlsafe(32))
    return _read(path)


async def unlock_vault(settings: Settings, database: Database, clock: Clock) -> Vault:
    """A wrong key stops the start. The new key is on disk before it is used, and the old one goes last."""
    retired = settings.data / "secret-key.old"
    old_keys = [_read(retired)] if retired.exists() else []
    if settings.old_secret_key:
        old_keys.append(settings.old_secret_key.get_secret_value())
    vault = await open_vault(database, clock, _secret_key(settings), old_keys)
    retired.unlink(missing_ok=True)
    return vault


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
        _create(path, digest_of(token))
        return cls(digest_of(token), token)
