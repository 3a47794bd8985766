"""A place to fetch from, and the rules on who gets its credentials and which addresses may be reached from it."""

import asyncio
import base64
import os
import socket
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager
from dataclasses import dataclass, field, replace
from ipaddress import IPv4Address
from pathlib import Path

from ci_service.errors import Invalid, Refusal
from ci_service.workspaces.git.addresses import Address, Site
from dynwf.errors import PassingFault

_QUOTE_LIMIT = 500


@dataclass(frozen=True, repr=False)
class Credentials:
    username: str | None = None
    token: str | None = None
    ssh_key: str | None = None
    known_hosts: str | None = None

    @property
    def basic(self) -> str | None:
        return self.token and base64.b64encode(f"{self.username or 'x-access-token'}:{self.token}".encode()).decode()


@dataclass(frozen=True)
class Rights:
    """One repo's."""

    home: Address
    """Its `clone_url`, which the operator gave."""
    credentials: Credentials
    may_reach: Callable[[IPv4Address], bool]
    """Whether a command could."""
    data_folder: Path

    def is_home(self, site: Site) -> bool:
        return site in (self.home.site, self.home.over_https().site) or (
            self.home.site == ("http", site[1], 80) and site == ("https", site[1], 443)
        )


@dataclass(frozen=True)
class Origin:
    address: Address
    rights: Rights
    get_forge_token: Callable[[], Awaitable[str]] | None = None
    named_by_commit: bool = False
    from_fork: bool = False
    """Whether a stranger may have written the URLs that its commits name."""
    forge_token: str | None = field(default=None, repr=False)
    """It may read every repo of the service, so it never goes to a URL that a commit names."""

    @asynccontextmanager
    async def signed_in(self) -> AsyncIterator["Origin"]:
        """Around a fetch, and only then, since the forge may have to be asked for a token."""
        token = failure = None
        if self.get_forge_token and not self.rights.credentials.token:
            try:
                token = await self.get_forge_token()
            except (PassingFault, Refusal) as error:  # A public repo can be fetched while the forge's API is down.
                failure = error
        try:
            yield replace(self, forge_token=token)
        except Invalid as refusal:
            if isinstance(failure, Refusal):
                raise Invalid(f"{refusal}; the forge gave no token: {failure}") from None
            raise failure or refusal from None

    def named(self, url: str) -> "Origin":
        """A URL from this origin's `.gitmodules` or `.lfsconfig`, which whoever can push has written."""
        home, relative = self.rights.home, url.startswith(("./", "../"))
        address = self.address.join(url) if relative else Address.parse(url)
        if address.scheme == "file":
            self._check_local(address, relative)
        elif address.scheme == "ssh" and address.site == home.site and not self.from_fork:
            address = replace(address, user=home.user)
        elif address.scheme == "ssh":  # There is no key for it, but a forge has the same paths over HTTPS.
            address = address.over_https()
            if home.is_web and address.host == home.host:
                address = replace(home, path=address.path)
        rights = replace(self.rights, credentials=Credentials()) if self.from_fork else self.rights
        return Origin(address, rights, named_by_commit=True, from_fork=self.from_fork)

    def authorization(self, site: Site) -> dict[str, str]:
        basic = self._login.basic
        return {"Authorization": f"Basic {basic}"} if basic and self.rights.is_home(site) else {}

    def is_guarded(self, site: Site) -> bool:
        return self.named_by_commit and site[0] != "file" and not self.rights.is_home(site)

    async def checked_address(self, site: Site) -> str | None:
        """The IP address to connect to, if the site is guarded. A second look-up could give another."""
        if not self.is_guarded(site):
            return None
        _, host, port = site
        try:
            found = await asyncio.get_running_loop().getaddrinfo(
                host, port, family=socket.AF_INET, type=socket.SOCK_STREAM
            )
        except (OSError, UnicodeError):
            raise PassingFault(f"found no IPv4 address for {host}") from None
        addresses = [IPv4Address(entry[4][0]) for entry in found]
        if not all(map(self.rights.may_reach, addresses)):
            raise Invalid(
                f"{host}:{port} is not the repo's own server, and is at an address that commands may not reach"
            )
        return str(addresses[0])

    def quote(self, text: str, *more_secrets: str) -> str:
        """A server's words, made fit for a log. It may have echoed what it was sent."""
        for secret in (self._login.basic, self._login.token, *more_secrets):
            text = text.replace(secret, "***") if secret else text
        return "".join(char for char in " ".join(text.split()) if char.isprintable())[:_QUOTE_LIMIT]

    @property
    def _login(self) -> Credentials:
        return self.rights.credentials if self.rights.credentials.token else Credentials(token=self.forge_token)

    def _check_local(self, address: Address, relative: bool) -> None:
        if self.from_fork:
            raise Invalid("its URL is a path on the service's machine, which a fork's pull request may not name")
        if not relative:
            raise Invalid("its URL is a path on the service's machine; use one that is relative to the repo's")
        folder = Path(os.path.realpath(Path(self.rights.home.path).parent))
        path = Path(os.path.realpath(address.path))
        if folder not in path.parents or path.is_relative_to(self.rights.data_folder):
            raise Invalid("its URL leads out of the folder that holds the repo, or into the service's data")


@contextmanager
def explained(what: str) -> Iterator[None]:
    """Says what could not be fetched, and keeps whether another try may help."""
    try:
        yield
    except (Invalid, PassingFault) as error:
        raise type(error)(f"{what}: {error}") from None
