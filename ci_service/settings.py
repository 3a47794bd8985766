"""Every setting, each also a `DYNWF_*` environment variable."""

import os
from ipaddress import IPv4Network
from pathlib import Path
from typing import Annotated, Any, Literal

import psutil
from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    HttpUrl,
    NonNegativeFloat,
    PositiveFloat,
    PositiveInt,
    SecretStr,
    ValidationError,
)
from pydantic_settings import BaseSettings, NoDecode, SettingsConfigDict

from ci_service.errors import SetupError

MIB = 1024 * 1024
LABEL = r"[A-Za-z0-9_][A-Za-z0-9_.-]{0,59}"


def _split(value: object) -> object:
    return [item.strip() for item in value.split(",") if item.strip()] if isinstance(value, str) else value


def _postgresql(url: SecretStr) -> SecretStr:
    scheme, _, rest = url.get_secret_value().strip().partition("://")
    if scheme.partition("+")[0] not in ("postgresql", "postgres"):
        raise ValueError("it must begin with postgresql://; leave it out for SQLite")
    return SecretStr(f"postgresql://{rest}")


_Url = Annotated[str, AfterValidator(lambda url: str(HttpUrl(url)).rstrip("/"))]
_Networks = Annotated[list[IPv4Network], NoDecode, BeforeValidator(_split)]


class Settings(BaseSettings):
    model_config = SettingsConfigDict(env_prefix="DYNWF_", env_ignore_empty=True, hide_input_in_errors=True)

    data: Annotated[Path, AfterValidator(lambda path: path.expanduser().resolve())] = Path("dynwf-data")
    host: str = "127.0.0.1"
    port: int = Field(8080, ge=0, le=65535)
    public_url: _Url | None = None
    admin_token: SecretStr | None = None
    secret_key: SecretStr | None = None
    old_secret_key: SecretStr | None = None
    github_api_url: _Url = "https://api.github.com"
    github_token: SecretStr | None = None
    github_accounts: Annotated[list[str], NoDecode, BeforeValidator(_split)] = []
    gitea_url: _Url | None = None
    gitea_token: SecretStr | None = None
    log_format: Annotated[Literal["text", "json"], BeforeValidator(str.lower)] = "text"
    log_level: Annotated[Literal["debug", "info", "warning", "error"], BeforeValidator(str.lower)] = "info"

    database_url: Annotated[SecretStr, AfterValidator(_postgresql)] | None = None
    blob_url: str | None = None
    worker: bool = True
    worker_name: str | None = None
    labels: Annotated[list[Annotated[str, Field(pattern=f"^{LABEL}$")]], NoDecode, BeforeValidator(_split)] = []
    takeover_seconds: float = Field(7, ge=1)
    drain_seconds: NonNegativeFloat = 3600

    slots: PositiveInt = max(4, os.cpu_count() or 1)
    isolates: PositiveInt = 64
    sandbox_uid: PositiveInt = 61803
    toolchains: Annotated[list[Path], NoDecode, BeforeValidator(_split)] = []
    command_env: dict[str, str] = {}
    network_allow: _Networks = []
    network_deny: _Networks = []

    max_webhook_bytes: PositiveInt = 25 * MIB
    max_source_bytes: PositiveInt = 2 * MIB
    max_value_bytes: PositiveInt = MIB
    max_results_bytes: PositiveInt = 1024 * MIB
    max_storage_bytes: PositiveInt = 1024 * MIB
    max_steps: PositiveInt = 25_000
    max_wait_seconds: PositiveFloat = 365 * 86400
    max_log_bytes: PositiveInt = 256 * MIB
    command_memory_bytes: PositiveInt = psutil.virtual_memory().total * 3 // 4
    command_processes: PositiveInt = 4096
    max_cache_bytes: PositiveInt = 10 * 1024 * MIB
    max_artifact_bytes: PositiveInt = 2 * 1024 * MIB
    min_free_bytes: PositiveInt = 200 * MIB
    keep_runs_days: PositiveFloat = 30
    keep_files_days: PositiveFloat = 7
    isolate_memory_bytes: int = Field(256 * MIB, ge=64 * MIB)
    isolate_cpu_seconds: PositiveFloat = 30

    @property
    def database(self) -> Path | str:
        return self.database_url.get_secret_value() if self.database_url else self.data / "dynwf.db"


def load_settings(**options: Any) -> Settings:
    """The environment's settings, under the command-line options that were given."""
    try:
        return Settings(**{name: value for name, value in options.items() if value is not None})
    except ValidationError as error:
        problems = (f"DYNWF_{str(problem['loc'][0]).upper()}: {problem['msg']}" for problem in error.errors())
        raise SetupError("; ".join(problems)) from None
    except ValueError as error:
        raise SetupError(f"{error}; it takes JSON") from None
