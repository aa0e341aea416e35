"""`opdock new`. The test of docs/guide/write-an-op.md builds and installs the plain project."""

import json
import os
import shutil
import subprocess
import sys

import pytest


def run(*command, cwd, env=None):
    done = subprocess.run(command, cwd=cwd, env=env, capture_output=True, text=True, timeout=900)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def test_a_project_in_yaml_with_cuda_builds_and_passes_ctest(cli, stage, tmp_path):
    flags = ["--yaml", *(["--cuda"] if shutil.which("nvcc") else [])]
    cli("new", "my ops/my-ops", *flags, cwd=tmp_path)
    project = tmp_path / "my ops/my-ops"
    env = {**os.environ, "PATH": f"{stage / 'bin'}:{os.environ['PATH']}", "CUDAARCHS": "80-real"}
    run("cmake", "-B", "build", cwd=project, env=env)
    run("cmake", "--build", "build", cwd=project, env=env)
    printed = run("ctest", "--test-dir", "build", "--verbose", "--no-tests=error", cwd=project)
    assert "ok           my_ops.swish_grad" in printed
    assert "warning" not in printed


@pytest.mark.parametrize("flags", [[], ["--cuda"], ["--yaml"], ["--cuda", "--yaml"]], ids=str)
def test_a_project_has_only_the_parts_that_were_asked_for(cli, tmp_path, flags):
    cli("new", "mine", *flags, cwd=tmp_path)
    everything = "".join(path.name + path.read_text() for path in (tmp_path / "mine").iterdir())
    assert "@" not in everything
    for word in ("cuda", "yaml"):
        assert (word in everything.lower()) == (f"--{word}" in flags)


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("taken", "taken is already there"),
        ("2d", "a name starts with a letter"),
        ('a"b', "a name starts with a letter"),
        ("test", "try test_ops"),
        ("standard", "it would take the place of opdock's own plugin"),
        ("taken/file/ops", "can't create taken/file/ops"),
    ],
)
def test_a_bad_name_changes_nothing(cli, tmp_path, name, message):
    (tmp_path / "taken").mkdir()
    (tmp_path / "taken/file").write_text("mine")
    assert message in cli("new", name, cwd=tmp_path, status=1).stderr
    assert sorted(path.name for path in tmp_path.rglob("*")) == ["file", "taken"]
    assert (tmp_path / "taken/file").read_text() == "mine"


def test_an_entry_point_leads_python_and_its_program_to_a_plugin(stage, tmp_path):
    (tmp_path / "mine/plugins").mkdir(parents=True)
    (tmp_path / "mine/__init__.py").write_text("raise SystemExit('imported')")
    shutil.copy(stage.parent / "tests/samples/sample_plain_c.so", tmp_path / "mine/plugins")
    info = tmp_path / "mine-1.dist-info"
    info.mkdir()
    (info / "METADATA").write_text("Name: mine\nVersion: 1\n")
    (info / "entry_points.txt").write_text("[opdock.plugins]\nmine = mine.plugins\n")
    env = {**os.environ, "PYTHONPATH": f"{stage / 'python'}:{tmp_path}"}

    code = "import opdock; print(*(hasattr(r.ops, 'plain_c') for r in (%s)))"
    runtimes = "opdock, opdock.Runtime(), opdock.Runtime(isolated=True)"
    assert run(sys.executable, "-c", code % runtimes, cwd="/", env=env) == "True True False\n"
    listed = run(sys.executable, "-m", "opdock", "list", "--json", "plain_c", cwd="/", env=env)
    assert [op["name"] for op in json.loads(listed)] == ["plain_c.leaky_relu"]
