"""Reads GitHub's deliveries."""

import hashlib
import hmac
import re
from functools import cached_property
from typing import Annotated, TypeVar
from urllib.parse import unquote_to_bytes

import msgspec
from msgspec import Meta, Struct

from ci_service.errors import Malformed
from ci_service.forges.events import Build, Ignore
from dynwf import Change, PullRequest

T = TypeVar("T")

_Sha = Annotated[str, Meta(pattern=r"^[0-9a-f]{40}\Z")]
_Ref = Annotated[str, Meta(pattern=r"^[^\x00-\x20\x7f]{1,1024}\Z")]
_NO_COMMIT = "0" * 40
_BRINGS_CODE = ("opened", "reopened", "synchronize")
_FORM_FIELD = re.compile(rb"(?:^|&)payload=([^&]*)")
_FORM_PIECE = re.compile(rb"[^%]*(?:%[^%]*){0,4096}")


def sign(secret: str, body: bytes) -> str:
    return "sha256=" + hmac.new(secret.encode(), body, hashlib.sha256).hexdigest()


class _User(Struct):
    login: str = ""


class _Named(Struct):
    full_name: str


class _Addressed(Struct):
    repository: _Named | None = None


class _Repository(Struct):
    default_branch: _Ref
    pushed_at: int | str | None = None


class _Commit(Struct):
    id: _Sha


class _Push(Struct):
    ref: _Ref
    after: _Sha
    repository: _Repository
    before: str = ""
    head_commit: _Commit | None = None
    sender: _User | None = None


class _Id(Struct):
    id: int | None = None
    full_name: str | None = None


class _Side(Struct):
    ref: _Ref
    sha: _Sha
    repo: _Id | None = None


class _Label(Struct):
    name: str


class _PullRequest(Struct):
    number: Annotated[int, Meta(gt=0, lt=2**31)]
    head: _Side
    base: _Side
    title: str = ""
    user: _User | None = None
    draft: bool = False
    labels: list[_Label] = []
    updated_at: str | None = None


class _Action(Struct):
    action: str


class _PullRequestEvent(_Action):
    pull_request: _PullRequest
    repository: _Repository
    sender: _User | None = None


class Delivery:
    def __init__(self, event: str, signature: str, body: bytes) -> None:
        self._event, self._signature, self._body = event, signature, body

    def is_signed_by(self, secret: str) -> bool:
        return hmac.compare_digest(sign(secret, self._body).encode(), self._signature.encode())

    @property
    def size(self) -> int:
        return len(self._body)

    def repo_name(self) -> str | None:
        """Says whose secret to check. Nothing else may be read before that check."""
        repository = self._decode(_Addressed).repository
        return repository.full_name if repository else None

    def read(self, repo: str) -> Build | Ignore:
        if self._event == "push":
            return _read_push(repo, self._decode(_Push))
        if self._event == "pull_request":
            if (action := self._decode(_Action).action) not in _BRINGS_CODE:
                return Ignore(f"the pull request action {action!r} brings no new code")
            return _read_pull_request(repo, self._decode(_PullRequestEvent))
        if not self._event:
            raise Malformed("the X-GitHub-Event header is missing")
        return Ignore("pong" if self._event == "ping" else f"{self._event!r} events start no run")

    @cached_property
    def _json(self) -> bytes:
        """GitHub sends the JSON as it is, or in a form's `payload` field."""
        field = None if self._body.lstrip().startswith(b"{") else _FORM_FIELD.search(self._body)
        if field is None:
            return self._body
        # In pieces, since unquoting holds an object for each escape.
        return b"".join(unquote_to_bytes(piece[0]) for piece in _FORM_PIECE.finditer(field[1].replace(b"+", b" ")))

    def _decode(self, shape: type[T]) -> T:
        try:
            return msgspec.json.decode(self._json, type=shape)
        except msgspec.ValidationError as error:
            raise Malformed(f"the payload is not a GitHub {self._event or 'webhook'} event: {error}") from None
        except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
            raise Malformed(f"the body is neither JSON nor a form with a `payload` field: {error}") from None


def _login(user: _User | None) -> str:
    return user.login if user else ""


def _read_push(repo: str, push: _Push) -> Build | Ignore:
    if push.after == _NO_COMMIT:
        return Ignore(f"{push.ref} was deleted")
    if not push.ref.startswith(("refs/heads/", "refs/tags/")):
        return Ignore(f"{push.ref} is neither a branch nor a tag")
    name, is_tag = push.ref.split("/", 2)[2], push.ref.startswith("refs/tags/")
    change = Change(
        trigger="tag" if is_tag else "push",
        repo=repo,
        # For an annotated tag, `after` is the tag object.
        sha=push.head_commit.id if is_tag and push.head_commit else push.after,
        ref=push.ref,
        default_branch=push.repository.default_branch,
        actor=_login(push.sender),
        branch=None if is_tag else name,
        tag=name if is_tag else None,
    )
    key = f"push {push.ref} {push.before} {push.after} {push.repository.pushed_at}"
    return Build(change, key, sha_is_commit=not is_tag or push.head_commit is not None)


def _read_pull_request(repo: str, event: _PullRequestEvent) -> Build | Ignore:
    pull = event.pull_request
    if pull.head.repo in (None, _Id()) or pull.head.repo != pull.base.repo:
        return Ignore("the pull request comes from a fork, and forks' code is not run")
    change = Change(
        trigger="pull_request",
        repo=repo,
        sha=pull.head.sha,
        ref=f"refs/pull/{pull.number}/head",
        default_branch=event.repository.default_branch,
        actor=_login(event.sender),
        pr=PullRequest(
            number=pull.number,
            title=pull.title,
            author=_login(pull.user),
            draft=pull.draft,
            labels=[label.name for label in pull.labels],
            from_fork=False,
            head_branch=pull.head.ref,
            base_branch=pull.base.ref,
            base_sha=pull.base.sha,
        ),
    )
    return Build(change, f"pull_request {pull.number} {event.action} {pull.head.sha} {pull.updated_at}")
