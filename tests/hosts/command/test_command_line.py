"""The command line that the three programs share, and how they hand over to each other."""

import shlex
import shutil
import subprocess

import pytest


def test_help_names_each_command_and_each_has_its_own(cli):
    overview = cli("--help").stdout
    served = ["run", "infer", "list", "show", "new", "doctor", "config"]
    for command in [*served, "check", "bench", "gen"]:
        assert f"\n  {command} " in overview
        assert f"opdock {command} [OPTIONS]" in cli(command, "--help").stdout


def test_the_version_is_that_of_the_project(cli, root):
    name, version = cli("--version").stdout.split()
    assert f'name = "{name}"\nversion = "{version}"' in (root / "pyproject.toml").read_text()


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("", "SUBCOMMAND"),
        ("rnu add", "opdock: there is no command 'rnu'; did you mean run?"),
        ("-p ops list", "opdock: a command must come before -p"),
        ("run", "opdock run --help"),
        ("list --colour", "--colour"),
        ("config", "--cflags"),
        ("show a b", "not expected: b"),
        ("run add --threads 4097", "--threads"),
        ("run add --trace ''", "opdock: --trace: it is empty"),
        ("list -p ''", "opdock: --plugin: it is empty"),
        ("gen ops.yaml -o out --namespace ''", "opdock: --namespace: it is empty"),
    ],
)
def test_wrong_usage_exits_with_2(cli, words, cause):
    result = cli(*shlex.split(words), status=2)
    assert "--help" in result.stderr
    assert cause in result.stderr
    assert result.stdout == ""


def test_a_full_disk_under_standard_output_is_a_failure(stage):
    with open("/dev/full", "w") as full:
        result = subprocess.run([stage / "bin/opdock", "list"], stdout=full, stderr=subprocess.PIPE)
    assert (result.returncode, result.stderr) == (1, b"opdock: can't write to standard output\n")


@pytest.mark.parametrize(
    ("words", "program"),
    [("check a.so", "opdock-check"), ("bench add", "opdock-check"), ("gen -o out", "opdock-gen")],
)
def test_a_program_that_is_missing_is_named(cli, stage, tmp_path, words, program):
    (tmp_path / "bin").mkdir()
    (tmp_path / "lib").symlink_to(stage / "lib")
    alone = shutil.copy(stage / "bin/opdock", tmp_path / "bin")
    printed = cli(*words.split(), program=alone, status=1).stderr
    assert printed.startswith(f"opdock: can't run {tmp_path}/libexec/opdock/{program}: ")


@pytest.mark.parametrize("program", ["opdock-check", "opdock-gen"])
def test_each_program_hands_over_the_commands_of_the_others(cli, stage, program):
    printed = cli("config", "--prefix", program=stage / "libexec/opdock" / program).stdout
    assert printed == f"{stage.resolve()}\n"


def test_the_generator_runs_without_the_library(cli, root, stage, tmp_path):
    alone = shutil.copy(stage / "libexec/opdock/opdock-gen", tmp_path)
    env = {"LD_LIBRARY_PATH": stage / "lib/opdock/bundled"}
    assert "libopdock" not in subprocess.check_output(["ldd", alone], text=True)
    cli("gen", root / "samples/op_library/audio.yaml", "-o", tmp_path, program=alone, env=env)
    assert (tmp_path / "audio_plugin.cc").exists()
