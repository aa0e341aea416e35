"""opdock.compile, with a plugin in C so that each build is short."""

import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest

import opdock

X = np.float32([-2, 4])
TEXT = """
#include <opdock/plugin.h>
void scale(opdock::Context&, opdock::In<float> x, opdock::Out<float> out) {
  for (int64_t i = 0; i < x.numel(); ++i) out[i] = FACTOR * x[i];
}
OPDOCK_PLUGIN(compiled, "1.0.0", p) {
  p.op("scale(Tensor x) -> Tensor(out)").rule("... -> ...").kernel(scale);
}
"""


@pytest.fixture
def source(root, tmp_path):
    """A plugin whose results a header scales, in a folder with an awkward name."""
    folder = tmp_path / "my $ops #1 größe"
    folder.mkdir()
    text = (root / "samples/plain_c/leaky_relu.c").read_text().replace('"plain_c"', '"compiled_c"')
    (folder / "leaky.c").write_text('#include "name.h"\n' + text.replace('"1.0.0"', "VERSION"))
    (folder / "name.h").write_text('#define VERSION "1.0.0"\n')
    return folder / "leaky.c"


@pytest.fixture
def builds(tmp_path, monkeypatch):
    """How many times the C compiler has run. It waits while there is a file named `wait`."""
    log, compiler = tmp_path / "log", tmp_path / "counting-cc"
    log.touch()
    script = f'echo >> "{log}"; while [ -e "{tmp_path}/wait" ]; do sleep 0.05; done; exec cc "$@"'
    compiler.write_text(f"#!/bin/sh\n{script}\n")
    compiler.chmod(0o700)
    monkeypatch.setenv("CC", str(compiler))
    return lambda: len(log.read_text())


def version_of(ops):
    return ops.leaky_relu._handle.describe().plugin_version


def test_an_edited_text_is_swapped_in_and_so_is_the_old_one_again():
    ops = opdock.compile(TEXT.replace("FACTOR", "2"), "-O0")
    scale = ops.scale
    assert (list(ops), scale(X).tolist()) == (["scale"], [-4, 8])
    opdock.compile(TEXT, ["-O0", "-DFACTOR=3"])
    assert scale(X).tolist() == [-6, 12]
    opdock.compile(TEXT.replace("FACTOR", "2"), "-O0")
    assert opdock.ops.compiled.scale(X).tolist() == [-4, 8]

    with pytest.raises(opdock.Error, match=r"(?s)source.cc:4:.*FACTOR.* not declared"):
        opdock.compile(TEXT)
    assert scale(X).tolist() == [-4, 8]


def test_headers_and_archives_that_flags_or_variables_find_are_followed(
    source, builds, monkeypatch
):
    header = source.with_name("name.h")
    for version in ("1", "2"):
        (folder := source.parent / version).mkdir()
        (folder / "name.h").write_text(f'#define VERSION "{version}"\n')
    header.unlink()
    for version in ("1", "2"):
        monkeypatch.setenv("CPATH", str(source.parent / version))
        assert version_of(opdock.compile(source)) == version
    monkeypatch.delenv("CPATH")

    flags = ["-isystem", folder, f"-L{folder}", "-lempty"]
    (folder / "libempty.a").write_text("!<arch>\n")
    opdock.compile(source, flags)
    (folder / "name.h").write_text('#define VERSION "3"\n')
    assert (version_of(opdock.compile(source, flags)), builds()) == ("3", 4)
    subprocess.check_call(
        ["cc", "-c", "-xc", "-", "-o", folder / "one.o"], stdin=subprocess.DEVNULL
    )
    subprocess.check_call(["ar", "rs", folder / "libempty.a", folder / "one.o"])
    opdock.compile(source, flags)
    assert builds() == 5
    with pytest.raises(opdock.Error, match="it builds one source"):
        opdock.compile(source, "other.c")


def test_a_build_is_kept_until_the_source_a_header_or_the_flags_change(source, builds):
    assert opdock.compile(source).leaky_relu(X)[1] == 4
    opdock.compile(str(source))
    assert builds() == 1
    source.with_name("name.h").write_text('#define VERSION "0.5"\n')
    assert (version_of(opdock.compile(source)), builds()) == ("0.5", 2)
    opdock.compile(source, "-g")
    source.write_bytes(
        b"\xef\xbb\xbf" + source.read_bytes().replace(b"\n", b"\r\n") + b"/* \xe9 */"
    )
    assert (version_of(opdock.compile(source)), builds()) == ("0.5", 4)


def start(source, **keywords):
    script = "import opdock, sys; print(list(opdock.compile(sys.argv[1])))"
    command = [sys.executable, "-c", script, source]
    return subprocess.Popen(command, stdout=subprocess.PIPE, text=True, **keywords)


def test_processes_build_at_once_after_a_killed_build_and_a_damaged_one(source, builds, tmp_path):
    (tmp_path / "wait").touch()
    killed = start(source, start_new_session=True)
    while builds() == 0:
        time.sleep(0.05)
    os.killpg(killed.pid, signal.SIGKILL)
    killed.communicate()
    (tmp_path / "wait").unlink()
    for _ in range(2):
        processes = [start(source) for _ in range(3)]
        assert [process.communicate()[0] for process in processes] == ["['leaky_relu']\n"] * 3
        newest = max(
            Path(os.environ["XDG_CACHE_HOME"]).glob("opdock/compiled/leaky-*.so"),
            key=os.path.getmtime,
        )
        newest.write_bytes(newest.read_bytes()[:100])


def test_what_is_missing_is_named(source, monkeypatch):
    with pytest.raises(opdock.Error, match=r"nothing\.cc: No such file"):
        opdock.compile("nothing.cc")
    with pytest.raises(opdock.Error, match="expected a path or C"):
        opdock.compile(3)
    monkeypatch.setenv("CC", "no-such-cc")
    with pytest.raises(opdock.Error, match="there is no no-such-cc; install a compiler"):
        opdock.compile(source)
