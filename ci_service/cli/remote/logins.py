"""Which service to talk to, and with which token."""

import json
import os
import re
from pathlib import Path
from typing import TYPE_CHECKING
from urllib.parse import urlsplit

from ci_service.cli.exits import Misuse
from ci_service.cli.remote.files import replacing
from ci_service.errors import Refusal, Unauthorized

if TYPE_CHECKING:
    from ci_service.cli.remote.client import Client

_URL = re.compile(
    r"(https?://(?:[\w-]{1,63}(?:\.[\w-]{1,63})*|\[[0-9a-f:.]+\])(?::\d{1,5})?)(/[\w./~%-]*)?", re.A | re.I
)


class Logins:
    """Each token is kept under its URL, and so is sent to no other."""

    def __init__(self) -> None:
        folder = Path(os.environ.get("XDG_CONFIG_HOME", ""))
        self.path = (folder if folder.is_absolute() else Path.home() / ".config") / "dynwf/logins.json"

    def tokens(self) -> dict[str, str]:
        """By URL. The latest login is last."""
        try:
            return {url: str(token) for url, token in json.loads(self.path.read_bytes()).items()}
        except FileNotFoundError:
            return {}
        except (OSError, ValueError, AttributeError):
            raise Refusal(f"cannot read {self.path}; remove it, and run `dynwf login`") from None

    def url(self, given: str | None = None) -> str:
        if not (url := given or os.environ.get("DYNWF_URL") or next(reversed(self.tokens()), None)):
            raise Misuse("no service is chosen; run `dynwf login URL`, or set DYNWF_URL and DYNWF_TOKEN")
        if not (match := _URL.fullmatch(url.strip())):
            raise Misuse("the service's URL must look like https://ci.example.com, with no user, password or query")
        return match[1].lower() + (match[2] or "").rstrip("/").removesuffix("/api/v1")

    def keep(self, url: str, token: str | None) -> None:
        tokens = {other: its for other, its in self.tokens().items() if other != url}
        with replacing(self.path, 0o600) as file:
            file.write(json.dumps(tokens | ({url: token} if token else {})).encode())


def is_loopback(url: str) -> bool:
    return bool(re.fullmatch(r"localhost|127(\.\d+){3}|::1", urlsplit(url).hostname or ""))


def client_for(url: str, token: str) -> "Client":
    from ci_service.cli.remote.client import Client

    if not token.isprintable():
        raise Misuse("the token holds a line break or another control character")
    return Client(url, token.encode().decode("latin-1"))  # So that the header carries it as UTF-8.


def connect() -> "Client":
    logins = Logins()
    url = logins.url()
    if not (token := os.environ.get("DYNWF_TOKEN", "").strip() or logins.tokens().get(url)):
        raise Unauthorized(f"there is no token for {url}; run `dynwf login {url}`, or set DYNWF_TOKEN")
    return client_for(url, token)
