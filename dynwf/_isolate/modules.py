"""Imports the tenant's modules from memory."""

import importlib
import inspect
import linecache
import re
import sys
from importlib.machinery import ModuleSpec
from importlib.util import decode_source
from types import ModuleType
from typing import Any

from dynwf.entrypoint import WorkflowEntrypoint

_MARK = "__tenant_code__"


class LoadError(Exception):
    """The code compiles, but does not define the workflow."""


def is_tenant_code(namespace: dict[str, object]) -> bool:
    return _MARK in namespace


class Modules:
    """`files` maps paths under `root`, such as `ci.py` or `lib/deploy.py`, to their bytes."""

    def __init__(self, root: str, files: dict[str, bytes]) -> None:
        self._root, self._files = root, files
        sys.meta_path.insert(0, self)

    def find(self, main: str, name: str) -> Any:
        return getattr(importlib.import_module(main.removesuffix(".py")), name, None)

    def entrypoint(self, main: str, class_name: str) -> WorkflowEntrypoint:
        cls = self.find(main, class_name)
        if cls is None:
            raise LoadError(f"{self._root}{main}:1: there is no `class {class_name}(WorkflowEntrypoint)`")
        if not (isinstance(cls, type) and issubclass(cls, WorkflowEntrypoint)):
            raise LoadError(f"{self.where(main, class_name)}: {class_name} must extend dynwf.WorkflowEntrypoint")
        if cls.run is WorkflowEntrypoint.run:
            raise LoadError(f"{self.where(main, class_name)}: {class_name} has no `async def run(self, event, step)`")
        if not inspect.iscoroutinefunction(inspect.unwrap(cls.run)) and not inspect.iscoroutinefunction(cls.run):
            raise LoadError(f"{self.where(main, 'def run')}: `run` must be `async def`")
        return cls()

    def where(self, main: str, pattern: str) -> str:
        lines = enumerate(linecache.getlines(self._root + main), 1)
        return f"{self._root}{main}:{next((number for number, line in lines if re.search(pattern, line)), 1)}"

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        stem = name.replace(".", "/")
        for origin in (f"{stem}/__init__.py", f"{stem}.py"):
            if origin in self._files:
                return ModuleSpec(name, self, origin=origin, is_package=origin != f"{stem}.py")  # type: ignore[arg-type]
        if name not in sys.stdlib_module_names and any(file.startswith(f"{stem}/") for file in self._files):
            return ModuleSpec(name, None, is_package=True)
        return None

    def create_module(self, spec: ModuleSpec) -> None:
        """Python's default module will do."""

    def exec_module(self, module: ModuleType) -> None:
        assert module.__spec__ and module.__spec__.origin
        source, filename = self._files[module.__spec__.origin], self._root + module.__spec__.origin
        try:
            code = compile(source, filename, "exec", dont_inherit=True)
            lines = decode_source(source).splitlines(keepends=True)
        except (ValueError, SyntaxError) as error:
            line, reason = getattr(error, "lineno", None) or 1, getattr(error, "msg", error)
            raise LoadError(f"{filename}:{line}: {type(error).__name__}: {reason}") from None
        linecache.cache[filename] = (len(source), None, lines, filename)
        vars(module).update({"__file__": filename, _MARK: True})
        exec(code, vars(module))
