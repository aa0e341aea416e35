"""`opdock run`: arguments from text, outputs to files, and errors."""

import json
import os
import resource
import select
import shutil
import signal
import stat
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

X = np.arange(6, dtype="f").reshape(2, 3)


@pytest.mark.parametrize(
    ("word", "seen"),
    [
        ("flag=true", "1"),
        ("flag=False", "0"),
        ("flag=1", "1"),
        ("count=-9223372036854775808", "-9223372036854775808"),
        ("count=+7", "7"),
        ("real=1e-5", "1e-05"),
        ("real=3", "3"),
        ("real=-inf", "-inf"),
        ("word=ij,jk->ik", "ij,jk->ik"),
        ("word= a=b 'c' [\u00e9].npy", " a=b 'c' [\u00e9].npy"),
        ("word=", ""),
        ("scalar=9007199254740993", "int 9007199254740993"),
        ("scalar=2.0", "float 2"),
        ("scalar=100000000000000000000.0", "float 1e+20"),
        ("scalar=true", "bool 1"),
        ("scalar=-2j", "complex 0 -2"),
        ("scalar=1e+2-0.5j", "complex 100 -0.5"),
        ("ints=4,-1", "[4, -1]"),
        ("ints=[4, -1]", "[4, -1]"),
        ("ints=(4,)", "[4]"),
        ("ints=", "[]"),
        ("ints=[]", "[]"),
        ("reals=1,2.5", "<1><2.5>"),
        ("words=a,,[b],c\\,d", "<a><><[b]><c,d>"),
        ("dtype=bfloat16", "bfloat16"),
    ],
)
def test_attributes_are_read_from_text(run, word, seen):
    assert f"\n{word.partition('=')[0]}={seen}\n" in run("test.report", word).stderr


@pytest.mark.parametrize(
    ("word", "cause"),
    [
        ("flag=yes", "flag: expected true or false, but got 'yes'"),
        ("count=1.5", "count: expected an integer, but got '1.5'"),
        ("count=", "count: expected an integer"),
        ("count=+-1", "count: expected an integer"),
        ("count=9223372036854775808", "count: 9223372036854775808 is out of range for int64"),
        ("real=1,5", "real: expected a number, but got '1,5'"),
        ("real=1e999", "real: 1e999 is out of range for float64"),
        ("scalar=1+j", "scalar: expected a number"),
        ("ints=1,,2", "ints: expected an integer, but got ''"),
        ("dtype=float", "dtype: there is no dtype 'float'; there are: bool int8"),
    ],
)
def test_text_that_is_no_such_attribute_is_refused(refusal, word, cause):
    assert f"test.report: {cause}" in refusal("test.report", word)


def test_a_scalar_or_int_array_may_be_a_file(run):
    np.save("scalar.npy", 2.5)
    np.save("ints.npy", [3, 4])
    lines = run("test.report", "scalar=scalar.npy", "ints=ints.npy").stderr.splitlines()
    assert {"scalar=float 2.5", "ints=[3, 4]"} <= set(lines)


def test_a_place_is_read_from_text(run, refusal):
    run("full", "shape=2", "value=7", "dtype=int8", "place=cpu", "-o", "out.npy")
    assert_array_equal(np.load("out.npy"), np.full(2, 7, "i1"), strict=True)
    assert "place: expected a device" in refusal("full", "shape=2", "value=7", "place=cpu:x")


def test_threads_reach_the_kernel(run):
    assert "\nthreads=3\n" in run("test.report", "--threads", "3").stderr
    run("test.report", "--threads", "0", status=2)


def test_the_profile_and_the_trace_name_the_kernel_and_a_hidden_copy(run):
    np.save("x.npy", np.asfortranarray(X))
    result = run("test.copy", "x=x.npy", "-o", "out.npy", "--profile", "--trace", "trace.json")
    assert result.stdout == ""
    events = json.loads(Path("trace.json").read_text())["traceEvents"]
    for text in (result.stderr, str(events)):
        assert "memcpy" in text
        assert "not contiguous" in text


def test_a_trace_that_cannot_be_written_leaves_no_output(refusal):
    assert "gone/t.json" in refusal("test.copy", "x=x.npy", "-o", "y.npy", "--trace", "gone/t.json")


def test_an_output_that_cannot_be_written_leaves_no_trace(refusal):
    refusal("test.copy", "x=x.npy", "-o", "gone/y.npy", "--trace", "t.json")
    assert "two outputs" in refusal("test.copy", "x=x.npy", "-o", "y", "--trace", "y")


