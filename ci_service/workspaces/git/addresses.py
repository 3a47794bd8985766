"""Where a repo is. A URL is taken apart here and put together again, so git cannot read it another way."""

import posixpath
import re
from dataclasses import dataclass, replace
from urllib.parse import unquote

from ci_service.errors import Invalid

_PORTS = {"https": 443, "http": 80, "ssh": 22, "git": 9418}
_HOST = r"(?P<host>\w[\w.-]*|\[[0-9a-f:.]+\])"
_URL = re.compile(
    rf"(?P<scheme>https?|ssh|git)://(?:(?P<user>[^/@]*)@)?{_HOST}(?::(?P<port>\d{{1,5}}))?(?P<path>/[^?#\\]*|)",
    re.ASCII | re.IGNORECASE,
)
_SCP = re.compile(rf"(?:(?P<user>[^/@:]*)@)?{_HOST}:(?P<path>(?![-:]|//).+)", re.ASCII | re.IGNORECASE)
_SSH_USER = re.compile(r"(\w[\w.+-]*)?", re.ASCII)

Site = tuple[str, str, int]


def site_of(scheme: str, host: str, port: int | None) -> Site:
    return scheme, host.lower().strip("[]"), port or _PORTS.get(scheme, 0)


@dataclass(frozen=True)
class Address:
    scheme: str
    path: str
    host: str = ""
    port: int | None = None
    user: str = ""

    @classmethod
    def parse(cls, url: str, what: str = "the URL") -> "Address":
        if not url.isprintable():
            raise Invalid(f"{what} holds a control character")
        if url.startswith("/"):
            return cls("file", url)
        if url.startswith(("file:///", "file://localhost/")):
            return cls("file", unquote(url.removeprefix("file://").removeprefix("localhost")))
        if match := _URL.fullmatch(url) or _SCP.fullmatch(url):
            parts = match.groupdict()
            scheme, user, port = parts.get("scheme", "ssh").lower(), parts["user"] or "", int(parts.get("port") or 0)
            if scheme == "ssh" and ":" in user:
                raise Invalid(f"{what} must not hold credentials")
            if port < 65536 and (scheme != "ssh" or _SSH_USER.fullmatch(user)):
                return cls(scheme, parts["path"], parts["host"].lower(), port or None, user)
        raise Invalid(
            f"{what} must be an https://, http://, ssh://, git:// or file:// URL, user@host:path, or an absolute path"
        )

    def __str__(self) -> str:
        if self.scheme == "file":
            return self.path
        if self.scheme == "ssh" and self.path and not self.path.startswith("/"):
            return f"{self.login}:{self.path}"
        return f"{self.scheme}://{self.login}{f':{self.port}' if self.port else ''}{self.path}"

    @property
    def login(self) -> str:
        return f"{self.user}@{self.host}" if self.user and self.scheme == "ssh" else self.host

    @property
    def site(self) -> Site:
        return site_of(self.scheme, self.host, self.port)

    @property
    def is_web(self) -> bool:
        return self.scheme in ("https", "http")

    def over_https(self) -> "Address":
        return self if self.is_web else Address("https", "/" + self.path.lstrip("/"), self.host)

    def join(self, relative: str) -> "Address":
        """As git does for a submodule: `../x` is a sibling of this repo."""
        path = posixpath.normpath(f"{self.path.lstrip('/') or '.'}/{relative}")
        if path.startswith(("..", "-")):
            raise Invalid(f"the URL {relative!r} leads above the top of {self}")
        return Address.parse(str(replace(self, path=f"/{path}" if self.path[:1] in ("/", "") else path)))
