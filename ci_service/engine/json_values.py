"""Values as the JSON text that is stored and sent to isolates."""

import dataclasses
import json
from datetime import datetime
from typing import Any

from ci_service.errors import Invalid, TooLarge
from ci_service.threads import in_thread
from dynwf import CommandResult, values

_to_json = json.JSONEncoder(ensure_ascii=False, separators=(",", ":"), check_circular=False).encode
_FEW_PARTS = 5000


def dump(value: Any, what: str, limit: int | None = None) -> str:
    if limit is not None and not _has_at_most(limit, value):  # Each part takes a byte, and far more to encode.
        raise TooLarge(f"{what} is over the limit of {limit} bytes (DYNWF_MAX_VALUE_BYTES)")
    try:
        # What was stored on its own may later be wrapped in a record, so it gets less depth.
        text = _to_json(values.encode(value, 0 if limit is None else 4))
    except (TypeError, ValueError) as error:
        raise Invalid(f"{what}: {error}") from None
    if limit is not None:
        check_size(len(text.encode()), what, limit)
    return text


async def dump_aside(value: Any, what: str, limit: int | None = None) -> str:
    """For the event loop, which a value of many parts would hold for a quarter of a second."""
    if _has_at_most(_FEW_PARTS, value):
        return dump(value, what, limit)
    return await in_thread(lambda: dump(value, what, limit))


def _has_at_most(count: int, value: Any) -> bool:
    parts = [value]
    for part in parts:
        if isinstance(part, dict | list | tuple):
            if len(parts) + len(part) > count:
                return False
            parts += part.values() if isinstance(part, dict) else part
    return True


def load(text: str) -> Any:
    data = json.loads(text)
    return values.decode(data) if values.TAG in text else data


def check_size(size: int, what: str, limit: int) -> None:
    if size > limit:
        raise TooLarge(f"{what} is {size} bytes, over the limit of {limit} (DYNWF_MAX_VALUE_BYTES)")


def plain(text: str | None) -> Any:
    """As JSON for people: bytes in base64, datetimes in ISO 8601, and dynwf's own types as objects."""
    try:
        return _plain(load(text)) if text and values.TAG in text else load(text or "null")
    except (LookupError, TypeError, ValueError, AttributeError, RecursionError):
        return text  # Only an isolate that bypassed the SDK can have stored this.


def _plain(value: Any) -> Any:
    if isinstance(value, CommandResult):
        fields = {name: item for name, item in vars(value).items() if name != "_layers"}
        value = {"stdout": None if fields.pop("_stdout") is None else value.stdout, **fields}
    elif dataclasses.is_dataclass(value):
        value = {name: item for name, item in vars(value).items() if not name.startswith("_")}
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_plain(item) for item in value]
    return values.encode(value)["value"] if isinstance(value, bytes | datetime) else value