def test_a_trace_follows_a_link_and_may_go_to_standard_output(run):
    os.symlink("real.json", "link.json")
    run("test.copy", "x=x.npy", "--trace", "link.json")
    printed = run("test.copy", "x=x.npy", "-o", "y.npy", "--trace", "-").stdout
    for trace in (Path("real.json").read_text(), printed):
        assert json.loads(trace)["traceEvents"][0]["name"] == "test.copy"


def test_only_warnings_are_printed_unless_verbose(run):
    quiet = run("test.report")
    assert quiet.stderr.startswith("opdock: warning: ")
    assert "a remark" not in quiet.stderr + quiet.stdout
    assert "a remark" in run("test.report", "-v").stderr


def test_file_names_may_hold_commas_spaces_and_equals_signs(run):
    shutil.copy("x.npy", "a,b =.npy")
    run("test.copy", "x=a,b =.npy", "-o", "./c=d,e.npy")
    run("tour.total", "terms=a\\,b =.npy,c=d\\,e.npy", "-o", "out=f=g.npy")
    assert_array_equal(np.load("f=g.npy"), 2 * X)


def test_a_flags_value_may_be_in_brackets(run):
    os.mkdir("[old]", 0o755)
    run("test.copy", "x=x.npy", "-p", "[old]", "-o", "[a,b]")
    assert_array_equal(np.load("[a,b]"), X)


def test_flags_may_stand_anywhere_among_the_arguments(run):
    run("-o", "out.npy", "add", "y=w.npy", "--threads", "1", "x=x.npy")
    assert_array_equal(np.load("out.npy"), X + np.load("w.npy"))


def test_unnamed_files_take_the_outputs_that_are_not_intermediate(run):
    assert run("test.pair", "x=x.npy", "-o", "a.npy", "-o", "b.npy").stdout == ""
    assert_array_equal([np.load("a.npy"), np.load("b.npy")], [X, 2 * X])


def test_named_files_take_any_outputs(run):
    run("test.pair", "x=x.npy", "-o", "twice=a.npy", "-o", "helper=b.npy")
    assert_array_equal([np.load("a.npy"), np.load("b.npy")], [2 * X, -X])


@pytest.mark.parametrize("files", ["p0.npy,p1.npy", "p{}.npy", "out=p{}.npy"])
def test_a_list_output_goes_to_several_files(run, files):
    run("split", "x=x.npy", "sections=2,-1", "axis=1", "-o", files)
    assert_array_equal(np.load("p0.npy"), X[:, :2])
    assert_array_equal(np.load("p1.npy"), X[:, 2:])


def test_each_pair_of_braces_gets_the_number(run):
    run("split", "x=x.npy", "sections=2,-1", "axis=1", "-o", "{}-{}.npy")
    assert_array_equal(np.load("1-1.npy"), X[:, 2:])


def test_an_in_place_op_changes_its_input_file_only_if_told_to(run):
    np.save("x.npy", np.asfortranarray(X))
    assert "1 2 3 4 5 6" in run("test.increment_", "x=x.npy").stdout
    assert_array_equal(np.load("x.npy"), X)
    run("test.increment_", "x=x.npy", "-o", "x.npy")
    assert_array_equal(np.load("x.npy"), X + 1)


def test_a_view_of_a_fortran_ordered_input_is_written_in_row_major_order(run):
    np.save("x.npy", np.asfortranarray(X))
    run("reshape", "x=x.npy", "shape=2,1,3", "-o", "out.npy")
    assert_array_equal(np.load("out.npy"), X.reshape(2, 1, 3))


@pytest.mark.parametrize(
    ("array", "summary"),
    [
        (X, "float32 [2, 3], min 0, max 5, mean 2.5\n  0 1 2 3 4 5"),
        (np.float32(0.1), "float32 []\n  0.1"),
        (np.ones((0, 2), "f2"), "float16 [0, 2]"),
        ([np.nan, -1, 2], "float64 [3], min -1, max 2, mean 0.5, 1 NaN\n  nan -1 2"),
        ([True, False], "bool [2], 1 true\n  true false"),
        ([1 - 2j, 0.5j], "complex128 [2]\n  1-2j 0+0.5j"),
        (np.uint64([2**64 - 1]), "uint64 [1]\n  18446744073709551615"),
        (
            np.arange(13, dtype="i1"),
            "int8 [13], min 0, max 12, mean 6\n  0 1 2 3 4 5 6 7 8 9 10 11 ...",
        ),
    ],
)
def test_without_files_a_summary_is_printed(run, array, summary):
    np.save("in.npy", array)
    assert run("test.copy", "x=in.npy").stdout == f"out: {summary}\n"


