"""The secret key: from the settings, or generated into the data folder."""

import secrets
from pathlib import Path

from ci_service.ci.secrets.keyring import open_vault
from ci_service.ci.secrets.vault import Vault
from ci_service.clock import Clock
from ci_service.database import Database
from ci_service.settings import Settings
from ci_service.workspaces.disk import flush


def create_private(path: Path, text: str) -> None:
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
        create_private(path, secrets.token_urlsafe(32))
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
