"""What an operator sees of a running host, and the volumes that plugins are deployed on."""

import grp
import hashlib
import json
import os
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest

import opdock


def sha256(path):
    return hashlib.sha256(path.read_bytes()).hexdigest()


def test_an_op_and_a_trace_name_the_build_that_is_serving(host, put, plugins, tmp_path):
    first = sha256(put(plugins / "good.so"))
    runtime = host(plugins)
    op = runtime.ops.good.value
    with runtime.profile() as profile:
        runtime.value()
        second = sha256(put(plugins / "good.so", VERSION="1.1"))
        assert (op.plugin, op.plugin_version, op.plugin_digest) == ("good", "1.0.0", first)
        runtime.reload()
        assert (op.plugin_version, op.plugin_digest) == ("1.1", second)
        runtime.value()
        fast = put(plugins / "fast.so", NAME="fast", VERSION="7", EXTEND="good.value", PRIORITY=1)
        runtime.reload()
        runtime.value()
    profile.save_trace(tmp_path / "trace.json")
    events = [
        each["args"] for each in json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    ]
    assert [(each["plugin"], each["plugin_version"], each["plugin_digest"]) for each in events] == [
        ("good", "1.0.0", first),
        ("good", "1.1", second),
        ("fast", "7", sha256(fast)),
    ]


def test_a_file_that_stands_in_for_a_lost_build_is_named_as_itself(host, put, plugins, cache):
    put(plugins / "good.so")
    runtime = host(plugins)
    op = runtime.ops.good.value
    shutil.rmtree(cache)
    digest = sha256(put(plugins / "good.so", value=2))
    with runtime.profile() as profile:
        assert runtime.value(op) == runtime.value(op) == 2
    profile.save_trace(plugins / "trace.json")
    assert (plugins / "trace.json").read_text().count(digest) == 2
    assert op.plugin_digest == runtime.files()[0].digest == digest


def test_of_two_reloads_at_once_only_one_reports_the_change(host, put, plugins):
    put(plugins / "good.so")
    runtime = host(plugins)
    put(plugins / "good.so", AT_LOAD="nanosleep(&(struct timespec){0, 200000000}, NULL)")
    with ThreadPoolExecutor(2) as pool:
        reloads = [pool.submit(runtime.reload) for _ in range(2)]
    assert sorted(len(each.result().replaced) for each in reloads) == [0, 1]


def test_a_reload_says_what_was_added_replaced_removed_and_rejected(host, put, plugins):
    for name in ("same", "changes", "goes", "breaks"):
        put(plugins / f"{name}.so", NAME=name)
    runtime = host(plugins)
    assert runtime.reload() == opdock.Changes([], [], [], [])
    put(plugins / "same.so", NAME="same")
    put(plugins / "comes.so", NAME="comes")
    put(plugins / "changes-2.so", NAME="changes", VERSION="2")
    (plugins / "goes.so").unlink()
    (plugins / "breaks.so").write_bytes(b"")
    with pytest.warns(opdock.Warning, match="breaks.so"):
        [added], [replaced], [removed], [rejected] = runtime.reload()
    assert (added.plugin, added.digest) == ("comes", sha256(plugins / "comes.so"))
    assert (replaced.path, replaced.version) == (str(plugins / "changes-2.so"), "2")
    assert (removed.plugin, removed.version) == ("goes", "1.0.0")
    assert (rejected.plugin, rejected.status, rejected.cause) == (
        "breaks",
        "outdated",
        "it is empty",
    )


@pytest.mark.parametrize("by", ["name", "path", "link"])
def test_an_unloaded_file_stays_out_until_it_is_loaded_again(host, put, plugins, by):
    new = put(plugins / "new.so", VERSION="2", value=2)
    put(plugins / "old.so")
    (plugins / "z.so").symlink_to(new)
    runtime = host(plugins)
    op = runtime.ops.good.value
    assert runtime.value(op) == 2
    runtime.unload({"name": "good", "path": new, "link": plugins / "z.so"}[by])
    assert runtime.value(op) == 1
    runtime.reload()
    assert [file.status for file in runtime.files()] == ["disabled", "ok", "disabled"]
    runtime.unload("good")
    with pytest.raises(opdock.Error, match=r"no op named good\.value"):
        runtime.value(op)
    runtime.load(new)
    assert runtime.value(op) == 2


