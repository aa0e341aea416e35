"""Arguments, attributes, results and errors of a call."""

import _thread
import copy
import inspect
import logging
import pickle
import pydoc
import signal
import sys
import threading
import time
import warnings
from fractions import Fraction

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import opdock

X = np.array([1.0, 2.0, 3.0, 4.0])


def test_arguments_go_by_position_or_name_and_take_defaults(probe):
    assert_array_equal(probe.scale(X), X * 2)
    assert_array_equal(probe.scale(X, 3), X * 3)
    assert_array_equal(probe.scale(factor=4, x=X), X * 4)
    assert_array_equal(probe.scale(X, None), X * 2)
    assert_array_equal(probe.scale(X, **{"".join(["fac", "tor"]): 5}), X * 5)


def test_several_outputs_are_a_tuple_and_a_list_output_is_a_list(probe):
    both, parts = probe.signs(X), probe.cut(X, 2)
    assert (type(both), type(parts)) == (tuple, list)
    assert_array_equal(both, [X, -X])
    assert_array_equal(parts, [[1, 2], [3, 4]])
    assert_array_equal(probe.join(tuple(parts)), X)


def test_a_list_may_have_thousands_of_tensors(probe):
    x = np.arange(4096.0)
    assert_array_equal(probe.join(probe.cut(x, 4096)), x)


def test_intermediates_are_hidden_unless_asked_for(probe):
    assert_array_equal(probe.square(X), X**2)
    assert_array_equal(probe.square.with_intermediates(x=X), [X**2, 2 * X])


def test_out_is_written_to_and_returned(probe):
    a, b = np.zeros(4), np.zeros(8)[::2]
    assert probe.scale(X, out=a) is a
    assert probe.square(X, out=(b,)) is b
    assert_array_equal([a, b], [2 * X, X**2])

    plus, minus = probe.signs(X, out=(None, b))
    assert minus is b
    assert_array_equal([plus, b], [X, -X])

    half = np.zeros(2)
    first, second = probe.cut(X, 2, out=[half, None])
    assert first is half
    assert_array_equal([first, second], [[1, 2], [3, 4]])


def test_an_in_place_op_returns_the_very_object(probe):
    x = X.copy()
    assert probe.scale_(x, 3) is x
    assert_array_equal(x, 3 * X)


def test_names_that_python_has_taken_get_an_underscore(probe):
    result = np.zeros(4)
    assert probe.pick(X, lambda_=2, out=result) is result
    assert_array_equal(result, 2 * X)
    assert_array_equal(probe.pick(out_=X, other=-X, **{"lambda": 3}), -3 * X)


@pytest.mark.parametrize(
    ("dtype", "number"),
    [
        *[("float32", number) for number in (2, 2.5, True, 1j)],
        *[("int32", number) for number in (-2, 2.5, True, 1j)],
        *[("float64", 0.1), ("float64", 1j), ("complex64", 0.5), ("uint8", 3)],
    ],
)
def test_a_python_number_promotes_as_in_numpy(probe, dtype, number):
    x = X.astype(dtype)
    assert_array_equal(probe.times(x, number), x * number, strict=True)
    assert_array_equal(probe.times(number, x), x * number, strict=True)


@pytest.mark.parametrize("number", [256, -1])
def test_an_integer_that_the_dtype_cannot_hold_does_not_wrap_around(probe, number):
    x = np.array(3, np.uint8)
    assert probe.times(x, number) == 3 * number


def test_an_integer_serves_as_an_index():
    table = X.reshape(2, 2)
    assert_array_equal(opdock.ops.embedding(1, table), table[1])
    with pytest.raises(opdock.Error, match="7"):
        opdock.ops.embedding(7, table)


def test_numbers_alone_give_a_numpy_array(probe):
    assert_array_equal(probe.times(3, 0.5), np.array(1.5), strict=True)
    assert_array_equal(probe.times(np.float32(3), 0.5), np.array(1.5, np.float32), strict=True)


