"""An installation that has been moved serves plugins and hosts, through flags and through CMake."""

import json
import os
import shlex
import subprocess

import numpy as np
import pytest


def succeed(*command, **keywords):
    result = subprocess.run(command, capture_output=True, text=True, **keywords)
    assert result.returncode == 0, result.stdout + result.stderr
    return result


def check_host(program, plugin):
    x = np.array([[1, 2, 3], [4, 5, 6]])
    expected = x / np.sqrt((x * x).mean(-1, keepdims=True) + 1e-5) * [1, 1, 2]
    printed = np.array(succeed(program, plugin).stdout.split(), float)
    np.testing.assert_allclose(printed, expected.ravel(), rtol=1e-5)


@pytest.fixture(scope="module")
def prefix(stage, tmp_path_factory):
    folder = tmp_path_factory.mktemp("installation").resolve()
    succeed("cmake", "--install", stage.parent, "--prefix", folder / "first")
    return (folder / "first").rename(folder / "moved here")


@pytest.fixture(params=["stage", "prefix"])
def config(request, cli):
    program = request.getfixturevalue(request.param) / "bin/opdock"
    return lambda flag: shlex.split(cli("config", flag, program=program).stdout)


def test_a_link_to_the_program_finds_the_prefix_and_its_plugins(cli, prefix, tmp_path):
    link = tmp_path / "opdock"
    link.symlink_to(prefix / "bin/opdock")
    assert cli("config", "--prefix", program=link).stdout == f"{prefix}\n"
    result = cli("show", "add", "--json", program=link)
    files = {kernel["file"] for kernel in json.loads(result.stdout)["kernels"]}
    folder = prefix / "lib/opdock/plugins"
    found = set(map(os.path.realpath, files)) - {f"{folder}/cuda.so"}
    assert found == {f"{folder}/standard.so", f"{folder}/cpu.so"}
    assert result.stderr == ""


@pytest.mark.parametrize("compiler", ["gcc", "clang"])
def test_the_flags_build_a_plugin_in_one_step_or_two(cli, config, root, tmp_path, compiler):
    source = root / "samples/plain_c/leaky_relu.c"
    command = [compiler, "-Werror", "-fPIC"]
    succeed(*command, "-shared", *config("--cflags"), source, "-o", "one.so", cwd=tmp_path)
    succeed(*command, "-c", *config("--compile-flags"), source, "-o", "two.o", cwd=tmp_path)
    succeed(*command, "-shared", "two.o", *config("--link-flags"), "-o", "two.so", cwd=tmp_path)
    for plugin in (tmp_path / "one.so", tmp_path / "two.so"):
        assert "plain_c.leaky_relu" in cli("list", "--isolated", "-p", plugin).stdout


def test_the_flags_build_a_host(config, root, stage, tmp_path):
    succeed("cc", root / "samples/host/c_host.c", *config("--host-flags"), "-o", tmp_path / "host")
    check_host(tmp_path / "host", stage.parent / "tests/samples/sample_rms_norm.so")


@pytest.mark.parametrize("tree", ["stage", "prefix"])
def test_find_package_builds_a_plugin_and_hosts_in_cpp_and_c(request, root, tmp_path, tree):
    prefix = request.getfixturevalue(tree)
    source = root / "samples/host"
    succeed("cmake", "-GNinja", "-S", source, "-B", tmp_path, f"-DCMAKE_PREFIX_PATH={prefix}")
    succeed("cmake", "--build", tmp_path)
    exported = succeed("nm", "-Dj", "--defined-only", tmp_path / "rms_norm.so").stdout
    assert exported.split() == ["opdock_plugin_init"]
    check_host(tmp_path / "cpp_host", tmp_path / "rms_norm.so")
    check_host(tmp_path / "c_host", tmp_path / "rms_norm.so")


def test_the_cmake_package_names_neither_the_checkout_nor_the_first_prefix(prefix, root):
    files = list((prefix / "lib/cmake/opdock").iterdir())
    assert files
    for file in files:
        assert str(root) not in file.read_text()
        assert str(prefix.with_name("first")) not in file.read_text()


def test_pkg_config_builds_a_plugin_and_a_host(prefix, root, tmp_path):
    def flags(package):
        variables = {**os.environ, "PKG_CONFIG_PATH": str(prefix / "lib/pkgconfig")}
        return shlex.split(
            succeed("pkg-config", "--cflags", "--libs", package, env=variables).stdout
        )

    plugin, host = tmp_path / "rms_norm.so", tmp_path / "host"
    source = root / "samples/rms_norm/rms_norm.cc"
    succeed("c++", "-shared", "-fPIC", source, *flags("opdock-plugin"), "-o", plugin)
    succeed("cc", root / "samples/host/c_host.c", *flags("opdock"), "-o", host)
    assert succeed("nm", "-Dj", "--defined-only", plugin).stdout.split() == ["opdock_plugin_init"]
    check_host(host, plugin)


def test_the_public_headers_compile_as_cpp17_without_a_warning(stage):
    names = [path.name for path in (stage / "include/opdock").glob("*.h") if path.name != "cuda.h"]
    source = "".join(f"#include <opdock/{name}>\n" for name in names)
    flags = ["-std=c++17", "-Wall", "-Wextra", "-Werror", "-fsyntax-only", f"-I{stage}/include"]
    succeed("c++", *flags, "-xc++", "-", input=source)
