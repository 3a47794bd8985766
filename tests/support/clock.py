import asyncio

from ci_service.clock import Clock


class JumpingClock(Clock):
    """Real time, plus whatever the test skips."""

    def __init__(self):
        self._skipped = 0.0
        self._timers = []

    def now(self):
        return super().now() + self._skipped

    def call_at(self, when, callback):
        timer = super().call_at(when, callback)
        self._timers = [entry for entry in self._timers if not entry[1].cancelled()]
        self._timers.append((asyncio.get_running_loop(), timer, callback))
        return timer

    def skip(self, seconds):
        self._skipped += seconds
        for loop, _, callback in list(self._timers):
            if not loop.is_closed():
                loop.call_soon_threadsafe(callback)
