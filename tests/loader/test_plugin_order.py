"""Where plugins are looked for, which one wins, and the configuration file."""

import os

import numpy as np
import pytest

import opdock


def test_directories_win_in_the_documented_order(host, put, configure, tmp_path, monkeypatch):
    folders = [tmp_path / name for name in ("host", "one", "two", "configured")]
    folders.append(tmp_path / "data/opdock/plugins")
    folders[-1].parent.mkdir(parents=True)
    for value, folder in enumerate(folders):
        put(folder / "good.so", value=value)
    monkeypatch.setenv("OPDOCK_PLUGIN_PATH", f"{folders[1]}:{folders[2]}")
    configure("directories = ../../configured")
    runtime = opdock.Runtime(folders[0])
    assert "add" in runtime.ops
    for value, folder in enumerate(folders):
        assert runtime.ops.good.value(np.zeros(1, np.float32)) == value
        (folder / "good.so").unlink()
        runtime.reload()


def test_the_working_directory_and_other_names_are_not_searched(host, put, plugins, monkeypatch):
    for name in ("good.so", "more/.draft.so", "more/good.so.bak"):
        put(plugins / name)
    monkeypatch.chdir(plugins)
    monkeypatch.setenv("OPDOCK_PLUGIN_PATH", "::more:")
    assert "good.value" not in host().ops


def test_one_file_by_several_paths_loads_once(doctor, put, plugins, tmp_path, load_counter):
    file = put(plugins / "a.so", AT_LOAD=load_counter.code)
    (plugins / "soft.so").symlink_to(file)
    os.link(file, plugins / "hard.so")
    (tmp_path / "alias").symlink_to(plugins)
    found = doctor(plugins, tmp_path / "alias")
    assert load_counter() == 1
    assert found["a.so"].status == "ok"
    for name in ("soft.so", "hard.so", str(tmp_path / "alias")):
        assert found[name].status == "shadowed"


def test_in_one_directory_the_newest_version_wins_and_then_the_first_name(
    host, doctor, put, plugins
):
    for value, (name, version) in enumerate([("a", "1.9"), ("c", "1.10"), ("b", "1.10")]):
        put(plugins / f"{name}.so", VERSION=version, value=value)
    assert host(plugins).value() == 2
    found = doctor(plugins)
    assert f"good 1.10 in {plugins}/b.so is newer" in found["a.so"].text
    assert "sorts first" in found["c.so"].text


def test_a_prerelease_is_below_its_release(host, put, plugins):
    rising = ["1.9", "2.0-rc.2", "2.0-rc.10", "2.0+build.5", "v2.1"]
    for value, version in enumerate(rising):
        put(plugins / f"{value}.so", VERSION=version, value=value)
        assert host(plugins).value() == value


def test_an_earlier_directory_or_a_later_load_beats_a_newer_version(host, put, plugins, tmp_path):
    old = put(tmp_path / "first/good.so", VERSION="1.9", value=1)
    new = put(plugins / "good.so", VERSION="1.10", value=2)
    runtime = host(old.parent, plugins)
    assert runtime.value() == 1
    for file, value in (new, 2), (old, 1), (new, 2):
        runtime.load(file)
        assert runtime.value() == value


def test_kernels_win_by_priority_and_then_by_order(host, doctor, put, plugins, configure):
    put(plugins / "good.so")
    put(plugins / "a.so", NAME="a", EXTEND="good.value", PRIORITY=1, value=2)
    put(plugins / "b.so", NAME="b", EXTEND="good.value", PRIORITY=1, value=3)
    configure(f"directories = {plugins}")
    assert host().value() == 2
    assert f"shadowed by {plugins}/a.so" in doctor()["b.so"].text
    configure(f"directories = {plugins}\n[priorities]\nb = 1")
    assert host().value() == 3


def test_a_users_kernel_overrides_a_standard_one(put, plugins):
    put(plugins / "mine.so", EXTEND="add", INPUTS=2, PRIORITY=1000, value=42)
    add = opdock.Runtime(plugins).ops.add
    assert add(np.ones(1, np.float32), np.ones(1, np.float32)) == 42
    assert add(np.ones(1), np.ones(1)) == 2


