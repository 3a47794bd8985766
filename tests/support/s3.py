"""A real S3 server (SeaweedFS) on loopback, with one bucket. It keeps its data across `stop` and `start`."""

import json
import secrets
import shutil
import socket
import subprocess
import tempfile
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import httpx
from obstore.exceptions import BaseError
from obstore.store import S3Store

from tests.support.servers import installed
from tests.support.waiting import wait_for

BUCKET, KEY_ID, SECRET = "dynwf", "test-key-id", "test-secret-of-the-store"

_SERVERS = ("master", "volume", "filer", "s3")


class S3:
    def __init__(self, home):
        self._home = home
        with ExitStack() as probes:
            self._ports = {
                f"{server}.{kind}": probes.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1]
                for server in _SERVERS
                for kind in ("port", "port.grpc")
            }
        self.endpoint = f"http://127.0.0.1:{self._ports['s3.port']}"
        # A client with no keys would ask the cloud's metadata address for some.
        self.variables = {
            "AWS_ENDPOINT_URL": self.endpoint,
            "AWS_ACCESS_KEY_ID": KEY_ID,
            "AWS_SECRET_ACCESS_KEY": SECRET,
            "AWS_REGION": "us-east-1",
        }
        keys = [{"accessKey": KEY_ID, "secretKey": SECRET}]
        identity = {"name": "test", "credentials": keys, "actions": ["Admin", "Read", "Write", "List"]}
        (home / "s3.json").write_text(json.dumps({"identities": [identity]}))

    def new_url(self):
        """A part of the bucket that nothing else uses."""
        return f"s3://{BUCKET}/{secrets.token_hex(4)}"

    def env(self):
        """For a service, with a new URL. The nodes of one cluster share one result."""
        return {"DYNWF_BLOB_URL": self.new_url(), **self.variables}

    def start(self):
        # A lone master with no record of past elections leads at once.
        shutil.rmtree(self._home / f"m{self._ports['master.port']}", ignore_errors=True)
        options = {
            "dir": self._home,
            "ip": "127.0.0.1",
            "ip.bind": "127.0.0.1",
            "master.telemetry": "false",
            "master.peers": "none",
            "master.volumeSizeLimitMB": 1024,
            "volume.max": 32,
            "volume.minFreeSpace": "10MiB",
            "filer.localSocket": self._home / "filer.sock",
            "s3": "true",
            "s3.config": self._home / "s3.json",
            "s3.localSocket": self._home / "s3.sock",
            "s3.port.iceberg": 0,
            **self._ports,
        }
        argv = [
            installed("seaweedfs", "weed"),
            f"-logdir={self._home}",
            "server",
            *(f"-{name}={value}" for name, value in options.items()),
        ]
        with open(self._home / "output", "ab") as log:
            self.process = subprocess.Popen(argv, cwd=self._home, env={"HOME": str(self._home)}, stdout=log, stderr=log)
        wait_for(self._works, "SeaweedFS to start", 60)

    def stop(self):
        self.process.kill()
        self.process.wait()
        for server in _SERVERS:
            Path(f"/tmp/seaweedfs-{server}-grpc-{self._ports[f'{server}.port.grpc']}.sock").unlink(missing_ok=True)

    def _works(self):
        assert self.process.poll() is None, (self._home / "output").read_text()
        with suppress(httpx.TransportError, BaseError):
            httpx.post(f"http://127.0.0.1:{self._ports['filer.port']}/buckets/{BUCKET}/", trust_env=False, verify=False)
            keys = {"access_key_id": KEY_ID, "secret_access_key": SECRET, "endpoint": self.endpoint}
            store = S3Store(BUCKET, config=keys, client_options={"allow_http": True}, retry_config={"max_retries": 0})
            store.put("ready", bytes(4096))
            return store.get("ready").bytes() == bytes(4096)


@contextmanager
def running_s3():
    with tempfile.TemporaryDirectory(prefix="dynwf-s3-", dir="/var/tmp") as home:
        server = S3(Path(home))
        try:
            server.start()
            yield server
        finally:
            server.stop()