def test_an_output_that_is_not_produced_is_said_to_be_so(run, refusal):
    np.save("rate.npy", np.float32(0.5))
    words = ["sgd_", "param=x.npy", "learning_rate=rate.npy", "grad=x.npy"]
    assert "master_param_out: not produced" in run(*words).stdout
    assert "not produce master_param_out" in refusal(*words, "-o", "a.npy", "-o", "b.npy")
    run(*words, "-o", "param_out=a.npy")
    assert_array_equal(np.load("a.npy"), X / 2)


def test_selected_rows_have_a_summary_but_no_file(run, refusal):
    np.save("ids.npy", [4, 0])
    np.save("table.npy", np.ones((5, 3), "f"))
    words = ["embedding_grad", "x=ids.npy", "weight=table.npy", "out_grad=x.npy", "sparse=true"]
    assert run(*words).stdout == "weight_grad: float32 [2, 3], selected from 5 rows\n"
    assert "selected rows" in refusal(*words, "-o", "out.npy")


def test_the_summary_has_each_visible_output_and_each_item_of_a_list(run):
    def names(*arguments):
        return [line.split(":")[0] for line in run(*arguments).stdout.splitlines()[::2]]

    assert names("test.pair", "x=x.npy") == ["same", "twice"]
    assert names("split_with_num", "x=x.npy", "num=2", "axis=0") == ["out[0]", "out[1]"]


@pytest.mark.parametrize("existing", [False, True])
@pytest.mark.parametrize(
    ("command", "parts"),
    [
        ("sample.rms_norm x=i.npy weight=i.npy", ["sample.rms_norm", "int32", "float32"]),
        ("sample.rms_norm x=x.npy weight=i.npy", ["sample.rms_norm", "int32", "float32"]),
        ("sample.rms_norm x=x.npy weight=four.npy", ["sample.rms_norm", "weight", "[4]", "3"]),
        ("sample.rms_norm x=x.npy w=w.npy", ["no argument 'w'; there are: x, weight, epsilon"]),
        ("sample.rms_norm x=x.npy", ["sample.rms_norm", "weight"]),
        ("sample.rms_norm x.npy w.npy", ["expected NAME=VALUE, but got 'x.npy'", "Tensor weight"]),
        ("sample.rms_norm x=x.npy x=x.npy", ["x is given twice"]),
        ("sample.rms_norm x=x.npy weight=w.npy epsilon=-1", ["sample.rms_norm: epsilon must be"]),
        ("sample.rms_nrom x=x.npy", ["sample.rms_norm", "tests/samples", "lib/opdock/plugins"]),
        ("leaky_relu x=x.npy", ["plain_c.leaky_relu"]),
        ("test.explode x=x.npy how=exception", ["test.explode: the kernel gave up"]),
        ("test.explode x=x.npy how=worker", ["test.explode: a worker gave up"]),
        ("test.explode x=x.npy how=int", ["test.explode: threw something"]),
        ("test.pair x=x.npy", ["one -o FILE for each of (same, twice), but got 1"]),
        ("test.copy x=x.npy -o result=a.npy", ["no output 'result'; there are: out"]),
        ("split x=x.npy sections=1,2 axis=1", ["split: out: the list has 2 tensors, but -o names"]),
    ],
)
def test_a_bad_call_names_its_cause_and_leaves_no_output(refusal, command, parts, existing):
    np.save("i.npy", np.ones(3, "i4"))
    np.save("four.npy", np.ones(4, "f"))
    if existing:
        Path("out.npy").write_text("precious")
    message = refusal(*command.split(), "-o", "out.npy")
    assert [part for part in parts if part not in message] == [], message


