"""`conda_install.py PREFIX SPEC`: what micromamba does, for a machine that has only PyPI's py-rattler."""

import asyncio
import os
import sys

import rattler


async def install(prefix: str, spec: str) -> None:
    packages = await rattler.solve(["conda-forge"], [spec], virtual_packages=rattler.VirtualPackage.detect())
    await rattler.install(packages, prefix, show_progress=False)


asyncio.run(install(*sys.argv[1:]))
os._exit(0)  # The library can crash while the interpreter shuts down.
