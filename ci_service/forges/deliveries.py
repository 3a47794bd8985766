"""One webhook request: who signed it, which repo it is about, and what it asks for."""

import hashlib
import hmac
import re
from collections.abc import Mapping
from functools import cached_property
from typing import ClassVar
from urllib.parse import unquote_to_bytes

import msgspec

from ci_service.errors import Malformed
from ci_service.forges import github_payloads as github
from ci_service.forges.events import Event, ForgeRepo, Ignore
from ci_service.forges.payloads import Envelope, PullRequestEvent, Push

_FORM_FIELD = re.compile(rb"(?:^|&)payload=([^&]*)")
_FORM_PIECE = re.compile(rb"[^%]*(?:%[^%]*){0,4096}")
_HEADER_LIMIT = 100


def sign(secret: str, body: bytes) -> str:
    return "sha256=" + hmac.new(secret.encode(), body, hashlib.sha256).hexdigest()


class Delivery:
    forge: ClassVar[str]
    _shapes: ClassVar[Mapping[str, type[Envelope]]] = {"push": Push, "pull_request": PullRequestEvent}

    def __init__(self, event: str, guid: str, signature: str, body: bytes) -> None:
        self.event, self.guid = event[:_HEADER_LIMIT], guid[:_HEADER_LIMIT] or None
        self.signature, self.body = signature, body

    def is_signed_by(self, secret: str) -> bool:
        return hmac.compare_digest(sign(secret, self._signed).encode(), self.signature.encode())

    def decode(self) -> None:
        """Does now, and once, what the first look at the payload would. Raises `Malformed` if it is unreadable."""
        _ = self._decoded

    @property
    def envelope(self) -> Envelope:
        return self._decoded[0]

    @property
    def action(self) -> str | None:
        return self.envelope.action or None

    @property
    def repo(self) -> ForgeRepo | None:
        """Says whose secret to check. Nothing may be believed before that check."""
        repository = self.envelope.repository
        return ForgeRepo(repository.id, repository.full_name) if repository else None

    def read(self, repo: str) -> Event:
        envelope, fault = self._decoded
        if fault:
            raise Malformed(fault)
        if not self.event:
            raise Malformed("the header that names the event is missing")
        return envelope.read(repo) if self.event in self._shapes else Ignore(f"{self.event!r} events start no run")

    @property
    def _signed(self) -> bytes:
        return self.body

    @cached_property
    def _json(self) -> bytes:
        """It comes as it is, or in a form's `payload` field."""
        field = None if self.body.lstrip().startswith(b"{") else _FORM_FIELD.search(self.body)
        if field is None:
            return self.body
        # In pieces, since unquoting holds an object for each escape.
        return b"".join(unquote_to_bytes(piece[0]) for piece in _FORM_PIECE.finditer(field[1].replace(b"+", b" ")))

    @cached_property
    def _decoded(self) -> tuple[Envelope, str | None]:
        """A fault in the event's own fields is kept for whoever turns out to have signed it."""
        try:
            try:
                return msgspec.json.decode(self._json, type=self._shapes.get(self.event, Envelope)), None
            except msgspec.ValidationError as error:
                return msgspec.json.decode(self._json, type=Envelope), self._wrong_shape(error)
        except msgspec.ValidationError as error:
            raise Malformed(self._wrong_shape(error)) from None
        except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
            raise Malformed(f"the body is neither JSON nor a form with a `payload` field: {error}") from None

    def _wrong_shape(self, error: Exception) -> str:
        return f"the payload is not a {self.event or 'webhook'} event: {error}"


class GitHubDelivery(Delivery):
    forge = "github"
    _shapes: ClassVar = {
        **Delivery._shapes,
        "ping": github.Ping,
        "merge_group": github.MergeGroup,
        "check_run": github.CheckRun,
        "check_suite": github.CheckSuite,
        "repository": github.RepositoryEvent,
        "installation": github.InstallationEvent,
        "installation_repositories": github.InstallationEvent,
        "installation_target": github.InstallationEvent,
    }


class GiteaDelivery(Delivery):
    """Also Forgejo's."""

    forge = "gitea"

    @property
    def _signed(self) -> bytes:
        return self._json


def delivery_of(headers: Mapping[str, str], body: bytes) -> Delivery:
    """Gitea and Forgejo send GitHub's headers too, so theirs are looked for first."""
    for prefix in ("x-gitea", "x-forgejo"):
        if event := headers.get(f"{prefix}-event"):
            signature = "sha256=" + headers.get(f"{prefix}-signature", "")
            return GiteaDelivery(event, headers.get(f"{prefix}-delivery", ""), signature, body)
    names = ("x-github-event", "x-github-delivery", "x-hub-signature-256")
    event, guid, signature = (headers.get(name, "") for name in names)
    return GitHubDelivery(event, guid, signature, body)
