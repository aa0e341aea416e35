"""`opdock config`. The tests of the installation build with its flags."""

import os
import shutil
import subprocess

import pytest


@pytest.fixture
def flags_at(cli, stage, tmp_path):
    """The prefix, and its --compile-flags, of a program that has moved to the folder `name`."""

    def move(name):
        prefix = tmp_path.resolve() / name
        (prefix / "bin").mkdir(parents=True)
        program = shutil.copy(stage / "bin/opdock", prefix / "bin")
        env = {"LD_LIBRARY_PATH": f"{stage}/lib:{stage}/lib/opdock/bundled"}
        return prefix, cli("config", "--compile-flags", program=program, env=env).stdout

    return move


@pytest.mark.parametrize("name", ["my files", "o'brien", '`a`$b"c\\;&|<>(*){d,e}', "a\n\tb #!~"])
def test_a_shell_reads_the_path_back_as_it_is(flags_at, name):
    prefix, flags = flags_at(name)
    words = subprocess.check_output(["bash", "-c", rf"printf '%s\0' {flags}"]).split(b"\0")
    assert words[0] == os.fsencode(f"-I{prefix}/include")


def test_a_path_that_needs_no_escapes_suits_command_substitution(flags_at):
    prefix, flags = flags_at("größe@2+a,b=c%d~#")
    assert flags.split()[0] == f"-I{prefix}/include"