def test_plugins_are_disabled_by_name_or_by_file(doctor, put, plugins, configure, load_counter):
    put(plugins / "first.so")
    put(plugins / "my second.so", AT_LOAD=load_counter.code)
    file = configure("disabled = good, my second.so, typo")
    found = doctor(plugins)
    assert found["first.so"].status == found["my second.so"].status == "disabled"
    assert load_counter() == 0
    assert found[str(file)].text.count("note") == 1
    assert "disabled names typo" in found[str(file)].text


@pytest.mark.parametrize(
    ("text", "folder"),
    [
        ("\ufeffdirectories = ~/my ops # a comment\r\nthreads = 2\r\n", "my ops"),
        ('# ours\n\n\tdirectories="~/my #1"  ; quoted\n[priorities]\n', "my #1"),
        ("threads = 2\rdirectories\xa0=\xa0~/ops\r", "ops"),
        ("directories = /absent : ~/c#/:", "c#"),
    ],
)
def test_a_configuration_is_read_as_people_save_it(
    host, put, configure, tmp_path, monkeypatch, text, folder
):
    put(tmp_path / folder / "good.so", value=5)
    monkeypatch.setenv("HOME", str(tmp_path))
    configure(text)
    assert host().value() == 5


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("thread = 2", 'unknown key "thread"; did you mean threads?'),
        ("colour = red", "the keys are directories, disabled"),
        ("\r\n\r\nthreads 2", "line 3: '=' character not found"),
        ("threads = 1\nthreads = 2", "line 2: duplicate key"),
        ("threads = many", 'threads must be a whole number from 0 to 4096, not "many"'),
        ("probe_seconds = nan", "probe_seconds must be a number"),
        ("directories = /a, /b", 'put colons between the directories of "/a, /b"'),
        ("directories = ~/a;~/b", "put colons between"),
        ("directories = '/a b':/c", "quotes go around the whole list"),
        ("directories = $HOME/ops", "nothing is expanded but ~/"),
        ("directories = ~me/ops", "nothing is expanded but ~/"),
        ("disabled = cpu cuda", 'with commas between them, not "cpu cuda"'),
        ("[priorities]\ncpu = +-1", "priorities.cpu must be a whole number"),
        ("[priority]\ncpu = 1", "unknown section [priority]"),
        ("[priorities]\ncpu = 1.5", "priorities.cpu must be a whole number"),
        ("[priorities]\ncpu = 1\nthreads = 2", "threads belongs above [priorities]"),
        ("threads = 2".encode("utf-16"), "not UTF-8"),
        (b"#" * (2**24 + 1), "limit of 16 MiB"),
    ],
    ids=lambda value: str(value[:20]),
)
def test_a_mistake_is_reported_with_the_file_and_its_line_or_key(host, configure, text, message):
    file = configure(text)
    with pytest.raises(opdock.Error) as raised:
        host()
    assert str(raised.value).startswith(f"{file}: ")
    assert message in str(raised.value)


def test_a_configuration_file_that_is_named_must_exist(cli, tmp_path):
    result = cli("list", env={"OPDOCK_CONFIG": tmp_path / "absent.ini"}, status=1)
    assert "absent.ini: it can't be read" in result.stderr


def test_a_pipe_is_not_taken_for_an_empty_configuration(cli):
    result = cli("list", env={"OPDOCK_CONFIG": "/dev/stdin"}, input="threads = 2", status=1)
    assert "it is a pipe" in result.stderr


def test_threads_come_from_the_environment_and_else_the_file(put, plugins, configure, monkeypatch):
    put(plugins / "good.so", VALUE="context->host->thread_count(context)")
    configure("threads = 3")
    x = np.zeros(1, np.float32)
    assert opdock.Runtime(plugins).ops.good.value(x) == 3
    monkeypatch.setenv("OPDOCK_NUM_THREADS", "5")
    assert opdock.Runtime(plugins).ops.good.value(x) == 5
    monkeypatch.setenv("OPDOCK_NUM_THREADS", "5x")
    with pytest.raises(opdock.Error, match="OPDOCK_NUM_THREADS must be"):
        opdock.Runtime(plugins)
