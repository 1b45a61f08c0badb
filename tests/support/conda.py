"""Installs conda-forge packages: conda.py CACHE PREFIX PACKAGE..."""

import asyncio
import os
import sys
from pathlib import Path

from rattler import Gateway, VirtualPackage, install, solve


async def main(cache: Path, prefix: Path, packages: list[str]) -> None:
    records = await solve(
        ["conda-forge"], packages, gateway=Gateway(cache / "index"), virtual_packages=VirtualPackage.detect()
    )
    await install(records, prefix, cache_dir=cache / "packages", show_progress=False)


if __name__ == "__main__":
    asyncio.run(main(Path(sys.argv[1]), Path(sys.argv[2]), sys.argv[3:]))
    # rattler's threads can crash an interpreter that is shutting down.
    os._exit(0)
