""".npz and .safetensors files, against the packages that define those formats."""

import io
import json
import os
import random
import struct
import zipfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
import safetensors
import safetensors.numpy

FORMATS = ["npz", "safetensors"]
X = np.arange(-2, 4, dtype="f").reshape(2, 3)
DTYPES = ["?", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "f2", "f4", "f8", "c8"]


def save(path, arrays):
    if str(path).endswith(".npz"):
        np.savez(path, **arrays)
    else:
        safetensors.numpy.save_file(arrays, path)


def load(path):
    if not str(path).endswith(".npz"):
        return safetensors.numpy.load_file(path)
    with np.load(path) as archive:
        return dict(archive)


def assert_holds(path, expected):
    found = load(path)
    assert found.keys() == expected.keys()
    for name, array in expected.items():
        np.testing.assert_array_equal(found[name], array, strict=True)


@pytest.mark.parametrize("kind", FORMATS)
def test_every_dtype_and_rank_is_read_and_written(run, kind):
    arrays = {code: X.astype("i1").astype(code) for code in DTYPES}
    arrays |= {"rank 0": np.array(1.5), "empty": np.zeros((0, 3), "f"), "é/kernel:0": X}
    save(f"in.{kind}", arrays)
    for name in arrays:
        run("test.copy", f"x=in.{kind}:{name}", "-o", f"out.{kind}:{name}")
    assert_holds(f"out.{kind}", arrays)


def test_a_compressed_zip64_archive_is_read_and_extended(run, monkeypatch):
    arrays = {"a": np.asfortranarray(X).astype(">f8"), "long": np.arange(10**5) % 7}
    monkeypatch.setattr(zipfile, "ZIP64_LIMIT", 1)
    np.savez_compressed("in.npz", **arrays)
    monkeypatch.setattr(zipfile, "ZIP64_LIMIT", 2**31 - 1)
    assert b"PK\6\6" in Path("in.npz").read_bytes()
    run("test.copy", "x=in.npz:a", "-o", "in.npz:b")
    run("test.copy", "x=in.npz:long", "-o", "in.npz:c")
    assert_holds("in.npz", arrays | {"b": X.astype("f8"), "c": arrays["long"]})


def test_bfloat16_is_kept_in_safetensors_and_widened_in_npz(run):
    save("in.safetensors", {"x": X.astype(ml_dtypes.bfloat16)})
    assert run("relu", "x=in.safetensors", "-o", "out.safetensors").stderr == ""
    assert_holds("out.safetensors", {"out": X.clip(0).astype(ml_dtypes.bfloat16)})
    assert "float32" in run("relu", "x=in.safetensors", "-o", "out.npz").stderr
    assert_holds("out.npz", {"out": X.clip(0)})


@pytest.mark.parametrize("kind", FORMATS)
def test_a_missing_or_wrong_name_lists_the_names(refusal, kind):
    save(f"in.{kind}", {"bias": X, "weight": X})
    assert f"as in in.{kind}:bias, from: bias, weight" in refusal("relu", f"x=in.{kind}")
    assert "no array 'w'; there are: bias, weight" in refusal("relu", f"x=in.{kind}:w")


@pytest.mark.parametrize("path", ["12:00.npz", "a.npz:b/c.npz", "a.npz:b.safetensors"])
def test_a_path_may_have_a_colon(run, path):
    Path(path).parent.mkdir(exist_ok=True)
    save(path, {"x": X})
    run("relu", f"x={path}", "-o", f"{path}:y")
    run("test.copy", f"x={path}:y", "-o", f"{path}:z")
    assert_holds(path, {"x": X, "y": X.clip(0), "z": X.clip(0)})


