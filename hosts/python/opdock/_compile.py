"""Builds a plugin from its source, keeps the result in the cache, and loads it.

A build is found in two steps. The source, the flags and the compiler name a list of the files that
it read, and the contents of those files name the plugin. Each is renamed into place when it is
whole, so processes need no lock, and a build that is killed leaves nothing that is used.
"""

from __future__ import annotations

import contextlib
import hashlib
import json
import os
import re
import shlex
import shutil
import subprocess
import tempfile
import time
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from opdock import _native
from opdock._errors import Error
from opdock._files import CACHE, files_of_kind
from opdock._installation import PREFIX
from opdock._namespace import Namespace
from opdock._runtime import default_runtime

# By a file's suffix: the variable that names its compiler, the default one, and its standard.
_CXX = ("CXX", "c++", "-std=c++17")
_LANGUAGES = {".c": ("CC", "cc", "-std=c11"), ".cu": ("CUDACXX", "nvcc", "-std=c++17")}
_SEARCH_PATHS = ["CPATH", "C_INCLUDE_PATH", "CPLUS_INCLUDE_PATH", "LIBRARY_PATH"]
_SECONDS_UNTIL_ABANDONED = 24 * 3600


def compile(source: str | os.PathLike[str], flags: Iterable[str] | str = ()) -> Namespace:
    """Builds and loads a plugin, and returns the namespace of its ops.

        ops = opdock.compile("swiglu.cc")
        ops.swiglu(a, b)

    `source` is a path, or C++ text. `flags` go to the compiler, which is $CXX or else c++. A build
    is used again until the source, a header or the flags change. The plugin takes the place of any
    other of its name, so compiling an edited source swaps it in.
    """
    if not isinstance(source, str | os.PathLike):
        raise Error(f"compile: expected a path or C++ text, but got {type(source).__name__}")
    words = shlex.split(flags) if isinstance(flags, str) else [os.fspath(flag) for flag in flags]
    if others := [word for word in words if re.fullmatch(r"[^-].*\.(c|cc|cpp|cxx|cu)", word)]:
        raise Error(f"compile: it builds one source; #include {others[0]} there, or use CMake")
    try:
        plugin = _Build(source, words).load()
    except OSError as error:
        code: Any = "not_found" if isinstance(error, FileNotFoundError) else "failed"
        raise Error(f"compile: {error.filename}: {error.strerror}", code) from error
    ops = default_runtime.ops
    names = [name for name in ops if ops[name]._handle.describe().file == str(plugin)]
    prefix = names[0].rpartition(".")[0] if names else ""
    return Namespace(default_runtime._catalog, "opdock.ops", prefix + ".") if prefix else ops


def _digest(parts: object) -> str:
    return hashlib.sha256(json.dumps(parts).encode()).hexdigest()[:32]


def _cache_folder() -> Path:
    """The host runs code from it, so without a cache that is the user's own it is a new folder."""
    [cache] = files_of_kind(default_runtime._handle.files(), CACHE)
    is_usable = cache.status == "ok"
    folder = Path(cache.path, "compiled") if is_usable else Path(tempfile.mkdtemp(prefix="opdock-"))
    folder.mkdir(0o700, exist_ok=True)
    return folder


