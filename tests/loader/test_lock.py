"""Under a lock, a host loads the listed bytes and no others."""

import hashlib
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import opdock


def sha256(path):
    return hashlib.sha256(Path(path).read_bytes()).hexdigest()


def value(runtime, op="good.value"):
    return runtime.ops[op](np.zeros(1, np.float32))[0]


@pytest.fixture
def lock(cli, plugins, tmp_path):
    """lock(*flags) locks the directory `plugins` alone, and returns the lock's path."""

    def write(*flags):
        cli("lock", "--isolated", "-p", plugins, *flags, "-o", tmp_path / "opdock.lock")
        return tmp_path / "opdock.lock"

    return write


def test_a_lock_lists_the_files_in_use_with_their_sha256(cli, put, plugins, stage, tmp_path):
    put(plugins / "new.so", VERSION="2.0")
    put(plugins / "old.so", VERSION="1.0")
    cli("lock", "-o", "opdock.lock", cwd=tmp_path, env={"OPDOCK_PLUGIN_PATH": plugins})
    own, *installed = json.loads((tmp_path / "opdock.lock").read_text())["plugins"]
    digest = sha256(plugins / "new.so")
    assert own == {"name": "good", "version": "2.0", "path": "plugins/new.so", "sha256": digest}
    assert "standard" in [entry["name"] for entry in installed]
    assert all(entry["sha256"] == sha256(stage / entry["installed"]) for entry in installed)
    printed = json.loads(cli("lock", "-p", plugins).stdout)
    assert printed["plugins"][0]["path"] == str(plugins / "new.so")


def test_no_lock_is_written_that_would_silently_drop_a_plugin(cli, lock, put, plugins, configure):
    put(plugins / "good.so")
    path = lock()
    before = path.read_text()
    (plugins / "good.so").write_bytes(b"")
    assert "good.so: it is empty" in cli("lock", "-p", plugins, "-o", path, status=1).stderr
    typo = {"OPDOCK_PLUGIN_PATH": plugins / "typo"}
    assert "typo: it does not exist" in cli("lock", "-o", path, env=typo, status=1).stderr
    assert path.read_text() == before
    configure("disabled = good.so\n")
    assert "good.so" not in cli("lock", "-p", plugins).stdout


@pytest.mark.usefixtures("plugin_with_library")
@pytest.mark.parametrize(
    ("directory", "output", "prefix"),
    [
        ("../plugins", "../plugins/l", ""),
        ("{top}/plugins", "../l", "plugins/"),
        ("link", "../plugins/l", ""),
        ("../plugins", "link/l", ""),
        ("link/../plugins", "l", "{top}/plugins/"),
    ],
)
def test_a_locks_paths_do_not_depend_on_how_they_were_typed(
    cli, plugins, tmp_path, directory, output, prefix
):
    (tmp_path / "build").mkdir()
    (tmp_path / "build/link").symlink_to(plugins)
    flags = "--isolated", "-p", directory.format(top=tmp_path), "-o", output
    cli("lock", *flags, cwd=tmp_path / "build")
    written = json.loads((tmp_path / "build" / output).read_text())
    assert [entry["path"] for entry in written["plugins"] + written["libraries"]] == [
        prefix.format(top=tmp_path) + name for name in ("good.so", "libnumber.so")
    ]


@pytest.mark.parametrize("way", ["variable", "configuration", "argument", "isolated"])
def test_no_other_file_is_even_probed(
    lock, put, plugins, load_counter, configure, monkeypatch, way
):
    put(plugins / "good.so")
    path = lock()
    put(plugins / "better.so", VERSION="9", value=9, AT_LOAD=load_counter.code)
    other = put(plugins / "other.so", NAME="other", AT_LOAD=load_counter.code)
    if way == "configuration":
        configure("lock = ../../opdock.lock\n")
    elif way != "argument":
        monkeypatch.setenv("OPDOCK_LOCK", str(path))
    runtime = opdock.Runtime(
        plugins, isolated=way == "isolated", lock=path if way == "argument" else None
    )
    assert value(runtime) == 1
    with pytest.raises(opdock.Error, match=r"Only the files in the lock \S+opdock\.lock"):
        runtime.ops["other.value"]
    with pytest.raises(opdock.Error, match=r"other\.so: it is not in the lock"):
        runtime.load(other)
    runtime.load(plugins)
    runtime.load(plugins / "good.so")
    assert not any(runtime.reload())
    assert list(runtime.ops) == ["good.value"]
    assert load_counter() == 0


