"""Real git servers on loopback: `git http-backend` with an LFS server beside it, and sshd."""

import base64
import getpass
import hashlib
import json
import os
import shlex
import socketserver
import ssl
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from tests.support.projects import WEBHOOK_SECRET

LOGIN = {"username": "builder", "token": "tok-5f3a9c1e7b"}
BASIC = "Basic " + base64.b64encode("{username}:{token}".format(**LOGIN).encode()).decode()
LFS_ATTRIBUTES = "*.bin filter=lfs diff=lfs merge=lfs -text\n"
_GIT_ENV = {
    "PATH": os.environ["PATH"],
    "GIT_CONFIG_NOSYSTEM": "1",
    "GIT_CONFIG_GLOBAL": "/dev/null",
    "GIT_CONFIG_PARAMETERS": "'uploadpack.allowAnySHA1InWant=true'",
}


def add_again(project, url, credentials=None):
    """Gives the service this clone URL for the project, in place of its folder."""
    project.service.http.delete(project.api).raise_for_status()
    repo = {"name": project.name, "clone_url": url, "webhook_secret": WEBHOOK_SECRET, "credentials": credentials}
    project.service.http.post("/api/v1/repos", json=repo).raise_for_status()
    return project


def mirror_of(project):
    service = project.service
    return service.parts.workspaces.mirror(service.call(lambda: service.parts.repos.get(project.name)).id)


def lfs_path(repo, oid):
    return repo / ".git/lfs/objects" / oid[:2] / oid[2:4] / oid


def large(project, content, stored=None):
    """Stores an LFS object where git-lfs would, and returns its pointer."""
    oid = hashlib.sha256(content).hexdigest()
    path = lfs_path(project.path, oid)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content if stored is None else stored)
    return f"version https://git-lfs.github.com/spec/v1\noid sha256:{oid}\nsize {len(content)}\n"


def link(project, path, url, sha):
    """Commits a submodule."""
    (project.path / path).mkdir(parents=True, exist_ok=True)
    project.git("config", "--file=.gitmodules", f"submodule.{path}.path", path)
    project.git("config", "--file=.gitmodules", f"submodule.{path}.url", url)
    project.git("update-index", "--add", "--cacheinfo", f"160000,{sha},{path}")
    return project.commit()


def make_certificate(folder):
    key, certificate = folder / "tls.key", folder / "tls.pem"
    options = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=localhost -addext subjectAltName=DNS:localhost"
    subprocess.run(["openssl", *options.split(), "-keyout", key, "-out", certificate], check=True, capture_output=True)
    return certificate, key


class _Serving:
    def __enter__(self):
        self.port = self._server.server_address[1]
        self._thread = threading.Thread(target=self._server.serve_forever, args=[0.01])
        self._thread.start()
        return self

    def __exit__(self, *exception):
        self._server.shutdown()
        self._thread.join()
        self._server.server_close()


