"""The short form of tests/support/api_fuzzing.py."""

import json
import subprocess
import sys
from pathlib import Path


def test_generated_requests_get_the_answers_that_are_described():
    argv = [sys.executable, "-m", "tests.support.api_fuzzing", "--examples", "1"]
    done = subprocess.run(argv, cwd=Path(__file__).parents[2], capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout + done.stderr
    assert json.loads(done.stdout)["requests"] > 150
