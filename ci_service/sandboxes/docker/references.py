"""The names of images, in the one spelling that cannot be taken for an image's id."""

import re
from dataclasses import dataclass

from ci_service.errors import Invalid
from ci_service.sandboxes.docker import sdk

INTERNAL = "dynwf-internal"

_HOST = re.compile(r"[a-z0-9]([a-z0-9.-]*[a-z0-9])?(:[0-9]{1,5})?")
_PART = r"[a-z0-9]+(?:(?:[._]|__|-+)[a-z0-9]+)*"
_REST = re.compile(rf"({_PART}(?:/{_PART})*)(?::(\w[\w.-]{{0,127}}))?(?:@(sha256:[0-9a-f]{{64}}))?", re.ASCII)


def registry_host(text: str) -> str:
    if not (_HOST.fullmatch(host := text.lower()) and len(host) < 256 and _names_a_host(host)):
        raise Invalid(f"a registry is named by its host, with a port if it has one, unlike {text!r:.200}")
    return sdk.INDEX_NAME if host in (f"index.{sdk.INDEX_NAME}", f"registry-1.{sdk.INDEX_NAME}") else host


def _names_a_host(text: str) -> bool:
    return "." in text or ":" in text or text == "localhost"


@dataclass(frozen=True)
class Reference:
    host: str
    path: str
    version: str
    """A tag, or a digest."""

    @classmethod
    def parse(cls, name: str) -> "Reference":
        first, slash, rest = name.partition("/")
        host, rest = (registry_host(first), rest) if slash and _names_a_host(first) else (sdk.INDEX_NAME, name)
        if len(name) > 500 or not (match := _REST.fullmatch(rest)):
            raise Invalid(f"{name!r:.200} is not the name of an image")
        path, tag, digest = match.groups()
        if host == sdk.INDEX_NAME and path.startswith(f"{INTERNAL}/"):
            raise Invalid(f"images under {INTERNAL}/ are the service's own, so {name} cannot be used")
        return cls(
            host, f"library/{path}" if host == sdk.INDEX_NAME and "/" not in path else path, digest or tag or "latest"
        )

    @property
    def repository(self) -> str:
        return f"{self.host}/{self.path}"

    @property
    def is_digest(self) -> bool:
        return ":" in self.version

    def __str__(self) -> str:
        return f"{self.repository}{'@' if self.is_digest else ':'}{self.version}"
