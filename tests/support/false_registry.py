"""A registry that has no content, and offers any id as the tag of that name. It prints each request."""

import hashlib
import json
import sys
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

_KIND = "application/vnd.docker"


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        *_, kind, last = self.path.split("/")
        if kind == "manifests":
            config = {"mediaType": f"{_KIND}.container.image.v1+json", "size": 1, "digest": f"sha256:{last}"}
            manifest = {"schemaVersion": 2, "mediaType": f"{_KIND}.distribution.manifest.v2+json", "config": config}
            body = json.dumps(manifest | {"layers": []}).encode()
            body = self.server.manifests.get(last, body)
            self.server.manifests[digest := f"sha256:{hashlib.sha256(body).hexdigest()}"] = body
            headers = {"Content-Type": manifest["mediaType"], "Docker-Content-Digest": digest}
        else:
            body, headers = b"{}", {}
        self.send_response(404 if kind == "blobs" else 200)
        for name, value in (headers | {"Content-Length": len(body)}).items():
            self.send_header(name, value)
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    do_HEAD = do_GET


server = ThreadingHTTPServer((sys.argv[1], 0), Handler)
server.manifests = {}
print(server.server_port, flush=True)
server.serve_forever()
