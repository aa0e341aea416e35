"""Makes an installed tree independent of the environment that built it.

usage: python -m dev.bundle TREE

The libraries that the tree needs are copied into it. Both their files and their symbols get private
names: a file name alone would still let an engine's own glog or C++ runtime answer for ours.
"""

from __future__ import annotations

import json
import os
import platform
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from dev.checkout import PREFIX

# Each library that is bundled, with its conda package. Any other is the user's to have.
LIBRARIES = {
    "libdnnl": "onednn",
    "libgcc_s": "libgcc",
    "libgflags": "gflags",
    "libglog": "glog",
    "libhwy": "libhwy",
    "libstdc++": "libstdcxx",
    "libyaml-cpp": "yaml-cpp",
}
COMPILED_IN = (
    *("cli11", "dlpack", "jaxlib", "libboost-headers"),
    *("nanobind", "numpy", "onnxruntime-cpp", "openmpi"),
)

# A process must have one unwinder. Our own files keep the system's, which so comes first in every
# search; the copy serves the libraries that need newer arithmetic from it.
_UNWINDER = "libgcc_s.so.1"

_BINUTILS = f"{platform.machine()}-conda-linux-gnu"


def bundle(tree: Path) -> None:
    ours = [file for file in sorted(tree.rglob("*")) if _is_elf(file)]
    folder = tree / "lib/opdock/bundled"
    copies = _copy_libraries(ours, folder)
    symbols = {
        symbol for name, copy in copies.items() if name != _UNWINDER for symbol in _exports(copy)
    }
    with tempfile.NamedTemporaryFile("w") as renames:
        # With a suffix after a dot, debuggers still demangle the name.
        renames.writelines(f"{symbol} {symbol}.opdock\n" for symbol in sorted(symbols))
        renames.flush()
        for file in (*ours, *copies.values()):
            for name in _needed(file):
                if name in copies and not (name == _UNWINDER and file in ours):
                    _patch(file, "--replace-needed", name, copies[name].name)
            places = (os.path.relpath(place, file.parent) for place in (tree / "lib", folder))
            # An RPATH, unlike a RUNPATH, comes before LD_LIBRARY_PATH.
            _patch(file, "--force-rpath", "--set-rpath", ":".join(f"$ORIGIN/{p}" for p in places))
            _patch(file, "--rename-dynamic-symbols", renames.name)
    for package in (*LIBRARIES.values(), *COMPILED_IN):
        _copy_licences(package, tree / "share/opdock/licenses" / package)


def _copy_libraries(files: list[Path], folder: Path) -> dict[str, Path]:
    """Maps the name of each library that `files` need, directly or not, to its copy."""
    folder.mkdir(parents=True)
    copies: dict[str, Path] = {}
    waiting = list(files)
    while waiting:
        for name in _needed(waiting.pop()):
            stem, _, version = name.partition(".")
            if stem in LIBRARIES and name not in copies:
                copy = copies[name] = folder / f"{stem}-opdock.{version}"
                _output(f"{_BINUTILS}-strip", "--strip-unneeded", "-o", copy, PREFIX / "lib" / name)
                _patch(copy, "--set-soname", copy.name)
                waiting.append(copy)
    return copies


def _copy_licences(package: str, folder: Path) -> None:
    record = json.loads(next(PREFIX.glob(f"conda-meta/{package}-[0-9]*.json")).read_text())
    unpacked = Path(record["extracted_package_dir"])
    source = next(filter(Path.is_dir, (unpacked / "info/licenses", unpacked / "share/licenses")))
    shutil.copytree(source, folder)


def _is_elf(file: Path) -> bool:
    if file.is_symlink() or not file.is_file():
        return False
    with file.open("rb") as stream:
        return stream.read(4) == b"\x7fELF"


def _needed(file: Path) -> list[str]:
    return _output("patchelf", "--print-needed", file).split()


def _exports(library: Path) -> list[str]:
    """Without the names of symbol versions, which nm lists as absolute symbols."""
    rows = map(
        str.split, _output(f"{_BINUTILS}-nm", "--dynamic", "--defined-only", library).splitlines()
    )
    return [name.partition("@")[0] for _, kind, name in rows if kind != "A"]


def _patch(file: Path, *options: str) -> None:
    _output("patchelf", *options, file)


def _output(program: str, *arguments: str | Path) -> str:
    return subprocess.check_output([PREFIX / "bin" / program, *arguments], text=True)


if __name__ == "__main__":
    bundle(Path(sys.argv[1]))
