"""`dynwf` against a service: in this process for speed, or as the real command on a terminal."""

import json
import os
import pty
import select
import subprocess
from contextlib import suppress

from typer.testing import CliRunner

from ci_service.cli.main import app
from tests.support.services import DYNWF, TOKEN, clean_env


class CommandLine:
    def __init__(self, service, folder):
        self.url = f"http://127.0.0.1:{service.port}"
        self.env = {"DYNWF_URL": self.url, "DYNWF_TOKEN": TOKEN, "XDG_CONFIG_HOME": str(folder / "config")}

    def __call__(self, *arguments, code=0, input=None, **env):
        result = CliRunner().invoke(app, list(map(str, arguments)), input, self.env | env, catch_exceptions=False)
        assert result.exit_code == code, result.output
        return result

    def json(self, *arguments, **options):
        return json.loads(self(*arguments, "--json", **options).stdout)

    def refusal(self, *arguments, code=1, **options):
        [line] = self(*arguments, code=code, **options).stderr.splitlines()
        return line

    def on_terminal(self, *arguments, prompt=None, answer=None):
        """Types what `answer()` gives once `prompt` shows. Returns the exit code and all that was shown."""
        ours, theirs = pty.openpty()
        env, shown = clean_env(**self.env, TERM="xterm", NO_COLOR=""), b""
        streams = {"stdin": theirs, "stdout": theirs, "stderr": theirs}
        with subprocess.Popen([DYNWF, *arguments], env=env, start_new_session=True, **streams) as process:
            os.close(theirs)
            with open(ours, "r+b", 0) as terminal, suppress(OSError):
                while select.select([terminal], [], [], 30)[0]:
                    shown += terminal.read(65536)
                    if prompt and prompt.encode() in shown:
                        terminal.write(answer().encode() + b"\n")
                        prompt = None
                process.kill()
        return process.returncode, shown.decode()