@pytest.mark.parametrize("kind", FORMATS)
def test_several_outputs_go_to_one_archive(run, refusal, kind):
    save(f"in.{kind}", {"x": X, "sections": np.array([2, 1])})
    split = "split", f"x=in.{kind}:x", f"sections=in.{kind}:sections", "axis=1"
    run(*split, "-o", f"a.{kind}")
    assert_holds(f"a.{kind}", {"out.0": X[:, :2], "out.1": X[:, 2:]})
    run(*split, "-o", f"b.{kind}:part[{{}}]")
    run("concat", f"x=b.{kind}:part[1],b.{kind}:part[0]", "axis=1", "-o", f"c.{kind}")
    assert_holds(f"c.{kind}", {"out": np.roll(X, 1, 1)})
    run("test.pair", f"x=in.{kind}:x", "-o", f"d.{kind}")
    np.testing.assert_array_equal(load(f"d.{kind}")["twice"], 2 * X)
    assert len(load(f"d.{kind}")) == 2
    both = "-o", f"e.{kind}:y", "-o", f"./e.{kind}:y"
    assert "two outputs would go to" in refusal("test.pair", "x=x.npy", *both)


def test_a_safetensors_file_keeps_its_metadata_and_what_opdock_cannot_read(run, refusal):
    header = {"__metadata__": {"format": "pt"}, "small": entry("F8_E4M3", [3], 0, 3)}
    Path("m.safetensors").write_bytes(packed(header, b"abc"))
    assert "'F8_E4M3', which opdock doesn't have" in refusal("relu", "x=m.safetensors")
    run("relu", "x=x.npy", "-o", "m.safetensors")
    content = Path("m.safetensors").read_bytes()
    assert dict(safetensors.deserialize(content))["small"]["data"] == b"abc"
    assert content.index(np.load("x.npy").tobytes()) % 4 == 0
    with safetensors.safe_open("m.safetensors", "np") as file:
        assert file.metadata() == {"format": "pt"}


@pytest.mark.parametrize("kind", FORMATS)
def test_runs_that_add_to_one_archive_at_once_lose_nothing(run, kind):
    def add(number):
        run("full", "shape=100000", f"value={number}", "dtype=int64", "-o", f"a.{kind}:{number}")

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(add, range(8)))
    assert_holds(f"a.{kind}", {str(n): np.full(100000, n) for n in range(8)})


@pytest.mark.parametrize("kind", FORMATS)
def test_a_file_that_cannot_be_read_is_not_written_over(refusal, kind):
    Path(f"a.{kind}").write_text("something precious")
    assert "its arrays would be lost" in refusal("relu", "x=x.npy", "-o", f"a.{kind}")


@pytest.mark.parametrize("kind", FORMATS)
def test_a_name_that_is_not_utf8_does_not_spoil_an_archive(refusal, kind):
    save(f"a.{kind}", {"x": X})
    assert "is not UTF-8" in refusal("relu", "x=x.npy", "-o", f"a.{kind}:caf\udce9")
    assert_holds(f"a.{kind}", {"x": X})


def test_safetensors_refuses_what_it_cannot_hold(refusal):
    np.save("z.npy", np.ones(1, "c16"))
    assert "can't hold complex128" in refusal("test.copy", "x=z.npy", "-o", "a.safetensors")
    assert "reserved" in refusal("relu", "x=x.npy", "-o", "a.safetensors:__metadata__")


def entry(dtype, shape, *offsets):
    return {"dtype": dtype, "shape": shape, "data_offsets": offsets}


def packed(header, data=b""):
    text = header if isinstance(header, bytes) else json.dumps(header).encode()
    return struct.pack("<Q", len(text)) + text + data


def zipped(content, method=zipfile.ZIP_STORED):
    stream = io.BytesIO()
    with zipfile.ZipFile(stream, "w", method) as archive:
        archive.writestr("x.npy", content)
    return stream.getvalue()


def npy(shape, data):
    stream = io.BytesIO()
    header = {"descr": "|u1", "fortran_order": False, "shape": shape}
    np.lib.format.write_array_header_1_0(stream, header)
    return stream.getvalue() + data


