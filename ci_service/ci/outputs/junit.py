"""Reads JUnit XML as a stream, as test runners really write it."""

import codecs
import io
import math
import re
from collections.abc import Generator, Iterator
from dataclasses import dataclass
from xml.sax import ContentHandler, SAXParseException
from xml.sax.xmlreader import AttributesImpl

from defusedxml import DefusedXmlException
from defusedxml.expatreader import create_parser

from ci_service.ci.outputs.tables import Verdict
from ci_service.errors import Invalid
from ci_service.sandboxes.masking import Masker, Secrets

_CHUNK, _LONGEST_TAG, _DEEPEST = 128 * 1024, 8 * 1024 * 1024, 100
_LONGEST_NAME, _LONGEST_MESSAGE, _LONGEST_READ = 1000, 8000, 32_000

_OPENINGS = {
    codecs.BOM_UTF8: "utf-8-sig",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
    b"<\0": "utf-16-le",
    b"\0<": "utf-16-be",
}
_DECLARED = re.compile(rb"""<\?xml[^>]*encoding\s*=\s*["']([\w.-]+)""")
# XML allows none of these, but runners copy them from what a test printed.
_ESCAPE = re.compile(r"\x1b|&#0{0,3}27;|&#x0{0,3}1[bB];")
_FORBIDDEN = re.compile(
    r"[\0-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]"
    r"|&#(?:0{0,3}(?:[0-8]|1[124-9]|2\d|3[01])|x0{0,3}(?:[0-8bcefBCEF]|1[0-9a-fA-F]));"
)
_COLOURS = re.compile(r"(?:␛|#x1B)\[[0-?]*[ -/]*[@-~]")  # The second is how pytest spells an escape.

_VERDICTS = {"error": Verdict.ERRORED, "failure": Verdict.FAILED, "skipped": Verdict.SKIPPED}
_WEAKEST_FIRST = (Verdict.PASSED, Verdict.SKIPPED, Verdict.ERRORED, Verdict.FAILED)
_RERUNS = ("flakyFailure", "flakyError")


@dataclass
class Case:
    suite: str
    classname: str
    name: str
    duration: float | None
    file: str | None
    line: int | None
    status: Verdict = Verdict.PASSED
    rerun: bool = False
    message: str | None = None


def read_cases(path: str, masked: Secrets) -> Generator[Case, None, None]:
    """Blocks. Raises `Invalid` with what is wrong, perhaps after some cases."""
    parser, handler, unanswered = create_parser(), _Handler(masked), 0
    parser.setContentHandler(handler)
    try:
        for text in _text_of(path):
            handler.called = False
            parser.feed(text)
            # The parser holds a tag in memory until it ends.
            if (unanswered := 0 if handler.called else unanswered + len(text)) > _LONGEST_TAG:
                raise Invalid(f"it has a tag of over {_LONGEST_TAG // 2**20} MiB")
            yield from handler.take()
        parser.close()
    except SAXParseException as error:
        raise Invalid(f"it is not well-formed XML: {error.getMessage()}, on line {error.getLineNumber()}") from None
    except DefusedXmlException:
        raise Invalid("it declares an XML entity or an external DTD, which is not allowed") from None
    yield from handler.take()


def _text_of(path: str) -> Iterator[str]:
    with open(path, "rb") as file:
        if not (head := file.peek(200)[:200]):
            raise Invalid("it is empty")
        encoding = _encoding_of(head)
        try:
            with io.TextIOWrapper(file, encoding, errors="replace", newline="") as decoded:
                while text := decoded.read(_CHUNK):
                    while "&" in text[-8:] and len(text) < 2 * _CHUNK and (rest := decoded.read(8)):
                        text += rest  # So that no character reference is cut in two.
                    yield _FORBIDDEN.sub("\ufffd", _ESCAPE.sub("␛", text))
        except (LookupError, UnicodeError):
            raise Invalid(f"its encoding, {encoding!r}, cannot be read") from None


def _encoding_of(head: bytes) -> str:
    for opening, encoding in _OPENINGS.items():
        if head.startswith(opening):
            return encoding
    declared = found[1].decode() if (found := _DECLARED.match(head)) else "utf-8"
    # A declaration that can be read as ASCII is not in UTF-16, whatever it says.
    return "utf-8" if declared.lower().startswith("utf") else declared