def test_an_isolated_runtime_gets_no_locked_file_from_elsewhere(lock, put, plugins):
    put(plugins / "good.so")
    runtime = opdock.Runtime(isolated=True, lock=lock())
    assert not list(runtime.ops)
    runtime.load(plugins / "good.so")
    assert value(runtime) == 1


@pytest.mark.parametrize("has_cache", [True, False])
def test_each_missing_or_changed_file_is_named_and_never_run(
    lock, put, plugins, load_counter, cache, has_cache
):
    put(plugins / "good.so")
    put(plugins / "gone.so", NAME="gone")
    path = lock()
    put(plugins / "good.so", AT_LOAD=load_counter.code)
    (plugins / "gone.so").unlink()
    if has_cache:
        opdock.Runtime(plugins, isolated=True)
    else:
        shutil.rmtree(cache)
    loads = load_counter()
    with pytest.raises(opdock.Error) as caught:
        opdock.Runtime(lock=path)
    assert f"{plugins}/good.so: it has changed since it was locked" in str(caught.value)
    assert f"{plugins}/gone.so: it is in the lock, but is missing" in str(caught.value)
    assert load_counter() == loads


def test_a_reload_follows_the_lock_whole_or_not_at_all(lock, put, plugins, cache):
    put(plugins / "good.so")
    put(plugins / "a.so", NAME="a")
    runtime = opdock.Runtime(lock=lock())
    put(plugins / "good.so", value=2)
    put(plugins / "b.so", NAME="b")
    (plugins / "a.so").unlink()
    lock()
    put(plugins / "b.so", NAME="b", value=3)
    shutil.rmtree(cache)
    with pytest.raises(opdock.Error, match=r"b\.so: it has changed since it was locked"):
        runtime.reload()
    assert (value(runtime), value(runtime, "a.value")) == (1, 1)
    put(plugins / "b.so", NAME="b")
    changes = runtime.reload()
    assert [[file.plugin for file in kind] for kind in changes] == [["b"], ["good"], ["a"], []]
    assert value(runtime) == 2


def test_a_lock_keeps_the_order_of_its_plugins_and_moves_with_them(lock, put, plugins, tmp_path):
    put(plugins / "a.so", NAME="a", NAMESPACE="good")
    lock("-p", put(plugins / "z.so", NAME="z", NAMESPACE="good", value=2))
    (tmp_path / "moved").mkdir()
    for name in ("plugins", "opdock.lock"):
        (tmp_path / name).rename(tmp_path / "moved" / name)
    assert value(opdock.Runtime(lock=tmp_path / "moved/opdock.lock")) == 2


def test_a_lock_can_be_renewed_under_itself(cli, lock, put, plugins):
    put(plugins / "good.so")
    path = lock()
    put(plugins / "good.so", value=2)
    cli("lock", "-p", plugins, "-o", path, env={"OPDOCK_LOCK": path})
    assert value(opdock.Runtime(lock=path)) == 2


def test_the_configuration_still_disables_a_locked_plugin(lock, put, plugins, configure):
    put(plugins / "file.so")
    path = lock()
    configure("disabled = good\n")
    assert not list(opdock.Runtime(lock=path).ops)


@pytest.fixture
def plugin_with_library(put, plugins, compile_library):
    def write_library(number):
        source = f"int number(void) {{ return {number}; }}"
        (plugins / "libnumber.so").write_bytes(compile_library(source, "-Wl,-soname,libnumber.so"))

    write_library(4)
    flags = [f"-L{plugins}", "-lnumber", "-Wl,-rpath,$ORIGIN"]
    put(plugins / "good.so", *flags, DECLARE="int number(void)", VALUE="number()")
    return write_library


def test_a_library_beside_a_plugin_is_locked_too(cli, lock, plugins, plugin_with_library):
    environment = {"OPDOCK_LOCK": lock()}
    assert "good.value" in cli("list", env=environment).stdout
    assert "library     libnumber.so" in cli("doctor", "-p", plugins, env=environment).stdout
    plugin_with_library(5)
    refusal = cli("list", env=environment, status=1).stderr
    assert "libnumber.so: it has changed since it was locked" in refusal