@pytest.mark.parametrize(
    ("name", "value", "seen"),
    [
        ("flag", True, "1"),
        ("flag", np.True_, "1"),
        ("flag", 0, "0"),
        ("count", -1, "-1"),
        ("count", np.uint8(7), "7"),
        ("count", np.array(7), "7"),
        ("real", -1, "-1"),
        ("real", np.float32(0.25), "0.25"),
        ("real", Fraction(1, 8), "0.125"),
        ("word", "größe", "größe"),
        ("shape", [2, -1], "[2, -1]"),
        ("shape", (np.int32(2),), "[2]"),
        ("shape", [], "[]"),
        ("shape", 5, "[5]"),
        ("shape", np.int64(5), "[5]"),
        ("shape", range(3), "[0, 1, 2]"),
        ("shape", np.array([4, 0, 5], np.int32)[::2], "[4, 5]"),
        ("reals", [1, 2.5], "2:2.5"),
        ("reals", np.array([1, 2, 3.5], np.float32), "3:3.5"),
        ("scalar", True, "bool:1"),
        ("scalar", 2, "int:2"),
        ("scalar", np.int8(2), "int:2"),
        ("scalar", np.float16(2.5), "float:2.5"),
        ("scalar", 3 + 1j, "complex:3"),
        ("scalar", np.complex64(3), "complex:3"),
        ("scalar", np.array(2.5), "float:2.5"),
        ("dtype", "bfloat16", "bfloat16"),
        ("dtype", np.int16, "int16"),
        ("dtype", np.dtype(">c8"), "complex64"),
        ("dtype", float, "float64"),
        ("dtype", bool, "bool"),
        ("place", "cpu", "cpu"),
    ],
)
def test_attributes_arrive_as_they_were_meant(probe, caplog, name, value, seen):
    with caplog.at_level(logging.INFO, "opdock"):
        probe.show(**{name: value})
    assert f"{name}={seen} " in caplog.messages[0] + " "


@pytest.mark.parametrize(
    ("name", "value", "message"),
    [
        ("flag", "no", "expected True or False, but got str"),
        ("flag", 2, "expected True or False, but got 2"),
        ("count", 1.5, "expected an integer, but got float"),
        ("count", 2**63, "does not fit in 64 bits"),
        ("real", "1", "expected a real number, but got str"),
        ("real", np.complex64(1j), "expected a real number"),
        ("word", b"x", "expected a string, but got bytes"),
        ("word", "\ud800", "surrogates"),
        ("shape", "12", "expected an integer, but got str"),
        ("shape", [1, None], "expected an integer, but got None"),
        ("shape", {1, 2}, "expected an integer, but got set"),
        ("scalar", "1", "expected a number, but got str"),
        ("dtype", "float", "expected a dtype, but got 'float'; there are: bool, int8"),
        ("dtype", np.longdouble, "expected a dtype"),
        ("place", "tpu", "expected a device"),
    ],
)
def test_a_wrong_attribute_is_named(probe, name, value, message):
    with pytest.raises(opdock.Error, match=f"^probe.show: {name}: .*{message}") as caught:
        probe.show(**{name: value})
    assert caught.value.code == "invalid_argument"


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda p: p.scale(X, factr=2), "no argument is named 'factr'; did you mean factor"),
        (lambda p: p.scale(X, zzz=2), "named 'zzz'; there are: x, factor, out"),
        (lambda p: p.scale(X, 1, 2), "got 3 arguments, but the schema is probe.scale"),
        (lambda p: p.scale(X, x=X), "x is given twice"),
        (lambda p: p.scale(), r"probe.scale: .*\bx\b"),
        (lambda p: p.scale([1.0]), "x: expected an array.* but got list"),
        (lambda p: p.scale_(2.0), "x: expected an array.* but got float"),
        (lambda p: p.scale(opdock.Meta([2], "float64")), "x: expected an array.* but got Meta"),
        (lambda p: p.times(X, 2**70), "y: the integer does not fit"),
        (lambda p: p.join(X), "parts: expected a list or tuple, but got ndarray"),
        (lambda p: p.join([X, "a"]), "parts: item 1: expected an array"),
        (lambda p: p.join([X, None]), "probe.join: .*parts"),
        (lambda p: p.scale(X, out=3), "output out: expected an array, but got int"),
        (lambda p: p.scale(X, out=np.zeros(3)), r"\[3\]"),
        (lambda p: p.signs(X, out=X.copy()), "for each of the 2 outputs"),
        (lambda p: p.cut(X, 2, out=[np.zeros(2)]), "probe.cut: .*parts"),
    ],
)
def test_a_wrong_call_says_what_is_wrong(probe, call, message):
    with pytest.raises(opdock.Error, match=message):
        call(probe)


