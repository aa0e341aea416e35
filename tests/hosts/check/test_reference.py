"""A reference in Python, for `opdock.check`, `opdock check` and `opdock bench`."""

import json
import shlex
import time

import numpy as np
import pytest

import opdock

REFERENCES = """
import numpy as np

print("a module may print")

def clip(x):
    return np.clip(x, -1, 1)

def identity(x):
    return x
"""


@pytest.fixture
def references(tmp_path):
    path = tmp_path / "my references.py"
    path.write_text(REFERENCES)
    return path


def check(plugin, op, function, **keywords):
    return opdock.check(plugin, op, reference={op: function}, **keywords)


def test_a_lone_kernel_is_held_to_a_closure(tricky):
    def clip_at(limit):
        return lambda x: np.clip(x, -limit, limit)

    assert check(tricky, "tricky.clip", clip_at(1)).not_checked == []
    with pytest.raises(opdock.CheckError, match="it disagrees with its Python reference"):
        check(tricky, "tricky.clip", clip_at(1.001))


@pytest.mark.parametrize(
    "function",
    [lambda x: np.fmin(np.fmax(x, -1), 1), lambda x: np.clip(x, -1, 1).ravel()],
    ids=["drops NaN", "has another shape"],
)
def test_a_subtle_difference_from_the_reference_is_found(tricky, function):
    with pytest.raises(opdock.CheckError, match="disagreement"):
        check(tricky, "clip", function)


def test_a_reference_that_overflows_does_not_blame_the_kernel(tricky):
    check(tricky, "cancelling", lambda x: np.log(1 + np.exp(2 * x)) / 2 - x)


@pytest.mark.parametrize(
    "function",
    [
        lambda parts, axis: np.concatenate(parts, axis),
        lambda parts, *, axis: np.concatenate(parts, axis),
        lambda parts, **attributes: np.concatenate(parts, **attributes),
    ],
)
def test_a_reference_gets_lists_and_attributes(stage, function):
    case = "x={bfloat16[2, 3], bfloat16[2, 1]}, axis=1"
    report = check(stage / "lib/opdock/plugins/standard.so", "concat", function, cases=case)
    assert report.not_checked == []


def test_a_reference_may_leave_out_an_output(tricky):
    case = "x=float32[2, 3] {1, 3, 2, 6, 5, 4}"
    check(tricky, "row_max", lambda x: (None, x.argmax(1)), cases=case)
    with pytest.raises(opdock.CheckError, match=r"expected +index\[0\] = 0"):
        check(tricky, "row_max", lambda x: (x.max(1), x.argmin(1)), cases=case)


def test_the_calls_that_a_reference_refuses_are_reported(tricky):
    (gap,) = check(tricky, "clip", lambda x: np.clip(x[:], -1, 1)).not_checked
    assert gap.startswith("tricky.clip: some values, as the reference raises IndexError")
    with pytest.raises(opdock.CheckError, match="its values, as the reference raises TypeError"):
        check(tricky, "clip", lambda x, absent: x)


def test_a_slow_reference_is_no_hang(tricky):
    case = "x=float32[1] {0.5}"
    check(tricky, "clip", lambda x: time.sleep(1) or x, cases=case, timeout=0.5)


def test_the_command_line_takes_a_function_from_a_file(cli, tricky, references):
    cli("check", tricky, "clip", "--reference", f"clip={references}:clip")
    wrong = f"tricky.clip={references}:identity"
    printed = cli("check", tricky, "clip", "--json", "--reference", wrong, status=1).stdout
    (finding,) = json.loads(printed)["findings"]
    assert "its Python reference" in cli(*shlex.split(finding["command"])[1:], status=1).stdout


@pytest.mark.parametrize(
    ("word", "status", "message"),
    [
        ("clip", 2, "write OP=FILE.py:FUNCTION, not clip"),
        ("clip=absent.py:f", 1, "No such file"),
        ("clip={}:absent", 1, "defines no function absent"),
        ("absent={}:clip", 1, "has no op or kernel for absent"),
    ],
)
def test_a_wrong_reference_gets_its_cause(cli, tricky, references, word, status, message):
    done = cli("check", tricky, "--reference", word.format(references), status=status)
    assert message in done.stderr


def test_bench_times_the_reference_beside_the_kernels(cli, tricky, references):
    arguments = ["-p", tricky, "tricky.clip", "x=float32[1000]", "--seconds", 0.01]
    printed = cli("bench", *arguments, "--reference", f"tricky.clip={references}:clip").stdout
    rows = [line.replace(",", "").split()[:2] for line in printed.splitlines()[1:]]
    assert rows == [["cpu", "float32"], ["reference", "float32"]]


@pytest.mark.parametrize("value", ["nan", "-inf"])
def test_a_reference_gets_a_place_and_numbers_that_json_lacks(cli, stage, tmp_path, value):
    (tmp_path / "full.py").write_text(
        "import numpy as np\n"
        "def full(shape, value, dtype, place):\n"
        f"    assert (repr(value), place) == ({value!r}, 'cpu')\n"
        "    return np.full(shape, value, dtype)\n"
    )
    call = "full", "shape=2", f"value={value}", "dtype=float32", "place=cpu"
    reference = f"full={tmp_path}/full.py:full"
    printed = cli("bench", *call, "--seconds", 0.01, "--reference", reference).stdout
    assert "\nreference" in printed
    cli("check", stage / "lib/opdock/plugins/standard.so", *call, "--reference", reference)
