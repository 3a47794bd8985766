"""Signing in with GitHub, and out."""

import re
from urllib.parse import quote, unquote

from fastapi import APIRouter, Query, Request, Response
from fastapi.responses import RedirectResponse

from ci_service.access.sessions import SESSION_SECONDS
from ci_service.api.cookies import SESSION, SIGN_IN, Cookies
from ci_service.api.models import TheService
from ci_service.api.permits import OPEN

router = APIRouter(tags=["access"], dependencies=[OPEN])

_CALLBACK, _LANDING = "/login/github/callback", "/"
_CODE_SECONDS = 600
_OWN_PATH = re.compile(r"/(?![/\\])[!-~]{0,1000}")


def own_path(wanted: str) -> str:
    """Where to go once signed in, which is never another site."""
    return wanted if _OWN_PATH.fullmatch(wanted) else _LANDING


@router.get(
    "/login/github", status_code=303, response_class=RedirectResponse, summary="Send a browser to sign in with GitHub"
)
async def begin_sign_in(request: Request, service: TheService, next: str = Query("", max_length=1000)) -> Response:
    cookies = Cookies(request)
    url, verifier = service.access.sign_in.begin(cookies.base_url + _CALLBACK)
    response = RedirectResponse(url, 303)
    cookies.set(response, SIGN_IN, f"{verifier}.{quote(next, safe='')}", _CODE_SECONDS)
    return response


@router.get(_CALLBACK, status_code=303, response_class=RedirectResponse, summary="Take GitHub's answer to a sign-in")
async def finish_sign_in(request: Request, service: TheService, state: str = "", code: str = "") -> Response:
    cookies = Cookies(request)
    verifier, _, wanted = (cookies.get(SIGN_IN) or "").partition(".")
    session = await service.access.sign_in.finish(cookies.base_url + _CALLBACK, verifier, state, code)
    response = RedirectResponse(cookies.base_url + own_path(unquote(wanted)), 303)
    cookies.set(response, SESSION, session, SESSION_SECONDS)
    cookies.clear(response, SIGN_IN)
    return response


@router.post("/logout", status_code=204, summary="End the cookie's session")
async def sign_out(request: Request, service: TheService, response: Response) -> None:
    """Open, so that it works while GitHub is down."""
    cookies = Cookies(request)
    cookies.check_origin()
    if session := cookies.get(SESSION):
        await service.access.sign_in.sign_out(session)
    cookies.clear(response, SESSION)