@pytest.mark.parametrize(
    ("second", "cause"),
    [
        ("gone/b.npy", "can't write 'gone/b.npy': No such file or directory"),
        (".", "it names a directory"),
        ("new/", "it names a directory"),
        ("twice=", "the file name for twice is empty"),
        ("./w.npy", "two outputs would go to './w.npy'"),
        ("/dev/full", "No space left on device"),
        ("b.csv", "twice can't be written to 'b.csv': opdock writes .npy, .npz and .safetensors"),
        ("b.PT", "not .pt"),
        ("b.npy.gz", "not .gz"),
        ("b.h5:name", "not .h5"),
        ("b.npz:", "the array's name is missing"),
        ("gone/b.npz", "can't write 'gone/b.npz': No such file or directory"),
        ("b" * 300, "File name too long"),
    ],
)
def test_no_file_is_written_unless_all_can_be(refusal, second, cause):
    assert cause in refusal("test.pair", "x=x.npy", "-o", "w.npy", "-o", second)


def test_a_write_that_fails_halfway_leaves_the_old_file(run, refusal):
    np.save("big.npy", np.ones(2**20, "f"))
    run("test.copy", "x=x.npy")
    message = refusal(
        *("test.copy", "x=big.npy", "-o", "w.npy"),
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (2**21, 2**21)),
    )
    assert "can't write 'w.npy': File too large" in message


def test_files_already_replaced_are_put_back_if_a_later_one_cannot_be(run):
    # The program drafts its files, writes to the pipe, and then moves the drafts into place. A
    # tensor too large for the pipe holds it there while the last file's name becomes a directory.
    np.save("big.npy", np.ones((4, 2**19), "f"))
    os.mkfifo("pipe")
    before = Path("w.npy").read_bytes()
    words = ["split_with_num", "x=big.npy", "num=4", "axis=0", "-o", "w.npy,new.npy,last,pipe"]
    with (
        ThreadPoolExecutor() as pool,
        open(os.open("pipe", os.O_RDONLY | os.O_NONBLOCK), "rb") as pipe,
    ):
        result = pool.submit(run, *words, status=1)
        assert select.select([pipe], [], [], 120)[0]
        os.mkdir("last")
        os.set_blocking(pipe.fileno(), True)
        pipe.read()
    assert "can't write 'last'" in result.result().stderr
    assert Path("w.npy").read_bytes() == before
    assert sorted(os.listdir()) == ["big.npy", "last", "pipe", "w.npy", "x.npy"]


@pytest.fixture
def stalled_run(folder, stage):
    """A run that has drafted w.npy, and now waits for a pipe to take its second output."""
    np.save("big.npy", np.ones((2, 2**19), "f"))
    os.mkfifo("pipe")
    words = ["run", "split_with_num", "x=big.npy", "num=2", "axis=0", "-o", "w.npy,pipe"]
    with (
        open(os.open("pipe", os.O_RDONLY | os.O_NONBLOCK), "rb") as pipe,
        subprocess.Popen(
            [stage / "bin/opdock", *words],
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
        ) as process,
    ):
        assert select.select([pipe], [], [], 120)[0]
        yield process
        process.kill()


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupted_run_leaves_every_file_as_it_was(stalled_run, number):
    while stalled_run.poll() is None:
        stalled_run.send_signal(number)
    assert stalled_run.returncode == -number
    assert sorted(os.listdir()) == ["big.npy", "pipe", "w.npy", "x.npy"]
    assert np.load("w.npy").shape == (3,)


def test_a_run_removes_the_drafts_of_a_killed_run_but_not_of_a_live_one(run, stalled_run, folder):
    run("test.copy", "x=x.npy", "-o", "out.npy")
    assert len(list(folder.glob(".*/*.new"))) == 1
    stalled_run.kill()
    stalled_run.wait()
    run("test.copy", "x=x.npy", "-o", "out.npy")
    assert list(folder.glob(".*")) == []


def test_a_replaced_file_keeps_its_permissions_and_a_link_is_followed(run, folder):
    os.chmod("w.npy", 0o640)
    os.symlink("w.npy", "link.npy")
    os.symlink("new.npy", "dangling.npy")
    run("test.pair", "x=x.npy", "-o", "link.npy", "-o", "dangling.npy", umask=0o002)
    assert_allclose([np.load("w.npy"), np.load("new.npy")], [X, 2 * X])
    assert [stat.S_IMODE(os.stat(name).st_mode) for name in ("w.npy", "new.npy")] == [0o640, 0o664]
    assert sorted(os.listdir()) == ["dangling.npy", "link.npy", "new.npy", "w.npy", "x.npy"]


@pytest.mark.skipif(os.geteuid() == 0, reason="root may write to any file")
def test_a_read_only_file_is_not_replaced(refusal):
    os.chmod("w.npy", 0o444)
    assert "Permission denied" in refusal("test.copy", "x=x.npy", "-o", "w.npy")
