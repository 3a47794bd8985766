"""GitHub's REST API, with a token."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from urllib.parse import urlsplit

import gidgethub
import gidgethub.httpx
import httpx

from ci_service.errors import Refusal
from ci_service.forges.forge import RateLimited, State
from dynwf.errors import PassingFault

_DESCRIPTION_LIMIT, _COMMENT_LIMIT = 140, 65536
_HEADERS = {"x-github-api-version": "2022-11-28"}
_ACCEPT = "application/vnd.github+json"


class GitHub:
    def __init__(self, client: httpx.AsyncClient, api_url: str, token: str) -> None:
        any_client: Any = client
        self._api = gidgethub.httpx.GitHubAPI(any_client, "dynwf", oauth_token=token, base_url=api_url)
        self._token = token
        api = urlsplit(api_url)
        self._git_origin = (api.scheme, api.netloc.removeprefix("api."))

    def clone_token(self, url: str) -> str | None:
        return self._token if urlsplit(url)[:2] == self._git_origin else None

    async def set_status(self, repo: str, sha: str, context: str, state: State, text: str, url: str | None) -> None:
        # GitHub refuses a description with any character above U+FFFF.
        line = "".join(char if ord(char) <= 0xFFFF else "\ufffd" for char in " ".join(text.split()))
        status = {"state": state, "context": context, "description": _shortened(line, _DESCRIPTION_LIMIT)}
        with _errors_explained("set the commit's status"):
            await self._send("post", f"/repos/{repo}/statuses/{sha}", status | ({"target_url": url} if url else {}))

    async def keep_comment(self, repo: str, pr: int, marker: str, body: str) -> None:
        comment, comments = (
            {"body": _shortened(f"{marker}\n{body}", _COMMENT_LIMIT)},
            f"/repos/{repo}/issues/{pr}/comments",
        )
        with _errors_explained(f"comment on pull request #{pr}"):
            async for earlier in self._api.getiter(f"{comments}?per_page=100", accept=_ACCEPT, extra_headers=_HEADERS):
                if (earlier.get("body") or "").startswith(marker):
                    await self._send("patch", f"/repos/{repo}/issues/comments/{earlier['id']}", comment)
                    return
            await self._send("post", comments, comment)

    async def _send(self, method: str, path: str, data: dict[str, Any]) -> None:
        await getattr(self._api, method)(path, data=data, accept=_ACCEPT, extra_headers=_HEADERS)


def _shortened(text: str, limit: int) -> str:
    return text if len(text) <= limit else text[: limit - 1] + "…"


@contextmanager
def _errors_explained(action: str) -> Iterator[None]:
    try:
        yield
    except (httpx.HTTPError, ValueError, LookupError, TypeError, AttributeError) as error:
        raise PassingFault(f"could not {action}: no readable answer from GitHub ({type(error).__name__})") from None
    except gidgethub.HTTPException as error:
        status, headers = int(error.status_code), error.headers or {}
        message = f"could not {action}: GitHub answered {status} {error}"
        if "retry-after" in headers and headers["retry-after"].isdigit():
            raise RateLimited(message, int(headers["retry-after"])) from None
        if isinstance(error, gidgethub.RateLimitExceeded):
            raise RateLimited(message, error.rate_limit.reset_datetime.timestamp() - time.time()) from None
        if status == 429 or (status == 403 and "rate limit" in str(error).lower()):
            raise RateLimited(message, 60) from None
        if status >= 500:
            raise PassingFault(message) from None
        raise Refusal(f"{message}; check that DYNWF_GITHUB_TOKEN may write to this repo") from None
