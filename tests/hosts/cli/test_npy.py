"""The .npy files that NumPy writes come through `opdock run` unchanged, and bad ones are named."""

import io
import random
import resource
import struct
import subprocess
from pathlib import Path

import numpy as np
import pytest

DTYPES = ["?", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "f2", "f4", "f8", "c8", "c16"]


def saved(array, version=None):
    stream = io.BytesIO()
    np.lib.format.write_array(stream, array, version)
    return stream.getvalue()


def with_header(header, data=b""):
    return b"\x93NUMPY\1\0" + struct.pack("<H", len(header)) + header.encode() + data


def with_shape(shape, data=b""):
    return with_header(f"{{'descr': '<f4', 'fortran_order': False, 'shape': {shape}, }}\n", data)


def sample(shape, dtype):
    rng = np.random.default_rng(0)
    values = rng.uniform(0, 120, shape) * rng.integers(0, 2, shape)
    if np.dtype(dtype).kind == "c":
        values = values + 1j * rng.uniform(-1, 1, shape)
    return np.asarray(values).astype(dtype)


@pytest.fixture
def check_copy(run):
    def check(content):
        Path("in.npy").write_bytes(content)
        run("test.copy", "x=in.npy", "-o", "out.npy")
        expected = np.load("in.npy")
        expected = expected.astype(expected.dtype.newbyteorder("="))
        np.testing.assert_array_equal(np.load("out.npy"), expected, strict=True)

    return check


@pytest.mark.parametrize("order", "<>")
@pytest.mark.parametrize("dtype", DTYPES)
def test_every_dtype_is_read_in_either_byte_order(check_copy, dtype, order):
    check_copy(saved(sample((3, 5), order + dtype)))


@pytest.mark.parametrize("version", [(1, 0), (2, 0), (3, 0)])
def test_every_format_version_is_read(check_copy, version):
    check_copy(saved(sample((2, 3), "f4"), version))


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("shape", [(), (1,), (0,), (3, 0, 2), (2, 3, 4), (1,) * 30 + (2, 3)])
def test_every_shape_is_read_in_either_order(check_copy, shape, order):
    check_copy(saved(np.asarray(sample(shape, ">f8"), order=order)))


@pytest.mark.filterwarnings("ignore:Reading `.npy`")
@pytest.mark.parametrize(
    "header",
    [
        "{'descr': '<i2', 'fortran_order': False, 'shape': (2L, 3L), }   \n",
        '{"shape":(2,3),"fortran_order":True,"descr":"=i2"}',
    ],
)
def test_headers_from_python_2_and_from_other_writers_are_read(check_copy, header):
    check_copy(with_header(header, bytes(range(12))))


def test_only_the_first_of_several_saved_arrays_is_read_as_in_numpy(check_copy):
    check_copy(saved(sample(3, "f4")) + saved(sample(4, "i8")))


def test_any_nonzero_byte_is_true(run):
    np.save("in.npy", np.array([0, 1, 2, 255], "u1").view("?"))
    run("test.copy", "x=in.npy", "-o", "out.npy")
    assert np.load("out.npy").view("u1").tolist() == [0, 1, 1, 1]


def test_written_data_is_aligned_for_memory_mapping(run):
    run("test.copy", "x=x.npy", "-o", "out.npy")
    assert np.load("out.npy", mmap_mode="r").offset % 64 == 0


@pytest.mark.parametrize(("source", "target"), [("/dev/stdin", "/dev/stdout"), ("-", "-")])
def test_pipes_are_read_and_written(stage, ops_plugin, source, target):
    array = sample((300, 500), "f4")
    command = ["run", "-p", ops_plugin, "test.copy", f"x={source}", "-o", target]
    output = subprocess.check_output([stage / "bin/opdock", *command], input=saved(array))
    np.testing.assert_array_equal(np.load(io.BytesIO(output)), array, strict=True)


def test_arguments_take_arrays_from_standard_input_in_the_schemas_order(stage):
    command = [stage / "bin/opdock", "run", "subtract", "y=-", "x=-", "-o", "-"]
    output = subprocess.check_output(command, input=saved(np.array(5)) + saved(np.array(3)))
    assert np.load(io.BytesIO(output)) == 2


