"""The browser's cookies, and telling the service's own pages from another site's."""

from starlette.requests import HTTPConnection
from starlette.responses import Response

from ci_service.errors import Forbidden

SESSION, SIGN_IN = "dynwf_session", "dynwf_sign_in"


class Cookies:
    def __init__(self, request: HTTPConnection) -> None:
        self._request = request
        public_url = request.app.state.service.settings.public_url
        self.base_url: str = public_url or str(request.base_url).rstrip("/")
        self._secure = self.base_url.startswith("https:")
        # A browser takes a cookie with this prefix only from the host itself, not from a sibling domain.
        self._prefix = "__Host-" if self._secure else ""

    def get(self, name: str) -> str | None:
        return self._request.cookies.get(self._prefix + name)

    def set(self, response: Response, name: str, value: str, seconds: int) -> None:
        response.set_cookie(self._prefix + name, value, seconds, secure=self._secure, httponly=True, samesite="lax")
        response.headers["Cache-Control"] = "no-store"

    def clear(self, response: Response, name: str) -> None:
        self.set(response, name, "", 0)

    def check_origin(self) -> None:
        """No page can set either header. Browsers send the first only over https and to localhost."""
        headers, origin = self._request.headers, "/".join(self.base_url.split("/")[:3])
        site = headers.get("sec-fetch-site")
        if not (site == "same-origin" if site else headers.get("origin") == origin):
            raise Forbidden(f"with a cookie, a change must come from a page of {origin}; elsewhere, send a token")
