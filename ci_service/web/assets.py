"""Scripts, styles and icons, under a path that changes whenever one of them does."""

import hashlib
from pathlib import Path

from fastapi import APIRouter, Request, Response

from ci_service.api.permits import OPEN
from ci_service.errors import NotFound

router = APIRouter(dependencies=[OPEN])

_FOLDER = Path(__file__).with_name("static")
_TYPES = {".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml"}


class Assets:
    def __init__(self) -> None:
        self._files = {path.name: path.read_bytes() for path in sorted(_FOLDER.iterdir()) if path.suffix in _TYPES}
        self._version = hashlib.sha256(b"".join(self._files.values())).hexdigest()[:12]

    def url(self, name: str) -> str:
        return f"/static/{self._version}/{name}"

    def response(self, version: str, name: str) -> Response:
        if name not in self._files:
            raise NotFound(f"there is no file {name!r}")
        caching = "public, max-age=31536000, immutable" if version == self._version else "no-store"
        headers = {"Cache-Control": caching, "X-Content-Type-Options": "nosniff"}
        return Response(self._files[name], headers=headers, media_type=_TYPES[Path(name).suffix])


@router.get("/static/{version}/{name}")
async def get_asset(version: str, name: str, request: Request) -> Response:
    assets: Assets = request.app.state.assets
    return assets.response(version, name)
