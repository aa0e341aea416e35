"""Makes an installed tree ready to leave the environment that built it.

usage: python -m dev.bundle TREE

The build has given the tree its own libraries; see cmake/private-libraries.cmake. This removes the
environment from every search path, and adds the licences of what the tree carries.
"""

from __future__ import annotations

import json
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
    for file in filter(_is_elf, tree.rglob("*")):
        old = _patchelf("--print-rpath", file).split(":")
        new = [place for place in old if place.startswith("$ORIGIN")]
        if new != old:
            # An RPATH, unlike a RUNPATH, comes before LD_LIBRARY_PATH.
            _patchelf("--force-rpath", "--set-rpath", ":".join(new) or "$ORIGIN", file)

    copies = (tree / "lib/opdock/bundled").iterdir()
    originals = {"lib/" + copy.name.replace("-opdock.so", ".so") for copy in copies}
    for file in PREFIX.glob("conda-meta/*.json"):
        record = json.loads(file.read_text())
        if record["name"] in COMPILED_IN or originals.intersection(record["files"]):
            unpacked = Path(record["extracted_package_dir"])
            places = (unpacked / "info/licenses", unpacked / "share/licenses")
            target = tree / "share/opdock/licenses" / record["name"]
            shutil.copytree(next(filter(Path.is_dir, places)), target)


def _is_elf(file: Path) -> bool:
    if file.is_symlink() or not file.is_file():
        return False
    with file.open("rb") as stream:
        return stream.read(4) == b"\x7fELF"


def _patchelf(*arguments: str | Path) -> str:
    return subprocess.check_output([PREFIX / "bin/patchelf", *arguments], text=True).strip()


if __name__ == "__main__":
    bundle(Path(sys.argv[1]))
