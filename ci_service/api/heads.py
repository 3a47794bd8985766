"""Limits a request's address and headers, which the parser would buffer without end, before any token is checked."""

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

_LIMIT = 512 * 1024


class LimitedHeads(HttpToolsProtocol):
    _since_body = 0

    def data_received(self, data: bytes) -> None:
        self._since_body += len(data)
        super().data_received(data)
        if self._since_body > _LIMIT and not self.transport.is_closing():
            self.send_400_response(f"the address and the headers are over the limit of {_LIMIT} bytes")

    def on_body(self, body: bytes) -> None:
        self._since_body = 0
        super().on_body(body)

    def on_message_complete(self) -> None:
        self._since_body = 0
        super().on_message_complete()
