"""A handler of requests behind a real port, for a service in another process or a browser."""

import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import httpx


@contextmanager
def served(handle):
    """Yields the URL. For `FakeGitHub.handle` that is the web host's, and the API is under /api/v3."""

    class Handler(BaseHTTPRequestHandler):
        def handle(self):
            with suppress(ConnectionError):  # The service may be killed at any time.
                super().handle()

        def respond(self):
            content = self.rfile.read(int(self.headers.get("content-length", 0)))
            try:
                response = handle(
                    httpx.Request(self.command, url + self.path, headers=self.headers.items(), content=content)
                )
            except httpx.TransportError:
                return
            self.send_response(response.status_code)
            for name, value in response.headers.multi_items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(response.content)

        do_GET = do_POST = do_PUT = do_PATCH = do_DELETE = respond

        def log_message(self, *arguments):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        url = f"http://127.0.0.1:{server.server_port}"
        thread = threading.Thread(target=server.serve_forever, args=(0.01,))
        thread.start()
        try:
            yield url
        finally:
            server.shutdown()
            thread.join()
