"""A bad file is named with its cause, and takes neither the host nor its neighbours down."""

import os
import random
import subprocess
import sys
import warnings

import pytest

import opdock

FAIL = 'return host->create_error(OPDOCK_ERROR_FAILED, "no licence")'
# The macros of marker.c, and words that the cause must have.
BROKEN_BUILDS = {
    "no_entry": ({"opdock_plugin_init": "another"}, "no entry symbol opdock_plugin_init"),
    "unresolved": (
        {"DECLARE": "int _ZN4acme4gemmEif(void)", "VALUE": "_ZN4acme4gemmEif()"},
        "undefined symbol acme::gemm(int, float)",
    ),
    "newer_abi": ({"ABI": 99}, "ABI version 99, but this opdock has version 2"),
    "aborts": ({"AT_LOAD": 'puts("last words"); abort()'}, "SIGABRT"),
    "segfaults": ({"AT_LOAD": "*(volatile int*)8 = 1"}, "SIGSEGV"),
    "exits": ({"AT_LOAD": "exit(0)"}, "exited with status 0 while it was being loaded"),
    "hangs": ({"AT_LOAD": "for (;;) pause()"}, "timed out after"),
    "bad_schema": ({"SCHEMA": "value(Tensro x) -> Tensor(out)"}, "Tensro"),
    "fails_halfway": ({"HALFWAY": FAIL}, "no licence"),
    "dies_halfway": ({"HALFWAY": "abort()"}, "while it was registering"),
    "dies_unloading": ({"AT_UNLOAD": "abort()"}, "while it was being unloaded"),
}
PRINTS = 'puts("hello"); fputs("world\\n", stderr)'


