"""opdock.Tensor."""

import copy
import pickle
import weakref

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import opdock
from opdock import Tensor


def grid():
    return np.arange(12.0).reshape(3, 4)


def test_a_tensor_describes_and_shares_the_memory_of_its_array():
    array = grid()
    tensor = Tensor(array.T)
    assert (tensor.shape, tensor.strides, tensor.ndim) == ((4, 3), (1, 4), 2)
    assert (tensor.dtype, tensor.device, tensor.layout) == ("float64", "cpu", None)
    assert (tensor.lod, tensor.rows, tensor.height, tensor.version) == ([], None, None, 0)
    assert repr(tensor) == "opdock.Tensor(shape=(4, 3), dtype='float64', device='cpu')"
    for shared in (tensor.numpy(), np.asarray(tensor), np.from_dlpack(tensor)):
        assert np.shares_memory(shared, array)
        assert_array_equal(shared, array.T)
    for copied in (np.array(tensor), np.from_dlpack(tensor, copy=True), tensor.copy().numpy()):
        assert not np.shares_memory(copied, array)
        assert_array_equal(copied, array.T)


def test_the_array_lives_as_long_as_anything_made_from_the_tensor():
    array = grid()
    alive, capsule = weakref.ref(array), Tensor(array).__dlpack__()
    del array
    assert alive() is not None
    del capsule
    assert alive() is None


def test_views_and_in_place_results_share_a_version(probe):
    tensor = Tensor(grid())
    view, again = probe.flatten(tensor), Tensor(tensor)
    assert probe.scale_(view) is view
    assert tensor.version == view.version == again.version == 1
    probe.scale(grid(), 3, out=tensor)
    assert view.version == 2
    assert_array_equal(view.numpy(), 3 * grid().ravel())


def test_a_comparison_of_tensors_is_true_only_if_its_one_element_is(runtime):
    one, two = Tensor(np.array([1.0])), Tensor(np.array([2.0]))
    assert opdock.ops.less_than(one, two)
    assert not opdock.ops.less_than(two, one)
    assert not Tensor(np.array(0.0)).to("device12", runtime=runtime)
    with pytest.raises(opdock.Error, match=r"shape \[3, 4\] is neither true nor false"):
        bool(Tensor(grid()))


def test_lod_goes_through_an_op(probe):
    lod = [[0, 2], [0, 1, 3]]
    result = probe.scale(Tensor(grid(), lod=[lod[0], np.array(lod[1])]))
    assert result.lod == lod
    assert_array_equal(result.numpy(), 2 * grid())
    assert Tensor(result, lod=[]).lod == []


def test_selected_rows_add_up_when_made_dense():
    tensor = Tensor(grid(), rows=[4, 0, 4], height=5)
    assert (tensor.shape, tensor.height, tensor.rows.numpy().tolist()) == ((3, 4), 5, [4, 0, 4])
    expected = np.zeros((5, 4))
    expected[0], expected[4] = grid()[1], grid()[0] + grid()[2]
    assert_array_equal(tensor.to_dense().numpy(), expected)


def test_selected_rows_never_pass_for_an_array(probe):
    result = probe.first_row(grid())
    assert (type(result), result.height, result.numpy().tolist()) == (Tensor, 3, [[0, 1, 2, 3]])
    for convert in (np.asarray, np.from_dlpack):
        with pytest.raises(opdock.Error, match="to_dense"):
            convert(result)


@pytest.mark.parametrize(
    "extras",
    [
        {"lod": [[0, 1, 3]]},
        {"rows": np.array([7, 0, 1], np.int32), "height": 9},
        {"layout": "NHWC"},
    ],
)
def test_copies_keep_what_dlpack_cannot_carry(extras):
    tensor = Tensor(grid().reshape(3, 2, 2), **extras)
    converted = tensor.to(dtype=np.float32)
    assert converted.dtype == "float32"
    for other in (
        tensor.copy(),
        copy.copy(tensor),
        copy.deepcopy(tensor),
        pickle.loads(pickle.dumps(tensor)),
        converted,
    ):
        assert (other.lod, other.height, other.layout) == (tensor.lod, tensor.height, tensor.layout)
        assert not np.shares_memory(other.numpy(), tensor.numpy())
        assert_array_equal(other.to_dense().numpy(), tensor.to_dense().numpy())
    assert tensor.to("cpu") is tensor