def test_an_unload_changes_no_other_plugin(host, put, plugins):
    put(plugins / "good.so")
    put(plugins / "other.so", NAME="other")
    runtime = host(plugins)
    put(plugins / "good.so", value=2)
    runtime.unload("other")
    assert runtime.value() == 1
    with pytest.raises(opdock.Error, match=r"other is not .* in use; those in use are good$"):
        runtime.unload("other")


def test_doctor_serves_as_a_readiness_probe(cli, put, plugins, configure, tmp_path):
    def probe(status, **variables):
        report = json.loads(cli("doctor", "--json", env=variables, status=status).stdout)
        assert report["ready"] == (status == 0)
        return report

    good = put(plugins / "good.so")
    [file] = [f for f in probe(0, OPDOCK_PLUGIN_PATH=plugins)["files"] if f["plugin"] == "good"]
    assert (file["status"], file["version"], file["digest"]) == ("ok", "1.0.0", sha256(good))
    missing = [f"{tmp_path}/typo: it does not exist"]
    assert probe(1, OPDOCK_PLUGIN_PATH=tmp_path / "typo")["problems"] == missing
    good.write_bytes(b"")
    assert probe(1, OPDOCK_PLUGIN_PATH=plugins)["problems"] == [f"{good}: it is empty"]
    assert "absent.lock: it can't be read" in probe(1, OPDOCK_LOCK="absent.lock")["problems"][0]
    configure(f"directories = {tmp_path}/typo\n")
    assert probe(1)["problems"] == missing


def test_a_read_only_mount_is_accepted_whatever_its_mode(cli, put, plugins, stage):
    put(plugins / "..1/good.so").chmod(0o777)
    (plugins / "..data").symlink_to("..1")
    (plugins / "good.so").symlink_to("..data/good.so")
    plugins.chmod(0o1777)
    (plugins / "..1").chmod(0o777)
    assert "other users can write to it" in cli("list", "-p", plugins).stderr

    script = 'mount --bind "$0" "$0" && mount -o remount,bind,ro "$0" && exec "$@"'
    mounted = ["unshare", "--map-root-user", "--mount", "sh", "-c", script, plugins]
    if subprocess.run([*mounted, "true"], capture_output=True).returncode != 0:
        pytest.skip("this user can't make a mount namespace")
    command = [*mounted, stage / "bin/opdock", "list", "-p", plugins]
    assert "good.value" in subprocess.run(command, capture_output=True, text=True).stdout


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can give a file to any group")
@pytest.mark.parametrize("group", [2345, grp.getgrgid(1).gr_name])
def test_a_trusted_group_may_write_but_nobody_else(doctor, put, plugins, configure, group):
    number = group if isinstance(group, int) else 1
    for path in (put(plugins / "good.so"), plugins):
        os.chown(path, 0, number)
        path.chmod(0o2775)
    assert f"`trusted_group = {number}`" in doctor(plugins, status=1)[str(plugins)].text
    configure(f"trusted_group = {group}\n")
    assert doctor(plugins)["good.so"].status == "ok"
    os.chown(plugins / "good.so", 0, number + 1)
    assert doctor(plugins, status=1)["good.so"].status == "rejected"
    plugins.chmod(0o2777)
    assert doctor(plugins, status=1)[str(plugins)].status == "rejected"


def test_a_group_that_does_not_exist_is_an_error(cli, configure):
    configure("trusted_group = no-such-team\n")
    assert 'there is no group named "no-such-team"' in cli("list", status=1).stderr
