"""Makes an installed tree ready to leave the environment that built it.

usage: python -m dev.bundle TREE

The build has given the tree its own libraries; see cmake/private-libraries.cmake. This confines
every search path to the tree, and adds the licences of what the tree carries.
"""

from __future__ import annotations

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

from dev.checkout import PREFIX

COMPILED_IN = (
    *("cli11", "dlpack", "jaxlib", "libboost-headers"),
    *("nanobind", "numpy", "onnxruntime-cpp", "openmpi"),
)


def bundle(tree: Path) -> None:
    folder = tree / "lib/opdock/bundled"
    copies = list(folder.iterdir())
    for file in set(filter(_is_elf, tree.rglob("*"))).difference(copies):
        places = (os.path.relpath(place, file.parent) for place in (tree / "lib", folder))
        # An RPATH, unlike a RUNPATH, comes before LD_LIBRARY_PATH.
        options = ["--force-rpath", "--set-rpath", ":".join(f"$ORIGIN/{p}" for p in places)]
        subprocess.check_call([PREFIX / "bin/patchelf", *options, file])

    originals = {"lib/" + copy.name.replace("-opdock.so", ".so") for copy in copies}
    for file in PREFIX.glob("conda-meta/*.json"):
        record = json.loads(file.read_text())
        if record["name"] in COMPILED_IN or originals.intersection(record["files"]):
            unpacked = Path(record["extracted_package_dir"])
            sources = (unpacked / "info/licenses", unpacked / "share/licenses")
            target = tree / "share/opdock/licenses" / record["name"]
            shutil.copytree(next(filter(Path.is_dir, sources)), target)


def _is_elf(file: Path) -> bool:
    if file.is_symlink() or not file.is_file():
        return False
    with file.open("rb") as stream:
        return stream.read(4) == b"\x7fELF"


if __name__ == "__main__":
    bundle(Path(sys.argv[1]))
