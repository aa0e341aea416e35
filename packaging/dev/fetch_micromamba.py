"""Installs micromamba in the given prefix. Runs as a script, with py-rattler importable."""

import asyncio
import sys

from rattler import VirtualPackage, install, solve


async def fetch(prefix: str) -> None:
    machine = VirtualPackage.detect()
    records = await solve(["conda-forge"], ["micromamba >=2"], virtual_packages=machine)
    await install(records, prefix, show_progress=False)


if __name__ == "__main__":
    asyncio.run(fetch(sys.argv[1]))
