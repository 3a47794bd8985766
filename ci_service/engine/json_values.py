"""Values as the JSON text that is stored and sent to isolates."""

import json
from typing import Any

from ci_service.errors import Invalid, TooLarge
from dynwf import values

_to_json = json.JSONEncoder(ensure_ascii=False, separators=(",", ":")).encode


def dump(value: Any, what: str, limit: int | None = None) -> str:
    try:
        # What was stored on its own may later be wrapped in a record, so it gets less depth.
        text = _to_json(values.encode(value, 0 if limit is None else 4))
    except (TypeError, ValueError) as error:
        raise Invalid(f"{what}: {error}") from None
    if limit is not None:
        check_size(len(text.encode()), what, limit)
    return text


def load(text: str) -> Any:
    return values.decode(json.loads(text))


def check_size(size: int, what: str, limit: int) -> None:
    if size > limit:
        raise TooLarge(f"{what} is {size} bytes, over the limit of {limit} (DYNWF_MAX_VALUE_BYTES)")
