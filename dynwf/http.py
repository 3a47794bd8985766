"""What a tenant's `async def fetch(request, env)` takes and returns."""

import json
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Self

_HEADER_NAME = re.compile(r"[\w!#$%&'*+.^`|~-]+", re.ASCII)
_HEADER_VALUE = re.compile(r"[\t\x20-\x7e]*")


@dataclass(frozen=True)
class Request:
    method: str
    path: str
    """What follows `/fetch`, beginning with a slash."""
    query: dict[str, str] = field(default_factory=dict)
    headers: dict[str, str] = field(default_factory=dict)
    """Names are in lower case."""
    body: bytes = b""

    async def text(self) -> str:
        return self.body.decode("utf-8-sig")

    async def json(self) -> Any:
        return json.loads(self.body)


class Response:
    def __init__(self, body: str | bytes = b"", status: int = 200, headers: Mapping[str, str] | None = None) -> None:
        if not isinstance(body, str | bytes):
            raise TypeError(f"a response's body is text or bytes, not a {type(body).__name__}; use Response.json")
        if not (isinstance(status, int) and 200 <= status <= 599):
            raise ValueError(f"a response's status is a number from 200 to 599, not {status!r}")
        self.body, self.status = body, status
        self.headers = {"content-type": "text/plain; charset=utf-8"} if isinstance(body, str) else {}
        for name, value in (headers or {}).items():
            if not (_HEADER_NAME.fullmatch(name) and isinstance(value, str) and _HEADER_VALUE.fullmatch(value)):
                raise ValueError(f"the header {name!r} must be printable ASCII text, on one line")
            self.headers[name.lower()] = value.strip()

    @classmethod
    def json(cls, data: Any, status: int = 200, headers: Mapping[str, str] | None = None) -> Self:
        return cls(json.dumps(data, allow_nan=False), status, {"content-type": "application/json", **(headers or {})})