@pytest.fixture
def write_library(compile_library, load_counter):
    """write_library(path, *flags, counts=True) writes one that tells load_counter when it runs."""

    def write(path, *flags, counts=False):
        body = load_counter.code if counts else ""
        source = f"""#include <stdio.h>
            #include <stdlib.h>
            __attribute__((constructor)) static void start(void) {{ {body}; }}"""
        path.parent.mkdir(0o755, exist_ok=True)
        path.unlink(missing_ok=True)
        path.write_bytes(compile_library(source, f"-Wl,-soname,{path.name}", *map(str, flags)))
        return path

    return write


KEEP = "-Wl,--no-as-needed"


def test_a_library_that_changes_after_the_start_is_not_probed_by_a_load(
    lock, put, plugins, write_library, load_counter
):
    put(plugins / "good.so", KEEP, write_library(plugins / "liblate.so.1"), "-Wl,-rpath,$ORIGIN")
    runtime = opdock.Runtime(isolated=True, lock=lock())
    write_library(plugins / "liblate.so.1", counts=True)
    with pytest.raises(opdock.Error, match=r"liblate\.so\.1, whose bytes are not in the lock"):
        runtime.load(plugins / "good.so")
    assert load_counter() == 0


def test_a_library_that_appears_beside_a_plugin_is_not_loaded(
    lock, put, plugins, write_library, load_counter, tmp_path
):
    system = write_library(tmp_path / "system/libnew.so.1")
    put(plugins / "good.so", KEEP, system, f"-Wl,-rpath,$ORIGIN:{system.parent}")
    path = lock()
    write_library(plugins / "libnew.so.1", counts=True)
    with pytest.raises(opdock.Error, match=r"libnew\.so\.1, whose bytes are not in the lock"):
        opdock.Runtime(lock=path)
    assert load_counter() == 0


def test_the_library_of_a_library_is_locked_too(lock, put, plugins, write_library):
    inner = write_library(plugins / "deep/libinner.so.1")
    outer = write_library(plugins / "libouter.so.1", KEEP, inner, "-Wl,-rpath,$ORIGIN/deep")
    put(plugins / "good.so", KEEP, outer, "-Wl,-rpath,$ORIGIN")
    libraries = json.loads(lock().read_text())["libraries"]
    assert [each["sha256"] for each in libraries] == [sha256(outer), sha256(inner)]


@pytest.mark.parametrize("folder", ["", "ops"])
def test_a_config_map_with_a_library_can_be_updated(cli, put, plugins, write_library, folder):
    def update(number):
        release = plugins / f"..{number}"
        release.mkdir(0o755)
        library = write_library(release / folder / f"libkept{folder}.so.1")
        link = KEEP, f"-L{library.parent}", f"-l:{library.name}", "-Wl,-rpath,$ORIGIN"
        put(release / folder / "good.so", *link, value=number)
        cli("lock", "--isolated", "-p", release / folder, "-o", release / "opdock.lock")
        (plugins / "..data_tmp").symlink_to(release.name)
        (plugins / "..data_tmp").replace(plugins / "..data")

    update(1)
    for name in os.listdir(plugins / "..1"):
        (plugins / name).symlink_to(f"..data/{name}")
    runtime = opdock.Runtime(lock=plugins / "opdock.lock")
    update(2)
    shutil.rmtree(plugins / "..1")
    runtime.reload()
    assert value(runtime) == 2


def test_a_locked_file_may_be_where_others_can_write(lock, put, plugins):
    put(plugins / "good.so")
    path = lock()
    plugins.chmod(0o777)
    (plugins / "good.so").chmod(0o777)
    assert value(opdock.Runtime(plugins, lock=path)) == 1


@pytest.mark.usefixtures("plugin_with_library")
def test_but_not_if_it_would_load_a_library_from_there(lock, plugins):
    path = lock()
    plugins.chmod(0o777)
    with pytest.raises(opdock.Error, match=r"good\.so: it looks for libraries through \$ORIGIN"):
        opdock.Runtime(lock=path)


