"""act, which runs a GitHub Actions workflow from the command line: here on the host, with no container or checkout."""

import os
import re
import subprocess
import time
from pathlib import Path

from benchmarks.measuring.waiting import BenchmarkError
from benchmarks.peers.installing import from_conda_forge

WORKFLOW = """\
on: push
jobs:
  first:
    runs-on: host
    steps:
      - run: date +began=%s.%N
        shell: sh
"""
_OPTIONS = ("push", "--platform", "host=-self-hosted", "--no-cache-server", "--action-offline-mode")


class Act:
    name = "act"

    def __init__(self, home: Path) -> None:
        self._program, self._project = from_conda_forge("act=0.2.87") / "act", home / "project"
        self._env = {"PATH": os.environ["PATH"], "HOME": str(home), "ACT_DISABLE_VERSION_CHECK": "1"}
        (workflows := self._project / ".github/workflows").mkdir(parents=True)
        (workflows / "ci.yml").write_text(WORKFLOW)
        identity = ("-c", "user.name=benchmark", "-c", "user.email=benchmark@example.invalid")
        for arguments in (("init", "--quiet"), ("add", "."), (*identity, "commit", "--quiet", "--message", "first")):
            subprocess.run(["git", *arguments], cwd=self._project, env=self._env, check=True)

    def first_command(self) -> float:
        """Seconds from its start to its command's."""
        started = time.time()
        done = subprocess.run(
            [self._program, *_OPTIONS], cwd=self._project, env=self._env, capture_output=True, text=True
        )
        if done.returncode or not (printed := re.search(r"began=([\d.]+)", done.stdout)):
            raise BenchmarkError(f"act ran no command: {done.stdout}{done.stderr}")
        return float(printed[1]) - started
