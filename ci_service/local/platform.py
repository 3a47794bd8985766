"""The engine for a checkout's own runs."""

from contextlib import AbstractAsyncContextManager
from pathlib import Path

from ci_service.dynamic import Platform, open_platform
from ci_service.settings import load_settings

# A shell may have these set for a real service.
_NOT_A_SERVICES = dict.fromkeys(
    ("github_token", "gitea_token", "secret_key", "old_secret_key", "public_url", "database_url", "blob_url")
) | {"worker": True}


def open_local_platform(data: Path) -> AbstractAsyncContextManager[Platform]:
    return open_platform(load_settings(data=data).model_copy(update=_NOT_A_SERVICES))