@pytest.mark.parametrize("target", ["/dev/stdout", "/dev/fd/1", "-"])
def test_a_file_behind_standard_output_keeps_what_it_has(stage, folder, target):
    command = [stage / "bin/opdock", "run", "relu", "x=x.npy", "-o", target]
    with open("log", "wb", buffering=0) as log:
        log.write(b"before")
        subprocess.run(command, stdout=log, check=True)
        log.write(b"after")
    assert Path("log").read_bytes() == b"before" + Path("x.npy").read_bytes() + b"after"


def test_bfloat16_is_written_as_float32_with_a_warning(run):
    np.save("in.npy", np.array([1, 1 + 2**-7, 1 + 2**-10], "f"))
    assert "float32" in run("test.narrow", "x=in.npy", "-o", "out.npy").stderr
    np.testing.assert_array_equal(np.load("out.npy"), np.array([1, 1 + 2**-7, 1], "f"), strict=True)


def zipped():
    stream = io.BytesIO()
    np.savez(stream, x=np.ones(2))
    return stream.getvalue()


BAD_FILES = {
    "it is empty": b"",
    "not a .npy file": b"1,2,3\n4,5,6\n",
    "zip archive": zipped(),
    "strings, not numbers": saved(np.array(["a", "b"])),
    "'|S1' holds strings": saved(np.array([b"a"])),
    "Python objects": saved(np.array([{}, None])),
    "times, not numbers": saved(np.array(["2020-01-01"], "M8[D]")),
    "records": saved(np.zeros(2, [("\u03b1", "f4")]), (3, 0)),
    "raw bytes": saved(np.zeros(2, "V2")),
    "a type that opdock doesn't have": saved(np.ones(2, np.longdouble)),
    "format 4.0": b"\x93NUMPY\4\0" + bytes(64),
    "rank 33, but the limit is 32": saved(np.ones((1,) * 33)),
    "takes 24 bytes, but only 23": saved(np.ones((2, 3), "f"))[:-1],
    "overflows 64 bits": with_shape((2**40, 2**40)),
    "a size from 0": with_shape((-1,)),
    "fits 64 bits": with_shape((2**64,)),
    "lacks one of": with_header("{'descr': '<f4', 'shape': ()}", bytes(4)),
    "unknown key 'x'": with_header("{'x': 1}"),
}


@pytest.mark.parametrize("cause", BAD_FILES)
def test_a_bad_file_is_refused_with_its_argument_name_and_cause(refusal, cause):
    Path("bad.npy").write_bytes(BAD_FILES[cause])
    message = refusal("test.copy", "x=bad.npy", "-o", "out.npy")
    assert "test.copy: x: can't read 'bad.npy'" in message
    assert cause in message


def test_a_missing_file_and_a_directory_are_refused(refusal):
    assert "No such file" in refusal("test.copy", "x=gone.npy")
    assert "Is a directory" in refusal("test.copy", "x=.")


@pytest.mark.parametrize("size", [3, 6, 7, 9, 10, 40, 127, 128, 140])
def test_a_file_is_refused_wherever_it_is_cut(refusal, size):
    Path("cut.npy").write_bytes(Path("x.npy").read_bytes()[:size])
    assert "it is cut off" in refusal("test.copy", "x=cut.npy", "-o", "out.npy")


@pytest.mark.parametrize("path", ["liar.npy", "/dev/stdin"])
@pytest.mark.parametrize(
    "content", [with_shape((2**30,), bytes(8)), b"\x93NUMPY\2\0\xff\xff\xff\xff{"], ids=len
)
def test_a_header_that_claims_4_gib_takes_no_memory(refusal, content, path):
    Path("liar.npy").write_bytes(content)
    message = refusal(
        *("test.copy", f"x={path}", "--threads=1"),
        input=content.decode(errors="surrogateescape"),
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_DATA, (2**28, 2**28)),
    )
    assert "it is cut off" in message


def test_a_damaged_header_gives_an_error_or_an_array_and_never_a_crash(stage, ops_plugin, folder):
    rng = random.Random(0)
    command = [stage / "bin/opdock", "run", "--isolated", "-p", ops_plugin, "test.copy", "x=in.npy"]
    for _ in range(100):
        content = bytearray(Path("x.npy").read_bytes())
        for _ in range(rng.randint(1, 3)):
            content[rng.randrange(6, 72)] = rng.choice(b"\0\xff 09-,:'\"(){}[]<>fiL")
        Path("in.npy").write_bytes(content)
        result = subprocess.run(command, capture_output=True)
        assert result.returncode == 0 or b"can't read 'in.npy'" in result.stderr, content
