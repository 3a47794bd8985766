"""A command's options, checked."""

import posixpath
from typing import Annotated, Self

from pydantic import BaseModel, ByteSize, ConfigDict, Field, field_validator, model_validator

from ci_service.ci.reports.command_tokens import VARIABLE
from ci_service.ci.reports.token_rules import Permissions
from ci_service.errors import Invalid
from ci_service.sandboxes.backend import WORKSPACE, Limits
from ci_service.settings import LABEL, MIB, Settings
from dynwf import CommandResult, Image, Service

_WORD = r"^[A-Za-z0-9_][A-Za-z0-9_.+-]{0,99}$"  # With `\w`, it takes 35 ms to compile.


class Options(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True, revalidate_instances="always")

    env: dict[Annotated[str, Field(pattern=r"^[^=]+$")], str] = {}
    cwd: str = WORKSPACE
    ok_codes: list[int] = [0]
    check: bool = True
    secrets: list[str] = []
    github_token: Permissions | None = None
    network: bool = True
    grace: float = Field(default=10, ge=0, le=3600)
    tools: dict[Annotated[str, Field(pattern=_WORD)], Annotated[str, Field(pattern=_WORD)]] = Field({}, max_length=10)
    image: str | Image | None = None
    services: dict[Annotated[str, Field(pattern=r"^[a-z]([a-z0-9-]{0,61}[a-z0-9])?$")], Service] = Field(
        {}, max_length=10
    )
    runs_on: Annotated[str, Field(pattern=f"^{LABEL}$")] | None = None
    cpus: float | None = Field(default=None, gt=0, le=4096)
    memory: Annotated[ByteSize, Field(ge=8 * MIB)] | None = None
    inputs: list[str | CommandResult] | None = None
    cache_version: str | int = ""
    caches: list[str] = []
    artifacts: list[str] = []
    junit: str | list[str] = []
    plain_copy: bool = Field(default=False, alias="copy")

    @field_validator("cwd")
    @classmethod
    def _inside_workspace(cls, cwd: str) -> str:
        path = posixpath.normpath(posixpath.join(WORKSPACE, cwd))
        if not f"{path}/".startswith(f"{WORKSPACE}/"):
            raise ValueError("it must be a folder inside the workspace")
        return path

    @model_validator(mode="after")
    def _fit_together(self) -> Self:
        if self.services and self.image is None:
            raise ValueError("`services` run beside a Docker command, so give it an `image` too")
        if self.tools and self.image is not None:
            raise ValueError("`tools` chooses among the machine's programs, so it cannot go with an `image`")
        if "$PATH" in self.env.get("PATH", "").replace("{", ""):
            raise ValueError("`env` is not expanded; begin the command with `export PATH=folder:$PATH` instead")
        if self.inputs is not None and not all(folder.startswith("~/") for folder in self.caches):
            raise ValueError("with `inputs`, `caches` must be under ~/, since they are no part of the cached result")
        if self.github_token and VARIABLE in (*self.secrets, *self.env):
            raise ValueError(f"`github_token` sets {VARIABLE}, so it cannot be in `secrets` or `env` too")
        return self

    @property
    def secret_variables(self) -> list[str]:
        return [*self.secrets, VARIABLE] if self.github_token else self.secrets

    def limits(self, settings: Settings) -> Limits:
        if self.memory and self.memory > settings.command_memory_bytes:
            raise Invalid(
                f"`memory` is over the limit of {settings.command_memory_bytes} bytes (DYNWF_COMMAND_MEMORY_BYTES)"
            )
        memory = int(self.memory or settings.command_memory_bytes)
        return Limits(memory, settings.command_processes, settings.max_log_bytes, self.cpus, self.memory is not None)