def test_a_tensor_goes_to_a_device_and_back(runtime):
    tensor = Tensor(grid().T, lod=[[0, 1, 4]]).to("device12:1", runtime=runtime)
    assert (tensor.device, tensor.__dlpack_device__()) == ("device12:1", (12, 1))
    with pytest.raises(opdock.Error, match=r"call to\('cpu'\) first"):
        tensor.numpy()
    assert_array_equal(np.from_dlpack(tensor, device="cpu"), grid().T)
    back = tensor.to("cpu", "float32")
    assert back.lod == [[0, 1, 4]]
    assert_array_equal(back.numpy(), grid().T.astype(np.float32), strict=True)


def test_selected_rows_take_their_numbers_to_a_device(runtime):
    tensor = Tensor(grid(), rows=[2, 1, 0], height=3).to("device12", runtime=runtime)
    dense = tensor.to_dense()
    assert tensor.rows.device == dense.device == "device12"
    assert_array_equal(dense.to("cpu").numpy(), grid()[::-1])


@pytest.mark.filterwarnings("ignore:.*CPU:opdock.Warning")
def test_calls_and_gradients_stay_on_the_device(runtime, probe):
    tensor = Tensor(grid()).to("device12", runtime=runtime)
    assert probe.scale_(tensor) is tensor
    out, pullback = opdock.vjp(probe.times, tensor, 3)
    gradient, _ = pullback(1)
    assert out.device == gradient.device == "device12"
    assert_array_equal(out.to("cpu").numpy(), 6 * grid())
    assert_array_equal(gradient.to("cpu").numpy(), np.full((3, 4), 3))


def test_a_read_only_tensor_is_not_lent_in_a_capsule_that_cannot_say_so():
    tensor = Tensor(np.frombuffer(bytes(16)))
    assert tensor.read_only
    assert not np.from_dlpack(tensor).flags.writeable
    with pytest.raises(BufferError, match="read-only"):
        tensor.__dlpack__()


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: Tensor([1, 2]), "expected an array"),
        (lambda: Tensor(grid(), lod=[[0, 2]]), "LoD"),
        (lambda: Tensor(grid(), lod=[[0, 1.5, 3]]), "expected an integer"),
        (lambda: Tensor(grid(), lod=[0, 1, 3]), "a list of levels"),
        (lambda: Tensor(grid(), rows=[0, 1, 2]), "both rows and height"),
        (lambda: Tensor(grid(), rows=[0, 1], height=3), "one contiguous number for each row"),
        (lambda: Tensor(grid(), rows=[0, 1, 2.5], height=3), "rows: .*integer"),
        (lambda: Tensor(grid(), rows=np.zeros(3), height=3), "rows must be integers"),
        (lambda: Tensor(grid(), rows=[0, 1, -1], height=3).to_dense(), "-1"),
        (lambda: Tensor(grid(), layout="CHW"), "'NCHW', 'NHWC' or None"),
        (lambda: Tensor(grid()).to("device77"), "device77"),
    ],
)
def test_a_wrong_tensor_is_refused(make, message):
    with pytest.raises(opdock.Error, match=message):
        make()


def test_bfloat16_comes_back_as_a_tensor_where_numpy_lacks_it(run_python):
    run_python("""
        import sys
        sys.modules["ml_dtypes"] = None
        import numpy, opdock
        result = opdock.ops.cast(numpy.array([1.5]), "bfloat16")
        assert (type(result), result.dtype) == (opdock.Tensor, "bfloat16")
        assert result.to(dtype="float32").numpy() == 1.5
    """)