class _Handler(ContentHandler):
    def __init__(self, masked: Secrets) -> None:
        super().__init__()
        self.called = False
        self._masked = masked
        self._open: list[str] = []
        self._suites: list[str] = []
        self._done: list[Case] = []
        self._case: Case | None = None
        self._may_fail = False
        self._summary = ""
        self._details: str | None = None

    def take(self) -> list[Case]:
        done, self._done = self._done, []
        return done

    def startElement(self, name: str, attrs: AttributesImpl) -> None:
        self.called = True
        if not self._open and name not in ("testsuites", "testsuite"):
            raise Invalid(f"its root is <{self._shown(name, 100)}>, not <testsuites> or <testsuite>")
        if len(self._open) >= _DEEPEST:
            raise Invalid(f"its elements nest more than {_DEEPEST} deep")
        if name == "testsuite":
            self._suites.append(self._name(attrs, "name"))
        elif name == "testcase":
            if self._case:
                raise Invalid("it has a <testcase> inside another")
            self._case, self._may_fail = self._new_case(attrs), False
        elif self._case and self._open[-1] == "testcase":
            self._begin_outcome(self._case, name, attrs)
        self._open.append(name)

    def characters(self, content: str) -> None:
        self.called = True
        if self._details is not None and len(self._details) < _LONGEST_READ:
            self._details += content

    def endElement(self, name: str) -> None:
        self._open.pop()
        if name == "testsuite":
            self._suites.pop()
        elif self._case and name == "testcase":
            self._done.append(self._case)
            self._case = None
        elif self._case and self._details is not None and self._open[-1] == "testcase":
            summary, details = (self._shown(text, _LONGEST_MESSAGE).strip() for text in (self._summary, self._details))
            whole = details if details.startswith(summary) else f"{summary}\n\n{details}".strip()
            self._case.message, self._details = _cut(whole, _LONGEST_MESSAGE) or None, None

    def _new_case(self, attrs: AttributesImpl) -> Case:
        line = attrs.get("line", "")
        return Case(
            suite=_cut(" > ".join(filter(None, self._suites)), _LONGEST_NAME),
            classname=self._name(attrs, "classname"),
            name=self._name(attrs, "name"),
            duration=_seconds(attrs.get("time", "")),
            file=self._name(attrs, "file") or None,
            line=int(line) if line.isdecimal() and len(line) < 10 else None,
            # GoogleTest marks a disabled test in no other way.
            status=Verdict.SKIPPED if attrs.get("status") == "notrun" else Verdict.PASSED,
        )

    def _begin_outcome(self, case: Case, name: str, attrs: AttributesImpl) -> None:
        verdict = _VERDICTS.get(name, Verdict.PASSED)
        if attrs.get("type") == "todo" and verdict == Verdict.SKIPPED:
            self._may_fail = True  # Node adds the failure of such a test, and does not count it.
        elif self._may_fail:
            return
        case.rerun |= name in _RERUNS
        if _WEAKEST_FIRST.index(verdict) > _WEAKEST_FIRST.index(case.status):
            case.status = verdict
        elif name not in _RERUNS or case.message:
            return
        self._summary, self._details = _attribute(attrs, "message"), ""

    def _name(self, attrs: AttributesImpl, name: str) -> str:
        return self._shown(_attribute(attrs, name), _LONGEST_NAME)

    def _shown(self, text: str, longest: int) -> str:
        """Masked before it is cut, or half a secret would show."""
        plain = _COLOURS.sub("", text[:_LONGEST_READ])
        if not (plain and self._masked.longest):
            return _cut(plain, longest)
        masker = Masker(self._masked)
        shown = masker.feed(plain.encode())
        if len(text) < _LONGEST_READ:
            shown += masker.finish()
        return _cut(shown.decode(errors="replace"), longest)


def _attribute(attrs: AttributesImpl, name: str) -> str:
    return attrs.get(name, "").replace("&quot;", '"')  # Node escapes a quote twice.


def _cut(text: str, longest: int) -> str:
    return text if len(text) <= longest else text[: longest - 1] + "…"


def _seconds(text: str) -> float | None:
    """Some runners write it as their locale does: `1,234.5` or `0,5`."""
    try:
        seconds = float(text.replace(",", "" if "." in text else "."))
    except ValueError:
        return None
    return seconds if math.isfinite(seconds) and seconds >= 0 else None
