"""Tensor, Ragged, SelectedRows and TensorArray."""

import weakref

import numpy as np
import pytest

import numpy_reference as reference
import sternway as sw
from numpy_reference import DTYPES, assert_close, assert_equal, random


@pytest.mark.parametrize("dtype", DTYPES)
def test_fields_are_plain(dtype):
    x = sw.zeros((2, 3), dtype)
    assert (x.shape, x.ndim, x.dtype, x.device, len(x)) == ((2, 3), 2, dtype, "cpu", 2)
    assert (x.requires_grad, x.grad, x.tolist()) == (False, None, [[0] * 3] * 2)
    assert x.to("cpu") is x


@pytest.mark.parametrize("data", [1.5, 7, True, [], [[1, 2]], [0.1, 2], range(3), np.float32(2)])
def test_python_data_gets_the_dtype_that_numpy_gives_it(data):
    assert_equal(sw.tensor(data), np.asarray(data))


@pytest.mark.parametrize(
    ("dtype", "name"), [(np.float16, "float16"), (np.dtype("i2"), "int16"), (bool, "bool")]
)
def test_dtypes_may_be_numpys(dtype, name):
    assert sw.tensor([1], dtype).dtype == name


def test_dtypes_and_devices_may_be_other_libraries(torch, bfloat16):
    assert sw.zeros(1, torch.bfloat16, torch.device("cpu")).dtype == sw.zeros(1, bfloat16).dtype == "bfloat16"


def test_one_element_converts_to_python_numbers():
    assert sw.tensor([2**62 + 1]).item() == int(sw.tensor(2**62 + 1)) == 2**62 + 1
    assert float(sw.tensor([[1.5]], "bfloat16")) == 1.5
    assert "abc"[sw.tensor(1)] == "b"
    assert not sw.tensor([0.0])


