"""Replaces secrets in a stream of bytes, however the stream is cut and however they are commonly encoded."""

import base64
import bisect
import json
import re
from collections.abc import Collection, Iterable, Iterator
from urllib.parse import quote, quote_plus

from ahocorasick_rs import BytesAhoCorasick, Implementation, MatchKind

MASK = b"***"

# Shorter pieces of a secret, such as a line with one brace, would blot out unrelated text.
_SHORTEST_PIECE = 6
_LINE_WORTH_MASKING = re.compile(r"(?:\W*\w){4}")
_HEAD, _DEEPEST_NESTING = 16, 16


def _forms(secret: str) -> Iterator[bytes]:
    for text in {secret, secret.strip()}:
        as_json = [json.dumps(text, ensure_ascii=only_ascii)[1:-1] for only_ascii in (True, False)]
        for form in (text, *as_json, quote(text), quote(text, safe=""), quote(text, safe="!'()*"), quote_plus(text)):
            yield form.encode()
        yield from (form for form in _base64_forms(text.encode()) if len(form) >= _SHORTEST_PIECE)
    yield from (line.strip().encode() for line in secret.splitlines() if _LINE_WORTH_MASKING.match(line))


def _base64_forms(data: bytes) -> Iterator[bytes]:
    for encode in (base64.b64encode, base64.urlsafe_b64encode):
        # Inside a longer text it can start at three alignments. Characters shared with its neighbours vary.
        for lead in range(3):
            yield encode(bytes(lead) + data)[(lead * 4 + 2) // 3 : (lead + len(data)) * 4 // 3]
    for whole in (base64.b64encode(data), base64.b64encode(data + b"\n")):
        yield whole
        for width in (64, 76):  # As openssl and base64 wrap it.
            yield from (whole[start : start + width] for start in range(0, len(whole), width))
            yield b"\n".join(whole[start : start + width] for start in range(0, len(whole), width))


def _nesting(forms: list[bytes]) -> int:
    """How many of these, which are sorted, can match at one place."""
    chain, deepest = list[bytes](), 0
    for form in forms:
        while chain and not form.startswith(chain[-1]):
            chain.pop()
        chain.append(form)
        deepest = max(deepest, len(chain))
    return deepest


def _searcher(forms: Collection[bytes], kind: MatchKind = MatchKind.Standard) -> BytesAhoCorasick | None:
    # The default takes minutes to build for a long secret that repeats itself.
    return BytesAhoCorasick(list(forms), kind, Implementation.ContiguousNFA) if forms else None


class Secrets:
    def __init__(self, secrets: Iterable[str]) -> None:
        self._forms = sorted({form for secret in secrets for form in _forms(secret) if form.strip()})
        # Past that, the matches would not fit in memory. A mask then also covers any secret that could begin inside it.
        self._overlapping = _nesting(self._forms) <= _DEEPEST_NESTING
        self._search = _searcher(self._forms, MatchKind.Standard if self._overlapping else MatchKind.LeftmostLongest)
        self._heads = _searcher({form[:_HEAD] for form in self._forms if len(form) > _HEAD})
        self.longest = max(map(len, self._forms), default=0)

    def find(self, data: bytes) -> list[tuple[int, int]]:
        matches = self._search.find_matches_as_indexes(data, overlapping=self._overlapping) if self._search else []
        beyond = 0 if self._overlapping else self.longest - 1
        return sorted((start, end + beyond) for _, start, end in matches)

    def undecided_from(self, data: bytes) -> int:
        """Where the data ends in the beginning of a secret; else its length."""
        end = data[max(len(data) - self.longest + 1, 0) :]
        heads = self._heads.find_matches_as_indexes(end, overlapping=True) if self._heads else []
        for start in (*(start for _, start, _ in heads), *range(len(end))[-_HEAD:]):
            after = bisect.bisect_right(self._forms, rest := end[start:])
            if after < len(self._forms) and self._forms[after].startswith(rest):
                return len(data) - len(rest)
        return len(data)


class Masker:
    def __init__(self, secrets: Secrets) -> None:
        self._secrets = secrets
        self._held = b""
        self._covered = 0  # How much of what is held lies under a mask that has gone out.

    def skip(self) -> None:
        """Some of the stream is missing here. What might be a piece of a secret on either side is dropped too."""
        self._held, self._covered = b"", max(self._secrets.longest - 1, 0)

    def feed(self, data: bytes) -> bytes:
        data = self._held + data
        return self._release(data, self._secrets.undecided_from(data))

    def finish(self) -> bytes:
        return self._release(self._held, len(self._held))

    def _release(self, data: bytes, upto: int) -> bytes:
        parts, done = [], self._covered
        for start, end in self._secrets.find(data):
            if start >= upto:
                break
            if start >= done:
                parts += [data[done:start], MASK]
            done = max(done, end)
        parts.append(data[done:upto])
        self._held, self._covered = data[upto:], max(done - upto, 0)
        return b"".join(parts)
