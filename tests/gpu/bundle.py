"""Packs the build and its GPU tests into one archive, for a machine with a GPU and no compiler.

usage: ./dev exec python tests/gpu/bundle.py [ARCHIVE]
"""

import argparse
import importlib.util
import os
import shutil
import sys
import tarfile
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
sys.path.insert(0, str(ROOT / "packaging"))

from dev.bundle import bundle  # noqa: E402

NAME = "opdock-gpu"
# What tests/gpu uses from outside itself.
SOURCES = [
    "pyproject.toml",
    "tests/gpu",
    "tests/collective_cases.py",
    "tests/conftest.py",
    "tests/ranks.py",
    "tests/benchmarks/harness",
    "tests/benchmarks/_einsum_cases.py",
]
# All pure Python.
PYTEST = ["pytest", "_pytest", "py", "pluggy", "iniconfig", "packaging", "pygments"]


def copy(source, target, *ignored):
    target.parent.mkdir(parents=True, exist_ok=True)
    if source.is_dir():
        ignore = shutil.ignore_patterns("__pycache__", *ignored)
        shutil.copytree(source, target, ignore=ignore, ignore_dangling_symlinks=True)
    else:
        shutil.copy(source, target)


def assemble(build, folder):
    """Laid out as a checkout whose build directory is build/, so that the fixtures work as ever."""
    copy(build / "stage", folder / "build/stage", "cpu.so", "libdnnl*")
    for plugin in build.glob("tests/gpu/*.so"):
        copy(plugin, folder / "build/stage/share/opdock/tests" / plugin.name)
    bundle(folder / "build/stage")
    for plugin in folder.glob("build/stage/share/opdock/tests/*.so"):
        link = folder / "build/tests/gpu" / plugin.name
        link.parent.mkdir(parents=True, exist_ok=True)
        link.symlink_to(os.path.relpath(plugin, link.parent))

    for name in SOURCES:
        copy(ROOT / name, folder / name, "bundle.py", "CMakeLists.txt")
    for name in PYTEST:
        spec = importlib.util.find_spec(name)
        source = Path(spec.origin).parent if spec.submodule_search_locations else Path(spec.origin)
        copy(source, folder / "build/stage/python" / source.name)
    (folder / "run.py").symlink_to("tests/gpu/run.py")


def without_other_writers(entry):
    """The loader refuses a plugin that other users can write to."""
    return entry.replace(mode=entry.mode & ~0o022, uid=0, gid=0, uname="", gname="", deep=False)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("archive", nargs="?", type=Path, default=ROOT / f".dev/{NAME}.tar.gz")
    archive = parser.parse_args().archive
    build = Path(os.environ.get("OPDOCK_BUILD_DIR", ROOT / ".dev/build"))
    if not (build / "stage/lib/opdock/plugins/cuda.so").exists():
        sys.exit("bundle: the cuda plugin is not built; CMake's output says why")
    with tempfile.TemporaryDirectory() as work:
        assemble(build, Path(work, NAME))
        with tarfile.open(archive, "w:gz", compresslevel=3) as packed:
            packed.add(Path(work, NAME), NAME, filter=without_other_writers)
    print(f"{archive} ({archive.stat().st_size / 1e6:.0f} MB). On the machine with the GPU:")
    print(f"  tar xf {archive.name} && python3 {NAME}/run.py")


if __name__ == "__main__":
    main()
