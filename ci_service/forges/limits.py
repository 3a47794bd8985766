"""The rate limits that a forge has announced, so that no caller asks again too soon."""

from collections.abc import Mapping

from ci_service.clock import Clock

_FIRST_WAIT, _LONGEST_WAIT = 60, 3600


class RateLimits:
    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self._until: dict[str, float] = {}
        self._guesses: dict[str, int] = {}

    def wait(self, key: str) -> float:
        """The seconds until this credential may be used."""
        seconds = self._until.get(key, 0) - self._clock.now()
        return seconds if 0 < seconds <= _LONGEST_WAIT + 1 else 0  # Longer only if the clock has been put back.

    def learn(self, key: str, status: int, headers: Mapping[str, str], text: str) -> bool:
        """Takes note of an answer, and says whether it was a refusal for asking too much."""
        now, after, reset = self._clock.now(), headers.get("retry-after", ""), headers.get("x-ratelimit-reset", "")
        spent = headers.get("x-ratelimit-remaining") == "0" and reset.isdecimal()
        told = after.isdecimal() and status in (403, 429, 503)
        limited = told or status == 429 or (status == 403 and (spent or "rate limit" in text.lower()))
        if told:
            seconds = float(after)
        elif spent:
            seconds = float(reset) - now
        elif limited:
            seconds, self._guesses[key] = self._guesses.get(key, _FIRST_WAIT), 2 * self._guesses.get(key, _FIRST_WAIT)
        else:
            self._guesses.pop(key, None)
            return False
        self._until = {other: until for other, until in self._until.items() if until > now}
        self._until[key] = max(self._until.get(key, 0), now + min(max(seconds, 1), _LONGEST_WAIT))
        return limited
