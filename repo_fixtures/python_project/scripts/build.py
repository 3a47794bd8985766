"""Build the wheel into an empty dist/."""

import hashlib
import shutil
from pathlib import Path

from flit_core.buildapi import build_wheel

dist = Path("dist")
shutil.rmtree(dist, ignore_errors=True)
dist.mkdir()

wheel = dist / build_wheel(str(dist))
print(f"built {wheel.name} sha256:{hashlib.sha256(wheel.read_bytes()).hexdigest()}")
