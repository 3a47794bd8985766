"""Outside steps, the clock and randomness come from the journal. Inside them they are real."""

import ctypes
import datetime
import gc
import hashlib
import os
import random
import time
from collections.abc import Callable
from functools import cached_property
from typing import Any

from dynwf._isolate.lineage import current_task
from dynwf._isolate.loop import TIMER_OUTSIDE_STEP
from dynwf.bindings import current_attempt


class _Stream:
    def __init__(self, seed: str) -> None:
        self._seed, self._draws = seed, 0

    def urandom(self, size: int) -> bytes:
        self._draws += 1
        return hashlib.shake_256(f"{self._seed} {self._draws}".encode()).digest(size)

    @cached_property
    def random(self) -> random.Random:
        return random.Random(self._seed)


class World:
    def __init__(self) -> None:
        self.begin("", time.time())

    def begin(self, seed: str, now: float) -> None:
        self.now, self._seed = now, seed
        self._streams: dict[tuple[int, ...], _Stream] = {}

    @property
    def stream(self) -> _Stream:
        """Each task has its own, since a restart changes the order in which branches draw."""
        place = task.place if (task := current_task()) else ()
        if place not in self._streams:
            self._streams[place] = _Stream(f"{self._seed} {place}")
        return self._streams[place]


def install() -> World:
    world = World()
    _patch_clock(world)
    _patch_randomness(world)
    return world


def _replace(owner: object, name: str, outside: Callable[..., Any]) -> None:
    inside = getattr(owner, name)
    setattr(owner, name, lambda *args, **kwargs: (inside if current_attempt.get() else outside)(*args, **kwargs))


def _patch_clock(world: World) -> None:
    for name in ("time", "monotonic", "perf_counter"):
        _replace(time, name, lambda: world.now)
        _replace(time, f"{name}_ns", lambda: round(world.now * 1e6) * 1000)
    for name in ("gmtime", "localtime", "ctime"):
        _replace(time, name, _at_journal_time(getattr(time, name), world))
    strftime, asctime = time.strftime, time.asctime
    _replace(time, "strftime", lambda form, when=None: strftime(form, when or time.localtime()))
    _replace(time, "asctime", lambda when=None: asctime(when or time.localtime()))
    _replace(time, "sleep", _refuse_timer)
    # Changed in place, because a subclass would break `isinstance` for values that C code makes.
    _set_method(datetime.datetime, "now", lambda cls, tz=None: cls.fromtimestamp(time.time(), tz))
    _set_method(datetime.datetime, "utcnow", lambda cls: cls.now(datetime.UTC).replace(tzinfo=None))
    _set_method(datetime.date, "today", lambda cls: cls.fromtimestamp(time.time()))


def _at_journal_time(convert: Callable[[float], Any], world: World) -> Callable[..., Any]:
    return lambda seconds=None: convert(world.now if seconds is None else seconds)


def _refuse_timer(seconds: float) -> None:
    raise RuntimeError(TIMER_OUTSIDE_STEP)


def _set_method(cls: type, name: str, method: Callable[..., Any]) -> None:
    gc.get_referents(vars(cls))[0][name] = classmethod(method)
    ctypes.pythonapi.PyType_Modified(ctypes.py_object(cls))


def _patch_randomness(world: World) -> None:
    for name in random.__all__:
        if hasattr(random.Random, name):
            _replace(random, name, _of_generator(world, name))
    _replace(os, "urandom", lambda size: world.stream.urandom(size))
    _replace(random, "_urandom", os.urandom)
    seed = random.Random.seed
    random.Random.seed = lambda self, a=None, version=2: seed(self, os.urandom(32) if a is None else a, version)  # type: ignore[method-assign]


def _of_generator(world: World, name: str) -> Callable[..., Any]:
    return lambda *args, **kwargs: getattr(world.stream.random, name)(*args, **kwargs)