@pytest.fixture(scope="module")
def zoo(tmp_path_factory, put, compile_library):
    """A directory with good.so and all kinds of bad file, and the cause for each of those."""
    folder = tmp_path_factory.mktemp("zoo")
    good = put(folder / "good.so").read_bytes()
    causes = {}

    def write(name, content, cause):
        (folder / name).write_bytes(content)
        (folder / name).chmod(0o644)
        causes[name] = cause

    write("empty.so", b"", "is empty")
    write("text.so", b"this is no library\n" * 20, "not an ELF shared library")
    for size in [3, 63, 64, *(len(good) * i // 17 for i in range(1, 17)), len(good) - 1]:
        write(f"cut_{size}.so", good[:size], f"truncated: it has {size} of")
    write("sparc.so", good[:18] + b"\x2b\0" + good[20:], "wrong architecture: ELF machine 43, not")
    write("narrow.so", good[:4] + b"\1" + good[5:], "wrong architecture: 32-bit")
    write("object.so", compile_library("int f;", "-c"), "an object file")

    for name, (macros, cause) in BROKEN_BUILDS.items():
        causes[put(folder / f"{name}.so", NAME=name, **macros).name] = cause
    library = tmp_path_factory.mktemp("elsewhere") / "libgone.so"
    library.write_bytes(compile_library("int gone(void) { return 1; }"))
    flags = f"-L{library.parent}", "-lgone"
    put(folder / "needy.so", *flags, DECLARE="int gone(void)", VALUE="gone()")
    causes["needy.so"] = "needs the library libgone.so, which is missing"

    (folder / "dangling.so").symlink_to("nowhere")
    (folder / "loop.so").symlink_to("loop.so")
    os.mkfifo(folder / "fifo.so")
    causes |= {"dangling.so": "dangling link to nowhere", "loop.so": "link", "fifo.so": "a FIFO"}
    return folder, causes


@pytest.fixture
def impatient(configure, cli, zoo):
    """A short time limit, which only hangs.so meets, since the cache has the others."""
    configure("disabled = hangs.so")
    cli("list", "-p", zoo[0])
    configure("probe_seconds = 0.3")


def test_doctor_names_each_cause(zoo, doctor, configure):
    folder, causes = zoo
    configure("disabled = hangs.so")
    found = doctor(folder, status=1)
    assert found["good.so"].status == "ok"
    for name, cause in causes.items():
        if name != "hangs.so":
            assert found[name].status == "rejected"
            assert cause in found[name].text
    assert 'printed "last words"' in found["aborts.so"].text
    assert "fix: install that" in found["needy.so"].text


def test_discovery_warns_once_of_each_bad_file_and_goes_on(zoo, host, impatient, monkeypatch):
    folder, causes = zoo
    monkeypatch.setenv("OPDOCK_PLUGIN_PATH", str(folder))
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        runtime = host()
        assert runtime.value() == 1
        with pytest.raises(opdock.Error, match="fails_halfway"):
            runtime.value("fails_halfway.value")
    messages = sorted(str(warning.message) for warning in caught)
    assert [message.split(": ")[0] for message in messages] == sorted(
        str(folder / name) for name in causes
    )
    assert f"{folder}/hangs.so: it timed out after 0.3 s while it was being" in "\n".join(messages)


def test_an_explicit_load_of_a_bad_file_raises(zoo, host, plugins):
    folder, causes = zoo
    runtime = host(plugins)
    runtime.load(folder / "good.so")
    for name, cause in causes.items():
        if name != "hangs.so":
            with pytest.raises(opdock.Error) as raised:
                runtime.load(folder / name)
            assert raised.value.code == "bad_plugin"
            assert str(raised.value).startswith(f"{folder / name}: ")
            assert cause in str(raised.value)
    with pytest.raises(opdock.Error, match="no such file"):
        runtime.load(folder / "absent.so")
    assert list(runtime.ops) == ["good.value"]
    assert runtime.value() == 1


def test_an_explicit_load_of_a_hanging_file_raises(zoo, host, cli, configure):
    cli("list")
    configure("probe_seconds = 0.2")
    with pytest.raises(opdock.Error, match=r"timed out after 0\.2 s"):
        host().load(zoo[0] / "hangs.so")


def test_loading_a_directory_raises_only_if_it_has_nothing_good(host, put, plugins, tmp_path):
    runtime = host(tmp_path / "absent")
    (plugins / "empty.so").touch(0o644)
    with pytest.raises(opdock.Error, match=r"empty\.so: it is empty"):
        runtime.load(plugins)
    put(plugins / "good.so")
    with pytest.warns(opdock.Warning, match=r"empty\.so: it is empty"):
        runtime.load(plugins)
    assert runtime.value() == 1


def test_what_a_plugin_prints_reaches_doctor_and_not_the_listing(cli, doctor, put, plugins):
    put(plugins / "prints.so", AT_LOAD=PRINTS)
    put(
        plugins / "floods.so",
        NAME="floods",
        AT_LOAD='for (int i = 0; i < 99999; ++i) puts("\\xff")',
    )
    put(plugins / "closes.so", NAME="closes", AT_LOAD="for (int i = 0; i < 99; ++i) close(i)")
    result = cli("list", "--isolated", "-p", plugins)
    assert result.stdout.split()[::2] == ["closes.value", "floods.value", "good.value"]
    assert result.stderr == ""
    assert 'prints when it is loaded: "hello world"' in doctor(plugins)["prints.so"].text


def test_hanging_plugins_wait_side_by_side(doctor, put, plugins, monkeypatch, tmp_path):
    """Each of them waits for all the others to have started."""
    count = min(2 * len(os.sched_getaffinity(0)) + 1, 60)
    monkeypatch.setenv("MEETING", str(tmp_path / "meeting"))
    meet = (
        'FILE* f = fopen(getenv("MEETING"), "a"); fputc(1, f); fflush(f);'
        "const struct timespec nap = {0, 1000000};"
        f"while (fseek(f, 0, SEEK_END) == 0 && ftell(f) < {count}) nanosleep(&nap, NULL)"
    )
    for i in range(count):
        put(plugins / f"{i}.so", AT_LOAD=meet)
    assert doctor(plugins)["0.so"].status == "ok"


def test_damage_anywhere_in_the_headers_is_survived(host, put, plugins):
    good = put(plugins / "good.so").read_bytes()
    generator = random.Random(3)
    for i in range(100):
        damaged = bytearray(good)
        damaged[generator.randrange(1200)] = generator.randrange(256)
        (plugins / f"later_{i}.so").write_bytes(damaged)
    with pytest.warns(opdock.Warning, match="later_"):
        assert host(plugins).value() == 1


UNUSUAL_HOST = """
import os, signal, sys, numpy, opdock
signal.signal(signal.SIGCHLD, signal.SIG_IGN)
signal.signal(signal.SIGABRT, signal.SIG_IGN)
signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGSEGV, signal.SIGTERM])
os.dup2(os.pipe()[1], 77)
os.close(0)

def state():
    status = [line for line in open("/proc/self/status") if line.startswith(("SigBlk", "SigIgn"))]
    handlers = [signal.getsignal(number) for number in signal.valid_signals()]
    return status, handlers, sorted(os.listdir("/proc/self/fd"))

before = state()
runtime = opdock.Runtime(sys.argv[1], threads=1, isolated=True)
print(list(runtime.ops), state() == before)
"""


def test_probing_neither_needs_nor_changes_the_hosts_signals_and_descriptors(put, plugins):
    put(plugins / "good.so", AT_LOAD='if (write(77, "", 1) == 1) abort()')
    put(plugins / "raises.so", NAME="raises", AT_LOAD="raise(SIGTERM)")
    command = [sys.executable, "-c", UNUSUAL_HOST, plugins]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    assert result.stdout == "['good.value'] True\n"
    assert "raises.so: it died of SIGTERM" in result.stderr


@pytest.mark.parametrize("victim", ["my ops", "my ops/good.so"])
def test_what_others_can_write_to_is_refused_until_the_given_chmod(doctor, put, tmp_path, victim):
    folder = put(tmp_path / "my ops/good.so").parent
    (tmp_path / victim).chmod(0o757)
    (refusal,) = [each for each in doctor(folder, status=1).values() if each.status == "rejected"]
    assert "other users can write to it" in refusal.text
    subprocess.run(refusal.text.split("fix: run: ")[1], shell=True, check=True)
    assert doctor(folder)["good.so"].status == "ok"


def test_no_chmod_is_advised_for_a_directory_that_is_meant_to_be_shared(doctor, plugins):
    plugins.chmod(0o1777)
    assert "fix: use a directory of your own" in doctor(plugins, status=1)[str(plugins)].text


def test_a_link_into_an_open_directory_is_refused_but_can_be_loaded(host, put, plugins, tmp_path):
    target = put(tmp_path / "open/good.so")
    target.parent.chmod(0o777)
    (plugins / "link.so").symlink_to(target)
    with pytest.warns(opdock.Warning, match=f"chmod go-w {target.parent}$"):
        runtime = host(plugins)
    assert not list(runtime.ops)
    runtime.load(target)
    assert runtime.value() == 1


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can give a file to any group")
def test_a_group_may_write_only_if_it_is_the_owners_own(doctor, put, plugins):
    put(plugins / "good.so").chmod(0o775)
    assert doctor(plugins)["good.so"].status == "ok"
    os.chown(plugins / "good.so", 0, 1)
    assert doctor(plugins, status=1)["good.so"].status == "rejected"
