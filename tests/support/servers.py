"""What the real servers of the tests need to start."""

import os
import shutil
import socket
import sys
from pathlib import Path


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def installed(package, program):
    """scripts/setup puts it beside the virtual environment."""
    folder = Path(sys.prefix).parent / ".tools" / package / "bin"
    found = shutil.which(program, path=f"{folder}{os.pathsep}{os.environ['PATH']}")
    assert found, f"{package} is missing; run scripts/setup test"
    return found
