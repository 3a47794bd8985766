"""Reads what a workflow's class declares."""

from dataclasses import replace
from typing import Any

from dynwf import values
from dynwf._isolate.modules import LoadError, Modules
from dynwf.records import Input


def read_attributes(modules: Modules, main: str, class_name: str, names: list[str]) -> dict[str, Any]:
    """Each one that is set, with its file and line."""
    entrypoint, found = modules.entrypoint(main, class_name), {}
    for name in names:
        if (value := getattr(entrypoint, name, None)) is not None:
            where = modules.where(main, rf"^\s+{name}\s*[:=]")
            try:
                found[name] = {"where": where, "value": values.encode(_plain(value))}
            except (TypeError, ValueError) as error:
                raise LoadError(f"{where}: `{name}`: {error}") from None
    return found


def _plain(value: Any) -> Any:
    if isinstance(value, type):
        value = Input(type=value)
    if isinstance(value, Input):
        return vars(replace(value, type=getattr(value.type, "__name__", value.type)))
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()}
    return sorted(value) if isinstance(value, set | frozenset) else value
