"""Each test here has a cache, a configuration folder and a plugin directory of its own."""

import dataclasses
import functools
import re
import subprocess
from pathlib import Path

import numpy as np
import pytest

import opdock


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    for kind in ("cache", "config", "data"):
        monkeypatch.setenv(f"XDG_{kind.upper()}_HOME", str(tmp_path / kind))
    return tmp_path / "cache/opdock"


@pytest.fixture
def plugins(tmp_path):
    (tmp_path / "plugins").mkdir(0o755)
    return tmp_path / "plugins"


@pytest.fixture
def configure(tmp_path):
    def write(text):
        path = tmp_path / "config/opdock/config.ini"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
        return path

    return write


@pytest.fixture(scope="session")
def compile_library(root, tmp_path_factory):
    """The bytes of a shared library, built without opdock's flags from C source or a file."""

    @functools.cache
    def build(source, *flags):
        folder = tmp_path_factory.mktemp("library")
        if isinstance(source, str):
            (folder / "source.c").write_text(source)
            source = folder / "source.c"
        command = ["cc", "-shared", "-fPIC", f"-I{root}/sdk/include", "-o", folder / "out"]
        language = [flag for flag in flags if flag.startswith("-x")]
        rest = [flag for flag in flags if flag not in language]
        subprocess.run([*command, *language, source, "-xnone", *rest], check=True)
        return (folder / "out").read_bytes()

    return build


@pytest.fixture(scope="session")
def put(compile_library):
    """put(path, *flags, value=2, NAME="demo") writes a variant of marker.c, in place as cp does."""

    def write(path, *flags, value=1, **macros):
        quoted = {"NAME", "VERSION", "SCHEMA", "NAMESPACE", "EXTEND"}
        defines = [f'-D{k}="{v}"' if k in quoted else f"-D{k}={v}" for k, v in macros.items()]
        built = compile_library(Path(__file__).with_name("marker.c"), *defines, *map(str, flags))
        path.parent.mkdir(0o755, exist_ok=True)
        path.write_bytes(built.replace(b"value=000001", b"value=%06d" % value))
        path.chmod(0o755)
        return path

    return write


class Host(opdock.Runtime):
    """A runtime with just the given directories, or else with the usual ones."""

    def __init__(self, *directories):
        super().__init__(directories, threads=1, isolated=bool(directories))

    def value(self, op="good.value"):
        return (self.ops[op] if isinstance(op, str) else op)(np.zeros(1, np.float32))[0]


@pytest.fixture(scope="session")
def host():
    return Host


@dataclasses.dataclass
class Finding:
    status: str
    text: str


@pytest.fixture
def doctor(cli):
    """What `opdock doctor` says, by file name, or by path for all that is not in a directory."""

    def run(*directories, status=0, **keywords):
        flags = [word for directory in directories for word in ("-p", directory)]
        output = cli("doctor", *flags, status=status, **keywords).stdout
        entries = re.findall(r"^(\w+) {2,}(.+?)((?: \(|: |$).*(?:\n .*)*)", output, re.MULTILINE)
        return {name: Finding(word, text) for word, name, text in entries}

    return run


@pytest.fixture
def load_counter(tmp_path_factory):
    """`code` for AT_LOAD, and how often it has run in any process."""

    class Counter:
        code = 'FILE* log = fopen(getenv("LOAD_LOG"), "a"); fputc(1, log); fclose(log)'
        path = tmp_path_factory.mktemp("counter") / "loads"

        def __call__(self):
            return self.path.stat().st_size if self.path.exists() else 0

    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("LOAD_LOG", str(Counter.path))
        yield Counter()
