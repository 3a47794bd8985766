"""Turns what may be journaled into JSON and back. Nothing is ever pickled."""

import base64
import dataclasses
import math
from datetime import datetime
from typing import Any

from dynwf.bindings import WorkflowInstance
from dynwf.change import Change, PullRequest
from dynwf.records import CommandResult, Image, ReceivedEvent, Service, Workspace

TAG = "$dynwf"
_DEPTH_LIMIT = 100
_RECORDS: dict[str, Any] = {
    cls.__name__: cls
    for cls in (Change, CommandResult, Image, PullRequest, Service, ReceivedEvent, WorkflowInstance, Workspace)
}


def encode(value: Any, depth: int = 0) -> Any:
    if value is None or isinstance(value, int):
        return value
    if isinstance(value, str):
        if not value.isascii():
            value.encode()  # JSON has no form for a lone surrogate.
        return value
    if isinstance(value, float):
        if not math.isfinite(value):
            raise ValueError(f"cannot store the float {value}: JSON has no such number")
        return value
    if depth >= _DEPTH_LIMIT:
        raise ValueError(f"cannot store a value that is nested over {_DEPTH_LIMIT} deep or contains itself")
    if isinstance(value, list | tuple):
        return [encode(item, depth + 1) for item in value]
    if isinstance(value, dict):
        items = {_key(key): encode(item, depth + 1) for key, item in value.items()}
        return {TAG: "dict", "value": items} if TAG in items else items
    if isinstance(value, bytes | bytearray):
        return {TAG: "bytes", "value": base64.b64encode(value).decode()}
    if isinstance(value, datetime):
        return {TAG: "datetime", "value": value.isoformat()}
    name = type(value).__name__
    if _RECORDS.get(name) is type(value):
        fields = {field.name: encode(getattr(value, field.name), depth + 1) for field in dataclasses.fields(value)}
        return {TAG: name, "value": fields}
    raise TypeError(f"cannot store a value of type {name}; use JSON values, bytes, datetimes or dynwf's own types")


def _key(key: object) -> str:
    if not isinstance(key, str):
        raise TypeError(f"cannot store a dict with a key of type {type(key).__name__}; keys must be text")
    encode(key)
    return key


def decode(data: Any) -> Any:
    if isinstance(data, list):
        return [decode(item) for item in data]
    if not isinstance(data, dict):
        return data
    if TAG not in data:
        return {key: decode(item) for key, item in data.items()}
    tag, value = data[TAG], data["value"]
    if tag == "bytes":
        return base64.b64decode(value)
    if tag == "datetime":
        return datetime.fromisoformat(value)
    fields = {key: decode(item) for key, item in value.items()}
    return fields if tag == "dict" else _RECORDS[tag](**fields)