def test_errors_have_a_code_and_survive_pickling(probe):
    with pytest.raises(opdock.Error, match="float32") as no_kernel:
        probe.scale(X.astype(np.float32))
    with pytest.raises(opdock.Error, match=r"probe.explode: boom \\xff") as thrown:
        probe.explode(X)
    assert no_kernel.value.code == "unimplemented"
    unpickled = pickle.loads(pickle.dumps(thrown.value))
    assert (unpickled.code, str(unpickled)) == ("failed", str(thrown.value))


def test_calls_keep_no_reference_to_their_arguments(probe):
    x, swapped = X.copy(), X.astype(">f8")
    before = sys.getrefcount(x), sys.getrefcount(swapped)
    probe.scale_(x)
    probe.join([x, swapped])
    probe.flatten(x.reshape(2, 2))
    probe.signs(x, out=(swapped, None))
    for failing in (lambda: probe.explode(x), lambda: probe.join([x, swapped, "a"])):
        with pytest.raises(opdock.Error):
            failing()
    del failing
    assert (sys.getrefcount(x), sys.getrefcount(swapped)) == before


def test_the_signature_and_help_come_from_the_schema(probe):
    assert str(inspect.signature(probe.pick)) == (
        "(out_: Tensor, other: Tensor = None, lambda_: double = 1.0, *, out=None) -> Tensor"
    )
    assert str(inspect.signature(probe.signs)).endswith("-> tuple[Tensor, Tensor]")
    defaults = [p.default for p in inspect.signature(probe.show).parameters.values()]
    assert defaults == [False, 3, 0.5, "hi", (1, 2), (), 1, "float32", "cpu", None]

    page = pydoc.render_doc(probe.times, renderer=pydoc.plaintext)
    for fact in (
        "times(x: Tensor, y: Tensor",
        "The product of x and y.",
        "probe 1.2.3",
        "cpu int32",
    ):
        assert fact in page
    assert (probe.times.name, probe.times.__name__) == ("probe.times", "times")


def test_an_op_can_be_kept_in_a_class_or_a_copied_object(runtime, probe):
    class Layer:
        activate = probe.square

    assert_array_equal(Layer().activate(X), X**2)
    for held in (probe.square, probe, runtime):
        assert copy.deepcopy([held])[0] is copy.copy(held) is held


def test_warnings_from_worker_threads_point_at_the_caller(probe):
    with pytest.warns(opdock.Warning) as caught:
        probe.complain(np.zeros(100))
    assert {str(w.message).split()[-3] for w in caught} == set(map(str, range(100)))
    assert {w.filename for w in caught} == {__file__}


def test_only_so_many_messages_wait_for_python_to_look(probe):
    with pytest.warns(opdock.Warning) as caught:
        probe.complain(np.zeros(10_007))
    assert (len(caught), str(caught[-1].message)) == (10_001, "7 more messages were dropped")
    with pytest.warns(opdock.Warning, match="item 0 is odd"):
        probe.complain(np.zeros(1))


def test_a_warning_can_be_made_an_error(probe):
    with warnings.catch_warnings(action="error"), pytest.raises(opdock.Warning, match="is odd"):
        probe.complain(X)
    assert_array_equal(probe.scale(X), 2 * X)


@pytest.mark.parametrize("size", [2, 10_000])
def test_other_threads_run_while_a_kernel_waits(probe, size):
    flags = np.zeros(size, np.int32)

    def answer():
        while flags[0] == 0:
            time.sleep(0.001)
        flags[1] = 1

    thread = threading.Thread(target=answer)
    thread.start()
    assert probe.meet(flags) == 1
    thread.join()


def test_ctrl_c_is_raised_when_the_kernel_returns(probe):
    flags = np.zeros(10_000, np.int32)

    def interrupt():
        while flags[0] == 0:
            time.sleep(0.001)
        _thread.interrupt_main()
        flags[1] = 1

    handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    threading.Thread(target=interrupt).start()
    try:
        with pytest.raises(KeyboardInterrupt):
            probe.meet(flags)
    finally:
        signal.signal(signal.SIGINT, handler)
    assert_array_equal(probe.scale(X), 2 * X)


def test_tiny_calls_keep_the_gil(probe):
    for _ in range(10_000):  # until one has been seen to end at once
        probe.scale(X)
    go, ran = threading.Event(), []
    thread = threading.Thread(target=lambda: (go.wait(), ran.append(True)))
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1000)
    try:
        thread.start()
        go.set()
        for _ in range(10_000):
            probe.scale(X)
        assert not ran
    finally:
        sys.setswitchinterval(interval)
        thread.join()