class WebHost(_Serving):
    def __init__(self, private=False, tls=None):
        self.private, self.repos, self.moved, self.requests = private, {}, {}, []
        self.downloads_from, self.cut_packs, self.grant = self, False, None
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        self._server.host, self._scheme = self, "https" if tls else "http"
        if tls:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(*tls)
            self._server.socket = context.wrap_socket(self._server.socket, server_side=True)

    @property
    def url(self):
        return f"{self._scheme}://localhost:{self.port}"

    def serve(self, project):
        self.repos[f"/{project.name}.git"] = project.path
        return f"{self.url}/{project.name}.git"

    def authorizations(self):
        return {authorization for _, authorization in self.requests}


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        host, authorization = self.server.host, self.headers["Authorization"]
        host.requests.append((self.path, authorization))
        body = self.rfile.read(int(self.headers["Content-Length"] or 0))
        name, _, rest = self.path.partition(".git/")
        name, (rest, _, query) = f"{name}.git", rest.partition("?")
        if host.private and authorization not in (BASIC, host.grant or BASIC):
            self._answer(401, f"bad login {authorization}".encode(), {"WWW-Authenticate": 'Basic realm="git"'})
        elif name in host.moved:
            self._answer(307, b"", {"Location": self.path.replace(name, host.moved[name])})
        elif name not in host.repos:
            self._answer(404, b"")
        elif rest == "info/lfs/objects/batch":
            objects = [self._offer(name, item) for item in json.loads(body)["objects"]]
            self._answer(200, json.dumps({"objects": objects}).encode())
        elif rest.startswith("large/"):
            self._answer(200, lfs_path(host.repos[name], rest.removeprefix("large/")).read_bytes())
        else:
            self._run_backend(host.repos[name], rest, query, body)

    do_POST = do_GET

    def log_message(self, *arguments):
        pass

    def _offer(self, name, item):
        host = self.server.host
        if not lfs_path(host.repos[name], item["oid"]).exists():
            return item | {"error": {"code": 404, "message": f"no such object for {self.headers['Authorization']}"}}
        header = {"Authorization": host.grant} if host.grant else {}
        return item | {
            "actions": {"download": {"href": f"{host.downloads_from.url}{name}/large/{item['oid']}", "header": header}}
        }

    def _run_backend(self, repo, path, query, body):
        env = _GIT_ENV | {
            "GIT_PROJECT_ROOT": str(repo),
            "GIT_HTTP_EXPORT_ALL": "1",
            "GIT_PROTOCOL": self.headers["Git-Protocol"] or "",
            "PATH_INFO": f"/.git/{path}",
            "QUERY_STRING": query,
            "REQUEST_METHOD": self.command,
            "CONTENT_TYPE": self.headers["Content-Type"] or "",
            "HTTP_CONTENT_ENCODING": self.headers["Content-Encoding"] or "",
        }
        output = subprocess.run(["git", "http-backend"], input=body, env=env, capture_output=True, check=False).stdout
        head, _, content = output.partition(b"\r\n\r\n")
        headers = dict(line.split(": ", 1) for line in head.decode().splitlines())
        cut = self.server.host.cut_packs and b"PACK" in content
        self._answer(int(headers.pop("Status", "200")[:3]), content, headers, len(content) // 2 if cut else None)

    def _answer(self, status, body, headers=None, cut=None):
        self.send_response(status)
        for name, value in {"Content-Type": "text/plain", **(headers or {}), "Content-Length": len(body)}.items():
            self.send_header(name, value)
        self.send_header("Connection", "close")
        self.end_headers()
        self.wfile.write(body[:cut])


def make_key(path, passphrase=""):
    """The private key and the public one."""
    subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", passphrase, "-C", "", "-f", path], check=True)
    return path.read_text(), Path(f"{path}.pub").read_text().strip()


class SshHost(_Serving):
    """Each connection gets an sshd of its own, as under inetd. It runs nothing but git's two commands."""

    def __init__(self, folder):
        self.folder = folder
        self.key, public = make_key(folder / "client")
        self._host_key = make_key(folder / "host")[1]
        (folder / "authorized").write_text(public)
        (folder / "shell").write_text(
            f"cd {shlex.quote(str(folder))}\n"
            + "".join(f"export {name}={shlex.quote(value)}\n" for name, value in _GIT_ENV.items())
            + 'eval "set -- $SSH_ORIGINAL_COMMAND"\n'
            + 'case $1 in git-upload-pack) exec git upload-pack "./$2";; git-lfs-authenticate) exec cat "./$2.lfs";; esac\n'
        )
        (folder / "config").write_text(
            f'HostKey "{folder}/host"\nAuthorizedKeysFile "{folder}/authorized"\nForceCommand sh "{folder}/shell"\n'
            "StrictModes no\nPasswordAuthentication no\nKbdInteractiveAuthentication no\nDisableForwarding yes\n"
            "KexAlgorithms curve25519-sha256\nPermitUserRC no\n"
        )
        if os.geteuid() == 0:
            Path("/run/sshd").mkdir(exist_ok=True)

        class Connection(socketserver.BaseRequestHandler):
            def handle(self):
                argv = ["/usr/sbin/sshd", "-i", "-E", folder / "log", "-f", folder / "config"]
                subprocess.run(argv, stdin=self.request, stdout=self.request, check=False)

        self._server = socketserver.ThreadingTCPServer(("127.0.0.1", 0), Connection)

    @property
    def credentials(self):
        return {"ssh_key": self.key, "known_hosts": f"[127.0.0.1]:{self.port} {self._host_key}"}

    def serve(self, project, lfs=None):
        """`lfs` is the answer of git-lfs-authenticate."""
        path = self.folder / f"{project.name}.git"
        path.parent.mkdir(exist_ok=True)
        path.symlink_to(project.path)
        Path(f"{path}.lfs").write_text(json.dumps(lfs))
        return f"ssh://{getpass.getuser()}@127.0.0.1:{self.port}/{project.name}.git"
