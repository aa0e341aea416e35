"""What programs, scripts and stored files of a release rely on is still there."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest


def facts(surface):
    rows = (line.split("\t") for line in surface.splitlines())
    return {(name, part) for name, *parts in rows for part in ["", *parts]}


def test_no_public_name_argument_or_flag_of_a_release_is_gone(release):
    today = subprocess.check_output([sys.executable, Path(__file__).with_name("surface.py")])
    promised = facts((release / "surface.txt").read_text())
    assert {("opdock.vjp", "* wrt"), ("opdock run", "-o"), ("op relu", "0 Tensor x")} <= promised
    assert promised - facts(today.decode()) == set()


def test_the_op_yaml_of_a_release_still_serves_its_kernels(release, cli, build_plugin, tmp_path):
    cli("gen", release / "audio.yaml", "-o", tmp_path)
    kernels = release / "kernels.cc"
    plugin = build_plugin(tmp_path / "audio_plugin.cc", kernels, f"-I{tmp_path}", "-O0")
    listed = json.loads(cli("list", "--json", "--isolated", "-p", plugin).stdout)
    assert listed
    assert all(op["kernels"] or op["invoke"] for op in listed)


def test_the_configuration_of_a_release_keeps_its_meaning(release, cli, tmp_path):
    (tmp_path / "opdock/more").mkdir(parents=True)
    shutil.copy(release / "config.ini", tmp_path / "opdock")
    result = cli("doctor", env={"XDG_CONFIG_HOME": tmp_path})
    assert str(tmp_path / "opdock/more") in result.stdout
    assert "disabled" in result.stdout


def test_the_onnx_model_of_a_release_still_runs(release):
    onnx = pytest.importorskip("onnx")
    onnxruntime = pytest.importorskip("onnxruntime")
    import opdock.onnx

    model = onnx.load(release / "model.textproto")
    options = opdock.onnx.register(onnxruntime.SessionOptions())
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    x = np.arange(12, dtype=np.float32).reshape(3, 4)
    head, total, gram = session.run(None, {"x": x, "factor": np.array(3, np.float32)})

    joined = np.hstack([0.1 * (x + 1.5), x])
    np.testing.assert_allclose(head, joined[:, :1], rtol=1e-6)
    np.testing.assert_array_equal(total, 3 * x.sum(0, np.float64), strict=True)
    np.testing.assert_allclose(gram, joined[:, 1:] @ joined[:, 1:].T, rtol=1e-5)
