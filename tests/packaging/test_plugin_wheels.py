"""A plain `pip wheel` of a project from `opdock new`, which installs its build tools from PyPI."""

import re
import subprocess
import sys
import zipfile

import pytest


@pytest.fixture
def user(cli, new_user):
    """Has no opdock. Our compiler adds its folder to every search path, and has a new runtime."""
    command = [sys.executable, "-m", "pip", "index", "versions", "--retries=0", "auditwheel"]
    if subprocess.run(command, capture_output=True).returncode != 0:
        pytest.skip("PyPI can't be reached")
    user = new_user(f"{sys.prefix}/bin")
    cli("new", "mine", "--yaml", cwd=user.home)
    return user


def build_wheel(user, package):
    (user.home / "tmp").mkdir()
    links = package("opdock-*.whl").parent
    user.pip("wheel", "./mine", "--find-links", links, TMPDIR=str(user.home / "tmp"))
    [wheel] = user.home.glob("mine-*.whl")
    return wheel


def test_the_wheel_is_for_manylinux_and_names_no_folder_of_this_machine(cli, user, package):
    with (user.home / "mine/mine.cc").open("a") as source:
        source.write("[[gnu::used, gnu::retain]] static const char source_file[] = __FILE__;\n")
    wheel = build_wheel(user, package)
    tag = re.fullmatch(r"mine-0\.1\.0-(py3-none-manylinux_2_(\d+)_\w+)\.whl", wheel.name)
    assert int(tag[2]) <= 28  # the compiler's sysroot
    with zipfile.ZipFile(wheel) as archive:
        contents = b"".join(map(archive.read, archive.namelist())).decode("latin-1")
        plugin = archive.extract("mine/plugins/mine.so", user.home / "unpacked")
    assert f"Tag: {tag[1]}\n" in contents
    assert "./mine.cc" in contents
    assert str(user.home) not in contents
    assert sys.prefix not in contents
    assert "0 failed" in cli("check", plugin).stdout


def test_a_wheel_that_needs_another_library_is_not_for_manylinux(user, package):
    with (user.home / "mine/CMakeLists.txt").open("a") as file:
        file.write("target_link_libraries(mine PRIVATE -Wl,--no-as-needed yaml-cpp)\n")
    assert "-py3-none-linux_" in build_wheel(user, package).name