class _Build:
    def __init__(self, source: str | os.PathLike[str], flags: list[str]) -> None:
        is_text = isinstance(source, str) and re.search(r"\n|#\s*include|OPDOCK_PLUGIN", source)
        self._path = None if is_text else Path(source).expanduser().absolute()
        self._text = os.fsencode(source) if self._path is None else self._path.read_bytes()
        variable, default, standard = _LANGUAGES.get(self._path.suffix if self._path else "", _CXX)
        program, *options = shlex.split(os.environ.get(variable) or default)
        if (compiler := shutil.which(program)) is None:
            message = (
                f"compile: there is no {program}; install a compiler, or name one in {variable}"
            )
            raise Error(message, "not_found")
        host = (
            ["-Xcompiler", "-fPIC,-fvisibility=hidden"]
            if default == "nvcc"
            else ["-fPIC", "-fvisibility=hidden"]
        )
        # nvcc's own default is to optimise only the code for the GPU.
        self._command = [
            compiler,
            *options,
            standard,
            "-O2",
            "-shared",
            *host,
            f"-I{PREFIX}/include",
        ]
        self._command += ["-Xlinker", f"--version-script={PREFIX}/share/opdock/plugin.map"]
        self._flags = flags
        self._folder = _cache_folder()
        # Flags, and the includes of a text, may be relative to the working directory.
        is_relative = flags or (self._path is None and re.search(rb'include\s*"', self._text))
        place = [str(self._path), str(Path.cwd()) if is_relative else ""]
        installed = Path(compiler).stat()
        tools = [_native.version, installed.st_size, installed.st_mtime_ns]
        tools += [os.environ.get(name, "") for name in _SEARCH_PATHS]
        self._key = _digest([os.fsdecode(self._text), self._command, flags, place, tools])

    def load(self) -> Path:
        """Returns the plugin's path. One in the cache that is missing or damaged is built again."""
        with contextlib.suppress(OSError, ValueError, Error):
            inputs = json.loads((self._folder / f"{self._key}.json").read_bytes())
            default_runtime.load(plugin := self._plugin_for(inputs))
            return plugin
        for draft in self._folder.glob("draft-*"):
            with contextlib.suppress(OSError):
                if time.time() - draft.stat().st_mtime > _SECONDS_UNTIL_ABANDONED:
                    shutil.rmtree(draft)
        with tempfile.TemporaryDirectory(prefix="draft-", dir=self._folder) as name:
            plugin = self._make(Path(name))
        default_runtime.load(plugin)
        return plugin

    def _plugin_for(self, inputs: list[str]) -> Path:
        contents = [hashlib.sha256(Path(path).read_bytes()).hexdigest() for path in inputs]
        stem = self._path.stem if self._path else "source"
        return self._folder / f"{stem[:100]}-{_digest([self._key, contents])}.so"

    def _linked_files(self) -> list[str]:
        """Those that the flags name, and the archives that -l finds where -L points."""
        line = "\0".join(["", *self._flags])
        folders, names = (re.findall(rf"\0{flag}\0?([^\0]+)", line) for flag in ("-L", "-l"))
        archives = [f"{folder}/lib{name}.a" for folder in folders for name in names]
        return [path for path in [*self._flags, *archives] if Path(path).is_file()]

    def _make(self, draft: Path) -> Path:
        source = self._path or draft / "source.cc"
        if self._path is None:
            source.write_bytes(self._text)
        command = [*self._command, str(source), "-o", str(draft / "plugin.so")]
        command += ["-MD", "-MF", str(draft / "read.d"), "-MT", "plugin"]
        command += [*(["-iquote", "."] if self._path is None else []), *self._flags]
        (draft / "started").touch()
        done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, check=False)
        if done.returncode != 0:
            text = (done.stdout + done.stderr).decode(errors="replace").replace(f"{draft}/", "")
            raise Error(f"compile: {Path(command[0]).name} has failed:\n{text.strip()}", "failed")

        # A rule for make, in which a backslash continues a line or escapes a space.
        rule = os.fsdecode((draft / "read.d").read_bytes()).replace("\\\n", " ").replace("$$", "$")
        words = [re.sub(r"\\([ #])", r"\1", word) for word in re.findall(r"(?:\\ |\S)+", rule)[1:]]
        linked = self._linked_files()
        inputs = [str(Path(w).absolute()) for w in words + linked if Path(w).parent != draft]
        plugin = self._plugin_for(inputs)
        started = (draft / "started").stat().st_ctime_ns
        if any(started < Path(path).stat().st_ctime_ns <= time.time_ns() for path in inputs):
            return self._make(draft)  # a file was saved while the compiler ran
        (draft / "plugin.so").chmod(0o700)
        (draft / "plugin.so").replace(plugin)
        (draft / "read.json").write_text(json.dumps(inputs))
        (draft / "read.json").replace(self._folder / f"{self._key}.json")
        return plugin
