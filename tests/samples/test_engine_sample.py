"""samples/engine, built against the installation as a stranger would build it."""

import re
import subprocess

import numpy as np


def losses_by_numpy(table, sentences, labels):
    weight = np.array([0.5, -1, 0.25, 1])
    for _ in range(3):
        errors = np.array([table[words].mean(0) @ weight for words in sentences]) - labels
        yield (errors**2).sum()
        for words, error in zip(sentences, errors, strict=True):
            table[words] -= 0.1 * 2 * error * weight / len(words)


def test_it_infers_with_an_unknown_batch_and_then_trains(root, stage, tmp_path):
    configure = ["-GNinja", "-S", root / "samples/engine", f"-DCMAKE_PREFIX_PATH={stage}"]
    subprocess.run(["cmake", *configure, "-B", tmp_path], check=True)
    subprocess.run(["cmake", "--build", tmp_path], check=True)
    output = subprocess.check_output([tmp_path / "train"], text=True)

    assert {
        "vectors: float32[?, 4], ragged",
        "pooled: float32[batch, 4]",
        "score: float32[batch, 1]",
        "loss: float32[]",
        "vectors@GRAD: float32[?, 4], ragged",
        "table@GRAD: float32[1000, 4], sparse",
    } <= set(output.splitlines())

    table = np.zeros((1000, 4))
    batches = [([[7, 42, 3], [999, 42]], [1, -1]), ([[3], [500, 7], [42, 8, 9, 999]], [2, 1, -2])]
    printed = re.findall(r"loss ([^;\n]+); rows (.+)", output)
    for (sentences, labels), (losses, rows) in zip(batches, printed, strict=True):
        expected = list(losses_by_numpy(table, sentences, labels))
        np.testing.assert_allclose(list(map(float, losses.split())), expected, rtol=1e-4)
        assert set(map(int, rows.split())) == {word for words in sentences for word in words}
