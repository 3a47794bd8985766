"""Install and try the wheel, then release it into ~/releases with a signature."""

import hashlib
import hmac
import os
import subprocess
import sys
import tempfile
from pathlib import Path

SMOKE_TEST = "import eta; assert eta.describe(90_000_000, rate=500_000) == '90.0 MB in 3 minutes'"


def works(wheel: Path) -> bool:
    with tempfile.TemporaryDirectory() as folder:
        install = ["-m", "pip", "install", "--quiet", "--no-index", "--no-deps", "--target", folder, wheel]
        try:
            subprocess.run([sys.executable, *install], check=True)
            subprocess.run([sys.executable, "-c", SMOKE_TEST], env={**os.environ, "PYTHONPATH": folder}, check=True)
        except subprocess.CalledProcessError:
            return False
    return True


def release(wheel: Path, key: str) -> Path:
    folder = Path.home() / "releases" / "eta"
    folder.mkdir(parents=True, exist_ok=True)
    content = wheel.read_bytes()
    released = folder / wheel.name
    released.write_bytes(content)
    (folder / f"{wheel.name}.sig").write_text(hmac.new(key.encode(), content, "sha256").hexdigest() + "\n")
    return released


def main() -> None:
    key = os.environ.get("DEPLOY_KEY")
    if not key:
        sys.exit("cannot deploy: DEPLOY_KEY is not set")
    wheel = next(Path("dist").glob("*.whl"), None)
    if wheel is None:
        sys.exit("cannot deploy: dist/ holds no wheel; run the build first")
    if not works(wheel):
        sys.exit(f"cannot deploy: {wheel.name} failed its smoke test")

    released = release(wheel, key)
    print(f"deployed {released.name} sha256:{hashlib.sha256(released.read_bytes()).hexdigest()}")


if __name__ == "__main__":
    main()