@pytest.mark.parametrize(
    ("value", "text"),
    [
        (sw.tensor([1, 2]), "Tensor([1, 2], dtype='int64')"),
        (sw.tensor(1.5, "bfloat16", requires_grad=True), "Tensor(1.5, dtype='bfloat16', requires_grad=True)"),
        (sw.empty((0, 3)), "Tensor([], shape=(0, 3), dtype='float32')"),
        (sw.empty(2, device="meta"), "Tensor(..., shape=(2,), dtype='float32', device='meta')"),
        (sw.zeros(5000, "int8"), "Tensor([0, 0, 0, ..., 0, 0, 0], shape=(5000,), dtype='int8')"),
        (sw.Ragged([1, 2], [0, 0, 2]), "Ragged([1, 2], row_splits=[[0, 0, 2]], dtype='int64')"),
        (sw.SelectedRows([4], [7], 9), "SelectedRows([7], rows=[4], height=9, dtype='int64')"),
        (sw.TensorArray([[True], None]), "TensorArray([Tensor([ True], dtype='bool'), None])"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_repr(value, text):
    assert repr(value) == text


@pytest.mark.parametrize(
    "splits", [[0, 1, 3], [[0, 1, 3]], np.array([0, 1, 3], "uint32"), [sw.tensor([0, 1, 3])]]
)
def test_row_splits_are_always_a_list_of_levels(splits):
    assert sw.Ragged(np.zeros(3), splits).row_splits == [[0, 1, 3]]


def test_several_levels():
    values = np.arange(9)
    ragged = sw.Ragged.from_lengths(values, [[2, 1], [2, 3, 4]])
    assert (ragged.row_splits, ragged.lengths, len(ragged)) == ([[0, 2, 3], [0, 2, 5, 9]], [5, 4], 2)
    assert np.shares_memory(ragged.values.numpy(), values)
    assert ragged.to_padded(-1).tolist() == [[0, 1, 2, 3, 4], [5, 6, 7, 8, -1]]
    assert sw.concat([ragged, ragged]).row_splits == [[0, 2, 3, 5, 6], [0, 2, 5, 9, 11, 14, 18]]


def test_operators_keep_the_splits():
    values = random(3, 4)
    ragged = sw.Ragged(values, [0, 1, 3])
    results = [sw.softmax(ragged), sw.logsumexp(ragged, 1), sw.cast(ragged, "int8"), *sw.split(ragged, 2, 1)]
    assert [result.row_splits for result in results] == [[[0, 1, 3]]] * 5
    assert_close(results[0].values, reference.softmax(reference.wide(values)))
    assert ragged.to("meta").row_splits == ragged.detach().row_splits == [[0, 1, 3]]


def test_each_gradient_of_concat_has_the_splits_of_its_input():
    xs = [sw.Ragged(random(3, 2), [0, 1, 3]), sw.Ragged(random(2, 2), [0, 2])]
    assert [grad.row_splits for grad in sw.concat_grad(xs, sw.concat(xs))] == [[[0, 1, 3]], [[0, 2]]]


def test_selected_rows_add_up():
    sparse = sw.SelectedRows([3, 0, 3], [[1.0], [2.0], [4.0]], 5)
    merged = sparse.merge()
    assert (merged.rows, merged.values.tolist(), merged.height) == ([0, 3], [[2], [5]], 5)
    assert sparse.to_dense().tolist() == [[2], [0], [0], [5], [0]]
    assert sw.cast(sparse, "int8").rows == [3, 0, 3]


def test_a_tensor_array_is_a_sequence():
    first = sw.tensor([1])
    array = sw.TensorArray([first, np.array([2, 3])])
    assert (len(array), array[-1].tolist()) == (2, [2, 3])
    assert array[0] is first
    assert sw.concat(array).tolist() == [1, 2, 3]
    assert [item.device for item in array.to("meta")] == ["meta", "meta"]
    assert isinstance(sw.split(first, 1), sw.TensorArray)


def test_assign_makes_deep_copies_of_every_kind():
    values = np.ones((2, 1))
    originals = sw.TensorArray([values, sw.Ragged(values, [0, 2]), sw.SelectedRows([1, 1], values, 4), None])
    copies = sw.assign(originals)
    values[:] = 0
    dense, ragged, sparse, absent = copies
    assert isinstance(copies, sw.TensorArray)
    assert dense.tolist() == ragged.values.tolist() == sparse.values.tolist() == [[1], [1]]
    assert (ragged.row_splits, sparse.rows, sparse.height, absent) == ([[0, 2]], [1, 1], 4, None)
    assert sw.assign(sw.TensorArray()) == ()


def test_a_list_to_assign_may_start_with_an_absent_item():
    absent, copy = sw.assign([None, np.arange(2)])
    assert (absent, copy.tolist()) == (None, [0, 1])


def test_a_weak_reference_does_not_pass_to_the_next_result():
    first = weakref.ref(sw.zeros(1))
    second = sw.zeros(1)
    assert (first(), weakref.getweakrefcount(second)) == (None, 0)


def test_assign_gives_out_the_splits_or_rows_of_the_source():
    memory = np.zeros(3)
    ragged = sw.Ragged(memory, [0, 3])
    assert sw.assign(sw.Ragged(np.ones(3), [0, 1, 3]), out=ragged) is ragged
    assert (ragged.row_splits, memory.tolist()) == ([[0, 1, 3]], [1, 1, 1])

    array = sw.TensorArray([sw.SelectedRows([0], np.zeros(1), 1)])
    assert sw.assign([sw.SelectedRows([5], np.ones(1), 8)], array) is array
    assert (array[0].rows, array[0].height, array[0].values.tolist()) == ([5], 8, [1])


def test_a_refused_assign_leaves_out_as_it_was():
    ragged = sw.Ragged(np.zeros(2), [0, 2])
    with pytest.raises(sw.ValueError, match=r"assign: out has shape \[2\]"):
        sw.assign(sw.Ragged(np.ones(3), [0, 1, 3]), out=ragged)
    assert (ragged.row_splits, ragged.values.tolist()) == ([[0, 2]], [0, 0])


def test_assign_of_none_leaves_out_alone():
    out = sw.tensor([1.0])
    assert sw.assign(None, out) is None
    assert out.tolist() == [1]
