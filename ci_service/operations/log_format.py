"""The service's own log: one record a line, as text or JSON, with no secret of the settings in it."""

import json
import logging
import os
import queue
import re
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from logging.handlers import QueueHandler, QueueListener
from urllib.parse import unquote

from pydantic import SecretStr

from ci_service.settings import Settings

_URL_PASSWORD = re.compile(r"(://[^\s:/@]*:)([^\s/]+)(?=@)")
_PLAIN = re.compile(r"[\w./:@+-]+", re.ASCII)
_LIBRARIES_SECRETS = ("PGPASSWORD", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN")
# A shorter one would be given away by the words that it blanks out.
_SHORTEST_SECRET = 6


class LineFormatter(logging.Formatter):
    """A record's fields are given as `extra={"fields": {...}}`."""

    def __init__(self, settings: Settings) -> None:
        super().__init__()
        self._as_json = settings.log_format == "json"
        given = [value.get_secret_value().strip() for _, value in settings if isinstance(value, SecretStr)]
        given += [os.environ.get(name, "") for name in _LIBRARIES_SECRETS]
        passwords = [match[2] for value in given if (match := _URL_PASSWORD.search(value))]
        secrets = {
            secret for secret in (*given, *passwords, *map(unquote, passwords)) if len(secret) >= _SHORTEST_SECRET
        }
        self._secrets = sorted(secrets, key=len, reverse=True)

    def format(self, record: logging.LogRecord) -> str:
        time = datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")
        message, level = self._masked(record.getMessage()), record.levelname.lower()
        fields = {
            name: self._masked(value) if isinstance(value, str) else value
            for name, value in getattr(record, "fields", {}).items()
            if value is not None
        }
        trace = self._masked(self.formatException(record.exc_info)) if record.exc_info else ""
        if self._as_json:
            line = {"time": time, "level": level, "logger": record.name, "message": message, **fields}
            return json.dumps(line | ({"traceback": trace} if trace else {}), default=str)
        pairs = (f"{name}={_quoted(str(value))}" for name, value in fields.items())
        head = " ".join([time, level, _escaped(message), *pairs])
        return "\n  | ".join([head, *map(_escaped, trace.splitlines())])

    def _masked(self, text: str) -> str:
        for secret in self._secrets:
            text = text.replace(secret, "***")
        return _URL_PASSWORD.sub(r"\1***", text)


def _escaped(text: str) -> str:
    return text if text.isprintable() else "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def _quoted(text: str) -> str:
    return text if _PLAIN.fullmatch(text) else _escaped(json.dumps(text, ensure_ascii=False))


@contextmanager
def service_log(settings: Settings) -> Iterator[None]:
    """A thread writes it to standard error, so that a slow reader does not hold up the event loop."""
    lines: queue.SimpleQueue[logging.LogRecord] = queue.SimpleQueue()
    handler, writer = QueueHandler(lines), QueueListener(lines, logging.StreamHandler())
    handler.setFormatter(LineFormatter(settings))
    root, level = logging.getLogger(), logging.getLevelNamesMapping()[settings.log_level.upper()]
    root.setLevel(max(level, logging.WARNING))  # Below that, libraries log URLs and queries, which may hold secrets.
    logging.getLogger("ci_service").setLevel(level)
    logging.captureWarnings(True)
    root.addHandler(handler)
    writer.start()
    try:
        yield
    finally:
        root.removeHandler(handler)
        writer.stop()
