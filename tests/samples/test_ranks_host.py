import subprocess

import numpy as np


def test_a_cpp_program_averages_over_ranks_and_shards_a_softmax(mpirun, root, stage, tmp_path):
    configure = ["-GNinja", "-S", root / "samples/host", f"-DCMAKE_PREFIX_PATH={stage}"]
    subprocess.run(["cmake", *configure, "-B", tmp_path], check=True)
    subprocess.run(["cmake", "--build", tmp_path, "--target", "ranks_host"], check=True)
    printed = np.array(mpirun(2, tmp_path / "ranks_host").stdout.split(), float)

    powers = np.exp(np.array([[1, 2], [3, 5], [8, 13]]) * np.mean([0, 1]))
    np.testing.assert_allclose(printed, (powers / powers.sum(1, keepdims=True)).ravel(), rtol=1e-5)