def test_a_lock_that_others_can_change_is_refused(lock, tmp_path):
    path = lock()
    path.chmod(0o666)
    with pytest.raises(opdock.Error, match=r"opdock\.lock: other users can write to it"):
        opdock.Runtime(lock=path)
    if os.geteuid() == 0:
        path.chmod(0o644)
        os.chown(path, 1234, 1234)
        opdock.Runtime(lock=path)
        tmp_path.chmod(0o777)
        with pytest.raises(opdock.Error, match="it belongs to another user"):
            opdock.Runtime(lock=path)


def test_a_lock_as_windows_saves_it_is_the_same_lock(lock, put, plugins):
    put(plugins / 'caf\udce9 "1".so')
    path = lock()
    path.write_bytes(b"\xef\xbb\xbf" + path.read_bytes().replace(b"\n", b"\r\n"))
    assert value(opdock.Runtime(lock=path)) == 1


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("{\n", "", "it is not JSON"),
        ("opdock_lock", "lock", "it is not a lock"),
        (": 1,", ": 2,", "its format is 2"),
        ('"plugins"', '"plugin"', 'it has no list named "plugins"'),
        ('"sha256":"', '"sha256":"0', r"plugins\[0\]: \"sha256\" must be 64"),
        ('"path"', '"file"', 'either "path" or "installed"'),
    ],
)
def test_a_damaged_lock_is_an_error_that_names_it(lock, put, plugins, old, new, message):
    put(plugins / "good.so")
    path = lock()
    path.write_text(path.read_text().replace(old, new))
    with pytest.raises(opdock.Error, match=rf"opdock\.lock: .*{message}"):
        opdock.Runtime(lock=path)


def test_a_missing_lock_is_an_error_and_not_a_free_hand(cli, configure, tmp_path):
    refusal = cli("list", env={"OPDOCK_LOCK": tmp_path / "absent.lock"}, status=1).stderr
    assert "absent.lock: it can't be read" in refusal
    configure("lock =\n")
    assert "lock names no file" in cli("list", status=1).stderr


def test_ranks_find_the_communicator_under_a_lock(cli, mpirun, tmp_path):
    cli("lock", "-o", tmp_path / "opdock.lock")
    script = "from opdock import dist; dist.init(); print(dist.world_size(), end='')"
    job = mpirun(
        2, sys.executable, "-c", script, env={"OPDOCK_LOCK": str(tmp_path / "opdock.lock")}
    )
    assert job.stdout == "22"


ONNX_RUNTIME_HOST = """
import sys, onnxruntime
from onnx import TensorProto, helper
options = onnxruntime.SessionOptions()
options.register_custom_ops_library(sys.argv[1])
x, y = (helper.make_tensor_value_info(name, TensorProto.FLOAT, [1]) for name in "xy")
for op in ("good.value", "other.value"):
    graph = helper.make_graph([helper.make_node(op, "x", "y", domain="ai.opdock")], "g", [x], [y])
    opsets = [helper.make_opsetid("", 18), helper.make_opsetid("ai.opdock", 1)]
    model = helper.make_model(graph, opset_imports=opsets, ir_version=9).SerializeToString()
    try:
        onnxruntime.InferenceSession(model, options)
        print(op)
    except Exception as error:
        assert "not a registered" in str(error)
"""


def test_onnx_runtimes_library_keeps_a_lock_and_logs_what_it_rejects(lock, put, plugins, stage):
    def run(**variables):
        command = [sys.executable, "-c", ONNX_RUNTIME_HOST, stage / "lib/libopdock_onnxruntime.so"]
        environment = {**os.environ, "OPDOCK_PLUGIN_PATH": str(plugins), **variables}
        return subprocess.run(command, env=environment, capture_output=True, text=True)

    put(plugins / "good.so")
    path = lock()
    put(plugins / "other.so", NAME="other")
    assert run(OPDOCK_LOCK=str(path)).stdout == "good.value\n"
    (plugins / "good.so").write_bytes(b"")
    assert "good.so: it has changed since it was locked" in run(OPDOCK_LOCK=str(path)).stderr
    unlocked = run()
    assert unlocked.stdout == "other.value\n"
    assert "[W:onnxruntime:" in unlocked.stderr
    assert f"opdock does not use {plugins}/good.so: it is empty" in unlocked.stderr
