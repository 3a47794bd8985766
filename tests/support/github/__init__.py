"""The one fake. Each module here with an `install(github)` function adds its routes and records to it."""

from tests.support.github.core import API, TOKEN, WEB, FakeGitHub, answer, refusal
from tests.support.github.validation import REFERENCE

__all__ = ["API", "REFERENCE", "TOKEN", "WEB", "FakeGitHub", "answer", "refusal"]
