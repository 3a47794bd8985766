"""The fake GitHub on a bad day."""

import random

import httpx

from tests.support.github import FakeGitHub, refusal


class UnsteadyGitHub(FakeGitHub):
    def __init__(self, seed):
        super().__init__()
        self.error_rate, self.errors, self._chance = 0, 0, random.Random(f"forge {seed}")

    def handle(self, request):
        if len(request.content) < int(request.headers.get("content-length", 0)):
            raise httpx.ReadError("the service died while it sent this")
        if self._chance.random() >= self.error_rate:
            return super().handle(request)
        self.errors += 1
        if answer := self._chance.choice([refusal(502, "Bad Gateway"), self.rate_limit("secondary", 1), None]):
            return answer
        super().handle(request)
        raise httpx.ReadTimeout("it took effect, and the answer was lost")