BAD_FILES = [
    ("safetensors", b"", "it is empty"),
    ("safetensors", b"\1\0\0", "it is cut off"),
    ("safetensors", npy((1,), b"a"), "not a .safetensors file"),
    ("safetensors", struct.pack("<Q", 2**63) + b"{}", "the limit is 100000000"),
    ("safetensors", packed({"x": 1})[:-1], "the header takes 8 bytes, but only 7"),
    ("safetensors", packed(b"{,}"), "its header is damaged"),
    ("safetensors", packed({}), "it holds no array"),
    ("safetensors", packed({"x": 1}), "data_offsets of 'x' must be two offsets"),
    ("safetensors", packed({"x": entry("U8", "1", 0, 0)}), "shape of 'x' must be a list"),
    ("safetensors", packed({"x": entry("U8", [4], 0, 4)}, b"abc"), "but only 3 are there"),
    ("safetensors", packed({"x": entry("U8", [1], 1, 0)}, b"a"), "ends before it begins"),
    ("safetensors", packed({"x": entry("U8", [1], 1, 2)}, b"ab"), "belongs to no tensor"),
    ("safetensors", packed({"x": entry("U8", [1], 0, 2)}, b"ab"), "gives 2 bytes to uint8 [1]"),
    ("safetensors", packed({"x": entry("U8", [-1], 0, 1)}, b"a"), "negative size"),
    ("safetensors", packed({"x": entry("U8", [2**40], 0, 1)}, b"a"), "but only 1 are there"),
    ("safetensors", packed({"x": entry("U8", [2**40] * 2, 0, 0)}), "overflows 64 bits"),
    ("safetensors", packed({"x": entry("U8", [1] * 33, 0, 1)}, b"a"), "rank 33"),
    ("npz", npy((1,), b"a"), "not a .npz file"),
    ("npz", zipped(npy((1,), b"a"))[:-9], "it is cut off or damaged"),
    ("npz", zipped(npy((4,), b"abcd")).replace(b"abcd", b"abce"), "checksum"),
    ("npz", zipped(npy((2**40,), b"a"), zipfile.ZIP_DEFLATED), "but only 1 are there"),
    ("npz", zipped(npy((1,), b"ab")), "bytes after its elements"),
    ("npz", zipped(npy((1,), b"a"), zipfile.ZIP_BZIP2), "unsupported method"),
    ("npz", zipped(b"1,2,3"), "not a .npy file"),
]


@pytest.mark.parametrize(("kind", "content", "cause"), BAD_FILES, ids=[bad[2] for bad in BAD_FILES])
def test_a_bad_archive_is_refused_with_its_cause(refusal, kind, content, cause):
    Path(f"bad.{kind}").write_bytes(content)
    message = refusal("test.copy", f"x=bad.{kind}")
    assert f"test.copy: x: can't read 'bad.{kind}'" in message
    assert cause in message


def test_damaged_compressed_data_is_refused(refusal):
    generator = random.Random(0)
    good = zipped(npy((4000,), bytes(generator.choices(range(9), k=4000))), zipfile.ZIP_DEFLATED)
    for at in range(40, good.index(b"PK\1\2") - 1, 150):
        Path("bad.npz").write_bytes(good[:at] + bytes([good[at] ^ 0xFF]) + good[at + 1 :])
        assert "can't read 'bad.npz'" in refusal("test.copy", "x=bad.npz", timeout=60)


def test_an_archive_is_not_read_from_a_pipe(refusal):
    os.mkfifo("pipe.npz")
    assert "must be a regular file" in refusal("relu", "x=pipe.npz", timeout=60)


def test_infer_check_and_bench_read_archives(cli, folder, stage):
    save("in.safetensors", {"x[0]": X.astype(ml_dtypes.bfloat16)})
    save("in.npz", {"y": X})
    given = "x=in.safetensors:x[0]", "y=in.npz"
    assert cli("infer", "add", *given).stdout == "out: float32[2, 3]\n"
    assert "bfloat16" in cli("bench", "relu", given[0]).stdout
    standard = stage / "lib/opdock/plugins/standard.so"
    cli("check", standard, "relu", given[0])
    assert "there are: y" in cli("check", standard, "relu", "x=in.npz:x", status=1).stderr
