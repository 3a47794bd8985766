"""A real Gitea on loopback, with one admin."""

import os
import pwd
import shutil
import subprocess
import tempfile
from base64 import b64encode
from contextlib import contextmanager, suppress
from pathlib import Path

import httpx

from tests.support.servers import free_port, installed
from tests.support.waiting import wait_for

OWNER = "maintainer"

_CONFIG = """\
RUN_USER = {user}
WORK_PATH = {home}
[server]
HTTP_ADDR = 127.0.0.1
HTTP_PORT = {port}
ROOT_URL = http://127.0.0.1:{port}/
DISABLE_SSH = true
OFFLINE_MODE = true
[database]
DB_TYPE = sqlite3
SQLITE_JOURNAL_MODE = WAL
[security]
INSTALL_LOCK = true
PASSWORD_HASH_ALGO = pbkdf2
[cron]
ENABLED = false
[cron.update_checker]
ENABLED = false
[actions]
ENABLED = false
[indexer]
ISSUE_INDEXER_TYPE = db
[queue]
TYPE = immediate
[webhook]
ALLOWED_HOST_LIST = loopback
[log]
LEVEL = Warn
"""


class Gitea:
    def __init__(self, url, token):
        self.url, self.token = url, token
        self.http = httpx.Client(
            base_url=f"{url}/api/v1", headers={"Authorization": f"token {token}"}, timeout=60, trust_env=False
        )

    def call(self, method, path, **body):
        response = self.http.request(method, path, json=body or None)
        assert response.is_success, response.text
        return response.json() if response.content else None

    def commit(self, repo, path, text, **options):
        """Adds a file. Returns the commit."""
        return self.call(
            "POST", f"/repos/{repo}/contents/{path}", content=b64encode(text.encode()).decode(), **options
        )["commit"]["sha"]


@contextmanager
def running_gitea():
    # It refuses to run as root, and its git hooks cannot take an awkward path.
    user = pwd.getpwnam("nobody") if os.geteuid() == 0 else pwd.getpwuid(os.geteuid())
    with tempfile.TemporaryDirectory(prefix="dynwf-gitea-", dir="/var/tmp") as home:
        port = free_port()
        config, url = Path(home, "app.ini"), f"http://127.0.0.1:{port}"
        config.write_text(_CONFIG.format(user=user.pw_name, home=home, port=port))
        argv = [
            shutil.copy(installed("gitea", "gitea"), home),
            "--config",
            config,
        ]  # That user may not reach the original.
        options = {"cwd": home, "env": {"HOME": home, "USER": user.pw_name, "PATH": "/usr/local/bin:/usr/bin:/bin"}}
        if os.geteuid() == 0:
            for path in (home, config):
                os.chown(path, user.pw_uid, user.pw_gid)
            options |= {"user": user.pw_uid, "group": user.pw_gid, "extra_groups": []}

        def answers():
            assert process.poll() is None, Path(home, "output").read_text()
            with suppress(httpx.TransportError):
                return httpx.get(f"{url}/api/healthz", trust_env=False).is_success

        with open(Path(home, "output"), "wb") as log:
            process = subprocess.Popen([*argv, "web"], stdout=log, stderr=log, **options)
        try:
            wait_for(answers, "Gitea to start", 60)
            person = [
                "--username",
                OWNER,
                "--email",
                f"{OWNER}@example.invalid",
                "--random-password",
                "--must-change-password=false",
            ]
            printed = subprocess.check_output(
                [*argv, "admin", "user", "create", "--admin", "--access-token", *person], text=True, **options
            )
            gitea = Gitea(url, printed.split("Access token was successfully created...")[1].split()[0])
            with gitea.http:
                yield gitea
        finally:
            process.kill()
            process.wait()
