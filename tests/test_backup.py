import hashlib
import io
import subprocess
import tarfile
import threading
from contextlib import ExitStack, contextmanager

import pytest

from ci_service.workspaces.disk import remove_tree
from tests.conftest import disk_folder
from tests.support.projects import Run
from tests.support.s3 import running_s3
from tests.support.services import DYNWF, InThread, clean_env

KEY = "the key of the tests"

PARKS = """
    await step.run("tools", ws, "echo tool > tool", inputs=["notes"])
    await step.run("build", ws, "head -c 9 /dev/urandom | base64 | tee out; chmod 750 out; rm notes", artifacts=["out"])
    deploy = "cat out tool; stat -c %a out; ls; git log --format=%s -1; echo ${#KEY}"
    return (await step.run("deploy", ws, deploy, environment="production", secrets=["KEY"])).stdout
"""
DEPLOYS = """
    await step.run("deploy", ws, "echo began; sleep 600", secrets=["KEY"], retries=2, grace=0.1)
"""
BUSY = """
    for n in range(10_000):
        await step.run("more", ws, f"echo {n} > file{n % 3}")
"""


def dynwf(*arguments, **env):
    return subprocess.run([DYNWF, *arguments], env=clean_env(**env), capture_output=True, text=True, check=False)
